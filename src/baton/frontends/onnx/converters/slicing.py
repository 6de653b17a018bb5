"""Operators that cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.base.errors import FormatError
from baton.frontends.builders import item, provided, simplest
from baton.frontends.onnx.converters.axes import LateAxes, axes_in
from baton.frontends.onnx.converters.common import require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import LARGEST_EXTENT, Extent
from baton.tensor import axes_of, axis_of, require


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
    x, starts, ends = node[0], node.vector("starts"), node.vector("ends")
    assert starts is not None and ends is not None
    count = int(starts.shape[0])
    given = node.vector("axes") or graph.constant(range(count), int64)
    steps = node.vector("steps") or graph.constant([1] * count, int64)
    for name, vector in (("ends", ends), ("axes", given), ("steps", steps)):
        require_length(node.known.elements(vector), count, name)
    axes, strides = axes_in(node, given, x.rank), node.known.elements(steps)
    if isinstance(axes, LateAxes):
        x, defaults = axes.checking(x), ((starts, 0), (ends, LARGEST_EXTENT), (steps, 1))
        starts, ends, steps = (axes.spread(values, [default] * x.rank) for values, default in defaults)
        axes, strides = tuple(range(x.rank)), [1 if set(strides) == {1} else None] * x.rank
    firsts: list[Extent] = [0] * x.rank
    sizes, known_steps = list(x.shape), [1] * x.rank
    bounds = zip(axes, node.known.elements(starts), node.known.elements(ends), strides, strict=True)
    for k, (axis, start, end, step) in enumerate(bounds):
        if start is not None and end is not None and isinstance(step, int):
            (firsts[axis], sizes[axis]), known_steps[axis] = _bounds(x.shape[axis], start, end, step), step
            continue
        extent, stride = node.known.tensor(x.shape[axis]), item(steps, k)
        first, size = _late_bounds(extent, item(starts, k), item(ends, k), stride)
        if isinstance(step, int):
            (firsts[axis], sizes[axis]), known_steps[axis] = _read(node, first, size), step
        else:
            sizes[axis], moves = _read(node, size, as_dtype(ops.not_equal(stride, 0), int64))
            places = ops.add(first, ops.multiply(positions(sizes[axis]), stride))
            x = ops.take(provided(x, moves > 0, "a step cannot be 0"), places, axis=axis)
    return ops.slice_(x, starts=firsts, sizes=sizes, steps=known_steps)


def _bounds(extent: Extent, start: Extent, end: Extent, step: int) -> tuple[Extent, Extent]:
    """The first position of a slice, and its size."""
    if step < 0 and start != -1:
        # Going backwards from before the first element, Python takes nothing but ONNX takes that one.
        start = simplest(scalar.maximum(start, -extent))
    return ops.slice_bounds(extent, start, end, step)


def _late_bounds(extent: Node, start: Node, end: Node, step: Node) -> tuple[Node, Node]:
    """`_bounds`, on int64 scalars."""
    start, end = (ops.where(ops.less(n, 0), ops.add(n, extent), n) for n in (start, end))
    low = ops.clip(step, -1, 0)
    high = ops.add(extent, low)
    first, end = ops.clip(start, 0, high), ops.clip(end, low, high)
    size = ops.negative(ops.floor_divide(ops.subtract(first, end), step))
    return ops.maximum(first, 0), ops.maximum(size, 0)


def _read(node: Operation, *scalars: Node) -> list[Extent]:
    return [n for x in scalars for n in node.extents_in(x)]


@converts("Pad")
def pad(node: Operation) -> Node:
    x, mode = node[0], node.choice("mode", "constant", "reflect", "edge", "wrap")
    pads, axes = (
        node.vector("pads"),
        axes_in(node, node.vector("axes") or graph.constant(range(x.rank), int64), x.rank),
    )
    assert pads is not None
    require_length(node.known.elements(pads), 2 * len(axes), "pads")
    if isinstance(axes, LateAxes):
        halves = graph.items(ops.split(pads, sizes=[len(axes)] * 2, axis=0))
        pads = ops.concatenate(*(axes.spread(half, [0] * x.rank) for half in halves), axis=0)
        x, axes = axes.checking(x), tuple(range(x.rank))
    amounts, none = node.extents_in(pads, signed=True), [0] * x.rank
    befores, afters = _spread(axes, amounts[: len(axes)], none), _spread(axes, amounts[len(axes) :], none)
    shape = node.bindings.settled([sum(parts) for parts in zip(befores, x.shape, afters, strict=True)])
    value = node.scalar(2) if node.optional(2) else node.attrs.get("value", 0)
    return ops.pad(x, value, padding=_padding_to(shape, x, befores), mode=mode)


@converts("CenterCropPad")
def center_crop_pad(node: Operation) -> Node:
    x = node[0]
    axes = axes_of(node.attrs["axes"] or range(x.rank), x.rank)
    shape = _spread(axes, require_length(node.extents("shape") or [], len(axes), "shape"), x.shape)
    befores = [
        simplest(scalar.select(new >= old, (new - old) // 2, -((old - new) // 2)))
        for old, new in zip(x.shape, shape, strict=True)
    ]
    return ops.pad(x, 0, padding=_padding_to(shape, x, befores))


def _spread(axes: Sequence[int], values: Sequence[Extent], others: Sequence[Extent]) -> list[Extent]:
    given = dict(zip(axes, values, strict=True))
    return [given.get(axis, other) for axis, other in enumerate(others)]


def _padding_to(shape: Sequence[Extent], x: Node, befores: Sequence[Extent]) -> list[tuple[Extent, Extent]]:
    return [(before, new - old - before) for before, old, new in zip(befores, x.shape, shape, strict=True)]
