"""NumPy's broadcasting, on extents that may be symbolic."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from baton import scalar
from baton.scalar import Expr, Extent, Facts, Op, Operand, normal
from baton.scalar.broadcasts import members_of
from baton.tensor.compute import Tensor, compute
from baton.tensor.requirements import require, show

_MOST_SORTED = 8
"""A broadcast of up to this many extents is one expression, however it was ordered and nested."""


def broadcast_shapes(*shapes: Sequence[Extent]) -> tuple[Extent, ...]:
    def join(a: Extent, b: Extent) -> Extent:
        if a == b or b == 1 or a == 1:
            return b if a == 1 else a
        first, second = normal.in_order(map(scalar.as_expr, (a, b)))
        for whole, other in ((first, second), (second, first)):
            if members_of(other) <= members_of(whole):
                return whole
        if _are_equal(first, second):
            return simpler_of(first, second)
        listed = " and ".join(map(show, shapes))
        require(
            are_compatible(a, b),
            f"the shapes {listed} do not broadcast: {scalar.brief(a)} against {scalar.brief(b)}",
        )
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        for whole, other in ((first, second), (second, first)):
            if _is_never_stretched(whole, other):
                return whole
        # Sorting gives equal results equal types. In a long chain it would rebuild every link each time.
        members = members_of(a) | members_of(b)
        parts = normal.in_order(members) if len(members) <= _MOST_SORTED else (first, second)
        return functools.reduce(normal.broadcast, parts)

    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple([functools.reduce(join, column) for column in columns])[::-1]


def are_compatible(a: Extent, b: Extent) -> Expr:
    return scalar.equal(a, b) | scalar.equal(a, 1) | scalar.equal(b, 1)


def simpler_of(a: Extent, b: Extent) -> Extent:
    """Choose between two extents that are equal when the program runs, so that later ones stay small."""
    return min(a, b, key=lambda extent: -1 if isinstance(extent, int) else extent.height)


def _are_equal(a: Expr, b: Expr) -> bool:
    """Return whether two extents are equal, given that neither is negative: `n - 2` and `max(n - 2, 0)`."""
    if a.uses != b.uses or not a.uses or Op.BROADCAST in (a.head, b.head):
        return False
    return Facts().assuming(a >= 0, b >= 0).prove(a.eq(b))


def _is_never_stretched(extent: Expr, other: Expr) -> bool:
    """Whether `extent` is 1 only if `other` is: `n` against `min(n, 512)`, or `2 * n` against anything."""
    if isinstance(extent, scalar.Var):
        return scalar.substitute_extent(other, {extent: 1}) == 1
    return extent.head is not Op.BROADCAST and Facts().prove(extent.ne(1))


def broadcast_indices(shape: Sequence[Extent], to: Sequence[Extent], point: Sequence[Expr]) -> list[Extent]:
    """Where a tensor of `shape`, broadcast `to` a larger one, holds the element at `point`."""
    skipped = len(to) - len(shape)
    return [
        i * _stride(extent, full)
        for extent, full, i in zip(shape, to[skipped:], point[skipped:], strict=True)
    ]


def _stride(extent: Extent, full: Extent) -> Extent:
    if isinstance(extent, int):
        return int(extent != 1)
    if extent is full or _are_equal(extent, scalar.as_expr(full)):
        return 1
    return scalar.select(extent.eq(1), 0, 1)


def copy_of(x: Tensor) -> Tensor:
    """For a result that would otherwise be an input, or another of the results."""
    return elementwise(lambda element: element, x)


def elementwise(function: Callable[..., Operand], *operands: Tensor) -> Tensor:
    """Apply `function` to the operands' elements, broadcasting them."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    return compute(shape, lambda *i: function(*(x[broadcast_indices(x.shape, shape, i)] for x in operands)))
