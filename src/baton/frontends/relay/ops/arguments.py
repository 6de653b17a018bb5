"""Reading attributes and small operands in the loose forms that Relay allows."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.dtype import Array, DType, dtype_of
from baton.base.errors import ShapeError
from baton.graph import Node, TupleType, constant, items
from baton.ops.masks import as_positions
from baton.scalar import Extent
from baton.tensor import dims

Shape: TypeAlias = "Extent | tuple[Extent, ...]"


def fields_of(data: Node) -> list[Node]:
    """An operand that must be a tuple, even of one tensor."""
    if not isinstance(data.type, TupleType):
        raise ShapeError(f"the operand must be a tuple of tensors, not {data.type}")
    return items(data)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A lone value stands for a tuple of one, and None for an empty one."""
    return value if isinstance(value, tuple) else () if value is None else (value,)


def dtype_or(name: str | None, default: DType) -> DType:
    return dtype_of(name) if name else default


def nearest(value: float, dtype: DType) -> Array:
    """A number as a 0-d array. One that is beyond an integer type becomes that type's limit."""
    if dtype.is_integer and isinstance(value, int):
        return np.array(max(dtype.lowest, min(value, dtype.highest)), dtype.numpy)
    with np.errstate(over="ignore"):
        return numerics.convert(np.array(value, np.float64), dtype)


def as_scalar(x: Node) -> Node:
    """A tensor of one element, as a 0-d one."""
    return ops.reshape(x, shape=()) if x.rank else x


def length_of(vector: Node, role: str) -> int:
    """The length of a vector that has an entry for each axis, and so must be known."""
    (length,) = dims(vector, rank=1)
    if not isinstance(length, int):
        raise ShapeError(f"the length of {role} must be known while compiling")
    return length


def entries(vector: Node, role: str) -> list[Node]:
    """The elements of a short integer vector, as int64 scalars."""
    wide = as_positions(vector)
    return [ops.take(wide, integer(i), axis=0) for i in range(length_of(vector, role))]


def vector_of(*scalars: Node) -> Node:
    """The inverse of `entries`."""
    parts = [ops.reshape(x, shape=(1,)) for x in scalars]
    return ops.concatenate(*parts, axis=0) if parts else integer([])


def integer(value: int | list[int]) -> Node:
    return constant(value, "int64")
