"""Warn of each integer division whose divisor is known to be zero. It changes nothing."""

from __future__ import annotations

from baton import ops
from baton.base.errors import warn
from baton.graph import Call, Constant, Function, Node, transform, walk
from baton.passes.fold_constants import fold

_DIVISIONS = (ops.divide, ops.floor_divide, ops.floor_mod, ops.trunc_mod)


def warn_of_zero_divisors(function: Function) -> Function:
    """It does its own folding, so that what it finds does not depend on the level."""
    known: set[Node] = set()
    for n in walk(function.body):
        if isinstance(n, Constant) or (isinstance(n, Call) and known.issuperset(n.args)):
            known.add(n)
        if isinstance(n, Call) and n.op in _DIVISIONS and n.dtype.is_integer and n.args[1] in known:
            divisor = transform(n.args[1], fold)
            if isinstance(divisor, Constant) and not divisor.value.all():
                warn(f"{n.op.short_name}: integer division by zero, which gives 0", n.span)
    return function
