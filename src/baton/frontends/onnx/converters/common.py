"""Small builders that converters share. Each adds no node where none is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from baton import ops, scalar
from baton.base.dtype import float64
from baton.base.errors import ShapeError
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent

T = TypeVar("T")


def as_float(x: Node) -> Node:
    """`x` in a float type in which a formula of several steps neither overflows nor rounds much."""
    return as_dtype(x, x.dtype.accumulator if x.dtype.is_float else float64)


def reshape(x: Node, shape: Sequence[Extent]) -> Node:
    return x if x.shape == tuple(shape) else ops.reshape(x, shape=shape)


def as_matrix(x: Node, axis: int) -> Node:
    """Rows from the axes before `axis`, and columns from the rest."""
    return reshape(x, (scalar.volume(x.shape[:axis]), scalar.volume(x.shape[axis:])))


def per_channel(vector: Node, rank: int) -> Node:
    """A vector shaped to broadcast along axis 1 of a tensor of this rank."""
    return reshape(vector, (*vector.shape, *[1] * (rank - 2)))


def require_length(values: Sequence[T], count: int, name: str) -> Sequence[T]:
    if len(values) != count:
        raise ShapeError(f"{name} must have {count} entries, but is {list(values)}")
    return values
