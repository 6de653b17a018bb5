"""Small builders that importers share. Each adds no node where none is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton import graph, ops, scalar
from baton.base.dtype import DType, float64
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.scalar import Expr, Extent, Facts
from baton.tensor import dims, require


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


def flattened(x: Node) -> Node:
    return reshape(x, [scalar.volume(x.shape)])


def item(x: Node, position: int, axis: int = 0) -> Node:
    return ops.take(x, graph.constant(position), axis=axis)


def zeros(shape: Sequence[Extent], dtype: DType) -> Node:
    return ops.broadcast_to(graph.constant(0, dtype), shape=shape)


def provided(x: Node, condition: Expr | bool, message: str) -> Node:
    """`x`, if a condition on extents holds. What cannot be proved is checked when the program runs."""
    require(condition, message)
    return x if Facts().prove(condition) else ops.provided(x, condition=condition, complaint=message)


def simplest(extent: Extent) -> Extent:
    return extent if isinstance(extent, int) else scalar.as_extent(scalar.simplify(extent))


def matrix_product(a: Node, b: Node, multiply: Callable[[Node, Node], Node] = ops.matmul) -> Node:
    """Multiply as NumPy does: a vector is a row on the left and a column on the right.

    The result lacks a vector's added axis. `multiply` gives the product of two stacks of matrices.
    """
    left, right = dims(a, min_rank=1), dims(b, min_rank=1)
    product = multiply(
        reshape(a, (1, *left)) if a.rank == 1 else a, reshape(b, (*right, 1)) if b.rank == 1 else b
    )
    *batch, rows, columns = product.shape
    return reshape(product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])
