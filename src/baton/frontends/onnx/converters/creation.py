"""Operators that make tensors from attributes and shapes."""

from __future__ import annotations

from baton import graph, ops, scalar
from baton.base.dtype import float32, float64, int64
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.frontends.builders import as_float
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor import dims, same_dtype


@converts("Constant")
def constant(node: Operation) -> Node:
    given = {name: value for name, value in node.attrs.items() if value is not None}
    if len(given) != 1:
        raise FormatError(f"Constant needs exactly one value, but has {list(given) or 'none'}")
    ((name, value),) = given.items()
    if "string" in name:
        raise UnsupportedError("the value is a string tensor, which Baton does not support")
    if name.endswith("value"):
        return node.emulated.constant(value)
    return graph.constant(value, float32 if "float" in name else int64)


@converts("ConstantOfShape")
def constant_of_shape(node: Operation) -> Node:
    value = node.attrs["value"]
    if value is not None and value.size != 1:
        raise FormatError(f"the value of ConstantOfShape must have one element, not {value.size}")
    fill = graph.constant(0, float32) if value is None else node.emulated.constant(value.reshape(()))
    return node.emulated.marked(
        ops.broadcast_to(fill, shape=node.extents("input")), node.emulated.type_of(fill)
    )


@converts("EyeLike")
def eye_like(node: Operation) -> Node:
    (rows, columns), given = dims(node[0], rank=2), node.attrs["dtype"]
    dtype = node[0].dtype if given is None else element_type(given, "the result of EyeLike")
    return as_dtype(ops.equal(ops.subtract(positions(columns), positions(rows, 1)), node.attrs["k"]), dtype)


@converts("Range")
def range_(node: Operation) -> Node:
    dtype = same_dtype(*node.operands, kinds="int float")
    start, _, delta = (as_float(x) if dtype.is_float else x for x in map(node.scalar, range(3)))
    steps = ops.iota(extent=_range_length(node), dtype=start.dtype)
    return as_dtype(ops.add(start, ops.multiply(steps, delta)), dtype)


def _range_length(node: Operation) -> Extent:
    is_float = node[0].dtype.is_float
    start, limit, delta = (as_dtype(node.scalar(i), float64 if is_float else int64) for i in range(3))
    distance = ops.subtract(limit, start)
    if is_float:
        count = as_dtype(ops.ceil(ops.divide(distance, delta)), int64)
    else:
        count = ops.floor_divide(ops.add(distance, ops.subtract(delta, ops.clip(delta, -1, 1))), delta)
    (length,) = node.extents_in(ops.maximum(count, 0))
    if node.constant(2) == 0 or (isinstance(length, int) and length >= scalar.LARGEST_EXTENT):
        first, last, step = ("?" if n is None else n for n in map(node.constant, range(3)))
        raise ShapeError(f"the range from {first} to {last} by {step} has no end")
    return length
