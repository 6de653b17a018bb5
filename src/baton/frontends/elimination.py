"""Factorisations and solves for stacks of small matrices. Each step updates a whole matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton import graph, ops, scalar
from baton.base.dtype import float64, int64
from baton.frontends.bindings import Bindings
from baton.frontends.builders import simplest, zeros
from baton.frontends.control import iterated
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor.broadcast import broadcast_shapes


def transposed(a: Node) -> Node:
    return ops.transpose(a, axes=(*range(a.rank - 2), -1, -2))


def diagonal(a: Node) -> Node:
    return ops.diagonal(a, axes=(-2, -1))


def identity(rows: Extent, columns: Extent) -> Node:
    return as_dtype(ops.equal(positions(rows, 1), positions(columns)), float64)


def first_failure(has_failed: Node) -> Node:
    """Return LAPACK's `info`: where each row is first true, counting from 1, or 0 if it never is."""
    padded = ops.pad(as_dtype(has_failed, int64), 0, padding=[*[(0, 0)] * (has_failed.rank - 1), (1, 0)])
    return ops.argmax(padded, axis=-1)


def _row(a: Node, k: Node) -> Node:
    return ops.unsqueeze(ops.take(a, k, axis=-2), axes=(-2,))


def _column(a: Node, k: Node) -> Node:
    return ops.unsqueeze(ops.take(a, k, axis=-1), axes=(-1,))


def _for_each_pivot(
    bindings: Bindings,
    count: Extent,
    state: Sequence[Node],
    step: Callable[..., Sequence[Node]],
    *reads: Node,
) -> list[Node]:
    steps = count if isinstance(count, int) else extent_as_value(count, int64)
    return iterated(bindings, steps, state, step, reads, unrolled=4)


def with_rows(a: Node, order: Node) -> Node:
    """Return the rows of `a` in an `order` [..., rows, 1]. The two stacks are broadcast."""
    shape = broadcast_shapes(a.shape, order.shape)
    return ops.take_along(*(ops.broadcast_to(x, shape=shape) for x in (a, order)), axis=-2)


def _swapped(a: Node, k: Node, other: Node) -> Node:
    """Exchange row `k` of each matrix with its row `other` [..., 1, 1]."""
    i = positions(a.shape[-2], 1)
    return with_rows(a, ops.where(ops.equal(i, k), other, ops.where(ops.equal(i, other), k, i)))


def lu_factors(bindings: Bindings, a: Node) -> tuple[Node, Node]:
    """Eliminate with partial pivoting, in float64.

    Return L and U in one matrix, without L's diagonal of ones, and the row that each step swapped in.
    """
    *batch, rows, columns = a.shape
    count, i, j = simplest(scalar.minimum(rows, columns)), positions(rows, 1), positions(columns)
    # A difference this far below the precision of `a` is rounding error, which would hide a singular matrix.
    noise = 2.0**-53 if a.dtype is float64 else 2.0**-40

    def step(k: Node, a: Node, pivots: Node) -> list[Node]:
        sizes = ops.where(ops.less(i, k), -1, ops.abs_(_column(a, k)))
        best = ops.argmax(sizes, axis=-2, keepdims=True)
        a = _swapped(a, k, best)
        row, column = _row(a, k), _column(a, k)
        pivot = _column(row, k)
        multipliers = ops.where(ops.equal(pivot, 0), column, ops.divide(column, pivot))
        rest = ops.subtract(a, ops.multiply(multipliers, row))
        rest = ops.where(ops.less(ops.abs_(rest), ops.multiply(ops.abs_(a), noise)), 0, rest)
        lower = ops.where(ops.greater(j, k), rest, ops.where(ops.equal(j, k), multipliers, a))
        pivots = ops.where(ops.equal(positions(count), k), ops.squeeze(best, axes=(-1,)), pivots)
        return [ops.where(ops.greater(i, k), lower, a), pivots]

    lu, pivots = _for_each_pivot(bindings, count, [as_dtype(a, float64), zeros((*batch, count), int64)], step)
    return lu, pivots


def row_order(bindings: Bindings, pivots: Node, rows: Extent) -> Node:
    """Return the order [..., rows, 1] in which the swaps that `pivots` lists leave the rows."""

    def step(k: Node, order: Node) -> list[Node]:
        return [_swapped(order, k, _row(ops.unsqueeze(pivots, axes=(-1,)), k))]

    start = ops.broadcast_to(positions(rows, 1), shape=(*pivots.shape[:-1], rows, 1))
    return _for_each_pivot(bindings, pivots.shape[-1], [start], step, pivots)[0]


def solve_triangular(bindings: Bindings, a: Node, b: Node, *, upper: bool, unit: bool = False) -> Node:
    """Solve `a` x = `b` in float64, reading one triangle of `a`. With `unit`, its diagonal counts as ones."""
    a, n = as_dtype(a, float64), a.shape[-1]
    i, is_unsolved = positions(n, 1), ops.less if upper else ops.greater

    def step(k: Node, x: Node) -> list[Node]:
        k = ops.subtract(extent_as_value(n - 1, int64), k) if upper else k
        column = _column(a, k)
        solved = _row(x, k) if unit else ops.divide(_row(x, k), _row(column, k))
        rest = ops.where(is_unsolved(i, k), ops.subtract(x, ops.multiply(column, solved)), x)
        return [ops.where(ops.equal(i, k), solved, rest)]

    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    return _for_each_pivot(bindings, n, [ops.broadcast_to(as_dtype(b, float64), shape=shape)], step, a)[0]


def lu_solve(bindings: Bindings, lu: Node, pivots: Node, b: Node, *, transpose: bool = False) -> Node:
    """Solve a x = `b` from the `lu_factors` of a, or with `transpose` do so for its transpose."""
    order = row_order(bindings, pivots, lu.shape[-1])
    lu, b = (transposed(lu), b) if transpose else (lu, with_rows(b, order))
    halfway = solve_triangular(bindings, lu, b, upper=False, unit=not transpose)
    x = solve_triangular(bindings, lu, halfway, upper=True, unit=transpose)
    return with_rows(x, ops.argsort(order, axis=-2)) if transpose else x


def cholesky_factor(bindings: Bindings, a: Node) -> Node:
    """Return the lower triangular L with L Lᵀ = `a`, in float64, reading the lower triangle of `a`.

    Where `a` is not positive definite, L has an element on its diagonal that is 0 or NaN.
    """
    n = a.shape[-1]
    i, j = positions(n, 1), positions(n)

    def step(k: Node, a: Node) -> list[Node]:
        root = ops.sqrt(_row(column := _column(a, k), k))
        column = ops.where(ops.equal(i, k), root, ops.divide(column, root))
        rest = ops.where(ops.greater(j, k), ops.subtract(a, ops.multiply(column, transposed(column))), a)
        return [ops.where(ops.equal(j, k), column, rest)]

    return lower_triangle(_for_each_pivot(bindings, n, [as_dtype(a, float64)], step)[0])


def lower_triangle(a: Node, offset: int = 0) -> Node:
    return ops.trilu(a, graph.constant(offset, int64), upper=False)
