"""NumPy's broadcasting, on extents that may be symbolic."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from baton import scalar
from baton.base.node import post_order
from baton.scalar import Const, Expr, Extent, Facts, Op, Operand, Prim, normal
from baton.tensor.compute import Tensor, compute
from baton.tensor.requirements import require, show

_EXTREMES = (scalar.minimum, scalar.maximum)


def broadcast_shapes(*shapes: Sequence[Extent]) -> tuple[Extent, ...]:
    def join(a: Extent, b: Extent) -> Extent:
        if a == b or b == 1 or a == 1:
            return b if a == 1 else a
        members = members_of(a) | members_of(b)
        if members in (members_of(a), members_of(b)):
            return a if members == members_of(a) else b
        complaint = f"the shapes {' and '.join(map(show, shapes))} do not broadcast: {a} against {b}"
        require(are_compatible(a, b), complaint)
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        first, second = normal.in_order({a, b})
        for whole, other in ((first, second), (second, first)):
            if _is_never_stretched(whole, other):
                return whole
        # The same expression however broadcasts are ordered and nested, so equal results have equal types.
        least, most = (functools.reduce(pick, normal.in_order(members)) for pick in _EXTREMES)
        return scalar.as_extent(scalar.select(least.eq(0), 0, most))

    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple([functools.reduce(join, column) for column in columns])[::-1]


def are_compatible(a: Extent, b: Extent) -> Expr:
    return scalar.equal(a, b) | scalar.equal(a, 1) | scalar.equal(b, 1)


def members_of(extent: Extent) -> set[Expr]:
    """The extents that were broadcast together to give this one."""
    match extent:
        case Prim(Op.SELECT, (Prim(Op.EQ, (least, Const(value=0))), Const(value=0), most)):
            if (members := _leaves(least, Op.MIN)) == _leaves(most, Op.MAX):
                return members
    return {scalar.as_expr(extent)}


def _leaves(e: Expr, op: Op) -> set[Expr]:
    return {x for x in post_order([e], lambda x: x.operands if x.head is op else ()) if x.head is not op}


def _is_never_stretched(extent: Expr, other: Expr) -> bool:
    """Whether `extent` is 1 only if `other` is: `n` against `min(n, 512)`, or `2 * n` against anything."""
    if isinstance(extent, scalar.Var):
        return scalar.substitute_extent(other, {extent: 1}) == 1
    return Facts().decide(scalar.equal(extent, 1)) is False


def broadcast_indices(shape: Sequence[Extent], to: Sequence[Extent], point: Sequence[Expr]) -> list[Extent]:
    """Where a tensor of `shape`, broadcast `to` a larger one, holds the element at `point`."""
    skipped = len(to) - len(shape)
    return [
        0 if extent == 1 else i if extent == full or isinstance(extent, int) else i * _stride(extent)
        for extent, full, i in zip(shape, to[skipped:], point[skipped:], strict=True)
    ]


def _stride(extent: Expr) -> Expr:
    return scalar.select(extent.eq(1), 0, 1)


def copy_of(x: Tensor) -> Tensor:
    """For a result that would otherwise be an input, or another of the results."""
    return elementwise(lambda element: element, x)


def elementwise(function: Callable[..., Operand], *operands: Tensor) -> Tensor:
    """Apply `function` to the operands' elements, broadcasting them."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    return compute(shape, lambda *i: function(*(x[broadcast_indices(x.shape, shape, i)] for x in operands)))
