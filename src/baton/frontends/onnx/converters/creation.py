"""Operators that make tensors from attributes and shapes."""

from __future__ import annotations

import math

from baton import graph, ops, scalar
from baton.base.dtype import float32, int64
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.frontends.onnx.converters.common import as_float
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent
from baton.tensor import same_dtype


@converts("Constant")
def constant(node: Operation) -> Node:
    given = {name: value for name, value in node.attrs.items() if value is not None}
    if len(given) != 1:
        raise FormatError(f"Constant needs exactly one value, but has {list(given) or 'none'}")
    ((name, value),) = given.items()
    if "string" in name:
        raise UnsupportedError("the value is a string tensor, which Baton does not support")
    return graph.constant(value, float32 if "float" in name else int64 if "int" in name else None)


@converts("ConstantOfShape")
def constant_of_shape(node: Operation) -> Node:
    value = node.attrs["value"]
    if value is not None and value.size != 1:
        raise FormatError(f"the value of ConstantOfShape must have one element, not {value.size}")
    fill = graph.constant(0, float32) if value is None else graph.constant(value.reshape(()))
    return ops.broadcast_to(fill, shape=node.extents("input"))


@converts("Range")
def range_(node: Operation) -> Node:
    dtype = same_dtype(*node.operands, kinds="int float")
    start, _, delta = (as_float(x) if dtype.is_float else x for x in map(node.scalar, range(3)))
    steps = ops.iota(extent=_range_length(node), dtype=start.dtype)
    return as_dtype(ops.add(start, ops.multiply(steps, delta)), dtype)


def _range_length(node: Operation) -> Extent:
    start, limit, delta = (node.contents(i).item() for i in range(3))
    is_float = node[0].dtype.is_float
    if delta == 0 or (is_float and not abs((limit - start) / delta) < scalar.LARGEST_EXTENT):
        raise ShapeError(f"the range from {start} to {limit} by {delta} has no end")
    length = math.ceil((limit - start) / delta) if is_float else _ceiling(limit - start, delta)
    return scalar.as_extent(scalar.simplify(scalar.maximum(length, 0)))


def _ceiling(distance: Extent, delta: Extent) -> Extent:
    return scalar.select(delta > 0, scalar.ceildiv(distance, delta), scalar.ceildiv(-distance, -delta))
