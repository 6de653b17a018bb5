"""Operators that pick, join and pad."""

from __future__ import annotations

from baton import graph, ops, scalar
from baton.base.errors import FormatError
from baton.frontends.onnx.converters.common import require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.scalar import Extent
from baton.tensor import axes_of, axis_of, require


@converts("Gather")
def gather(node: Operation) -> Node:
    return ops.take(node[0], node[1], axis=node.attrs["axis"])


@converts("GatherElements")
def gather_elements(node: Operation) -> Node:
    return ops.take_along(node[0], node[1], axis=node.attrs["axis"])


@converts("GatherND")
def gather_nd(node: Operation) -> Node:
    return ops.gather_nd(node[0], node[1], batch_dims=node.attrs.get("batch_dims", 0))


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
    x, starts = node[0], node.extents("starts") or []
    count = len(starts)
    ends = require_length(node.extents("ends") or [], count, "ends")
    steps = require_length(node.integers("steps") or [1] * count, count, "steps")
    axes = axes_of(require_length(node.integers("axes") or range(count), count, "axes"), x.rank)
    firsts: list[Extent] = [0] * x.rank
    sizes, strides = list(x.shape), [1] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[axis]
        if step < 0 and start != -1:
            # Going backwards from before the first element, Python takes nothing but ONNX takes that one.
            start = scalar.as_extent(scalar.simplify(scalar.maximum(start, -extent)))
        firsts[axis], sizes[axis] = ops.slice_bounds(extent, start, end, step)
        strides[axis] = step
    return ops.slice_(x, starts=firsts, sizes=sizes, steps=strides)


@converts("Pad")
def pad(node: Operation) -> Node:
    x, mode = node[0], node.choice("mode", "constant", "reflect", "edge", "wrap")
    given = node.integers("axes")
    axes = axes_of(range(x.rank) if given is None else given, x.rank)
    pads = require_length(node.extents("pads") or [], 2 * len(axes), "pads")
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    padding = [widths.get(axis, (0, 0)) for axis in range(x.rank)]
    value = node.scalar(2) if node.optional(2) else node.attrs.get("value", 0)
    return ops.pad(x, value, padding=padding, mode=mode)
