"""Warn of each integer division whose divisor is known to be zero. It changes nothing."""

from __future__ import annotations

from baton import ops
from baton.base.errors import warn
from baton.graph import Call, Constant, Function, Node, transform, walk
from baton.passes.expand import expand_composites
from baton.passes.fold_constants import fold

_DIVISIONS = (ops.divide, ops.floor_divide, ops.floor_mod, ops.trunc_mod)


def warn_of_zero_divisors(function: Function) -> Function:
    """Warn once for each line that divides integers by a constant zero, and return `function`."""
    _warn_once_each(_divisions_by_zero(function))
    return function


def warn_before_folding(call: Call) -> bool:
    """Warn if `call` divides integers by zero, and return whether it does.

    It is for a call of any vocabulary that is about to be folded, so that the pipeline will never see it.
    """
    match call.args:
        case (_, Constant() as divisor) if divisor.dtype.is_integer and not divisor.value.all():
            _warn_once_each(found := _divisions_by_zero(expand_composites(Function((), call))))
            return bool(found)
    return False


def _divisions_by_zero(function: Function) -> list[Call]:
    """Find the divisions by zero. Divisors are folded here, so that every level gives the same warnings."""
    known: set[Node] = set()
    found = []
    for n in walk(function.body):
        if isinstance(n, Constant) or (isinstance(n, Call) and known.issuperset(n.args)):
            known.add(n)
        if isinstance(n, Call) and n.op in _DIVISIONS and n.dtype.is_integer and n.args[1] in known:
            divisor = transform(n.args[1], fold)
            if isinstance(divisor, Constant) and not divisor.value.all():
                found.append(n)
    return found


def _warn_once_each(divisions: list[Call]) -> None:
    # Inlining and unrolling make many calls of one that the user wrote.
    for op, span in dict.fromkeys((n.op, n.span) for n in divisions):
        warn(f"{op.short_name}: integer division by zero, which gives 0", span)
