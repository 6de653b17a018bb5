"""Operators that cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.base.errors import FormatError
from baton.frontends.onnx.converters.axes import Axes
from baton.frontends.onnx.converters.common import provided, require_length, simplest
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.scalar import LARGEST_EXTENT, Expr, Extent
from baton.tensor import axis_of, require


@converts("Concat")
def concat(node: Operation) -> Node:
    return ops.concatenate(*node.operands, axis=node.attrs["axis"])


@converts("Split")
def split(node: Operation) -> list[Node]:
    x, count, sizes = node[0], node.output_count, node.extents("split")
    axis = axis_of(node.attrs["axis"], x.rank)
    extent, parts = x.shape[axis], node.attrs.get("num_outputs")
    if parts not in (None, count):
        raise FormatError(f"num_outputs is {parts}, but the node has {count} outputs")
    if not sizes and parts is None:
        require(scalar.equal(extent % count, 0), f"{extent} elements do not divide into {count} equal parts")
        sizes = [extent // count] * count
    elif not sizes:
        most = scalar.ceildiv(extent, count)
        sizes = [*[most] * (count - 1), extent - most * (count - 1)]
    return graph.items(ops.split(x, sizes=require_length(sizes, count, "split"), axis=axis))


@converts("Slice")
def slice_(node: Operation) -> Node:
    x, count = node[0], len(node.extents("starts", signed=True) or [])

    def entries(name: str, default: Sequence[Extent]) -> list[Extent]:
        given = require_length(node.extents(name, signed=True) or default, count, name)
        return [max(-LARGEST_EXTENT, min(n, LARGEST_EXTENT)) if isinstance(n, int) else n for n in given]

    axes = Axes.of(entries("axes", range(count)), x.rank)
    starts = axes.spread(entries("starts", []), [0] * x.rank)
    ends = axes.spread(entries("ends", []), [LARGEST_EXTENT] * x.rank)
    steps = axes.spread(entries("steps", [1] * count), [1] * x.rank)
    firsts, sizes = (
        map(list, zip(*map(_bounds, x.shape, starts, ends, steps), strict=True)) if x.rank else ([], [])
    )
    x, sizes = axes.checking(x), node.bindings.settled(sizes)
    for axis, step in enumerate(steps):
        if isinstance(step, Expr):
            offsets = ops.multiply(ops.iota(extent=sizes[axis], dtype=int64), extent_as_value(step, int64))
            positions = ops.add(offsets, extent_as_value(firsts[axis], int64))
            x = ops.take(provided(x, step.ne(0), "a step cannot be 0"), positions, axis=axis)
            firsts[axis], steps[axis] = 0, 1
    return ops.slice_(x, starts=firsts, sizes=sizes, steps=steps)


def _bounds(extent: Extent, start: Extent, end: Extent, step: Extent) -> tuple[Extent, Extent]:
    """The first position of a slice, and its size."""
    if isinstance(step, Expr):
        (first, ahead), (last, behind) = (_bounds(extent, start, end, unit) for unit in (1, -1))
        size = scalar.ceildiv(scalar.select(step > 0, ahead, behind), scalar.maximum(abs(step), 1))
        return scalar.select(step > 0, first, last), size
    if step < 0 and start != -1:
        # Going backwards from before the first element, Python takes nothing but ONNX takes that one.
        start = simplest(scalar.maximum(start, -extent))
    return ops.slice_bounds(extent, start, end, step)


@converts("Pad")
def pad(node: Operation) -> Node:
    x, mode = node[0], node.choice("mode", "constant", "reflect", "edge", "wrap")
    given = node.extents("axes", signed=True)
    axes, none = Axes.of(range(x.rank) if given is None else given, x.rank), [0] * x.rank
    count = len(axes.positions)
    pads = require_length(node.extents("pads", signed=True) or [], 2 * count, "pads")
    befores, afters = axes.spread(pads[:count], none), axes.spread(pads[count:], none)
    shape = node.bindings.settled([sum(parts) for parts in zip(befores, x.shape, afters, strict=True)])
    value = node.scalar(2) if node.optional(2) else node.attrs.get("value", 0)
    return ops.pad(axes.checking(x), value, padding=_padding_to(shape, x, befores), mode=mode)


@converts("CenterCropPad")
def center_crop_pad(node: Operation) -> Node:
    x = node[0]
    axes = Axes.of(node.attrs["axes"] or range(x.rank), x.rank)
    shape = axes.spread(require_length(node.extents("shape") or [], len(axes.positions), "shape"), x.shape)
    befores = [
        simplest(scalar.select(new >= old, (new - old) // 2, -((old - new) // 2)))
        for old, new in zip(x.shape, shape, strict=True)
    ]
    return ops.pad(x, 0, padding=_padding_to(shape, x, befores))


def _padding_to(shape: Sequence[Extent], x: Node, befores: Sequence[Extent]) -> list[tuple[Extent, Extent]]:
    return [(before, new - old - before) for before, old, new in zip(befores, x.shape, shape, strict=True)]
