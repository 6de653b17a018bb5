"""The rules of a typed graph, which every pass must keep."""

from __future__ import annotations

from baton.base.errors import VerifyError
from baton.graph.control import binders
from baton.graph.expr import Apply, Call, Function, Var, walk
from baton.graph.types import FuncType, admits


def require_well_formed(function: Function) -> None:
    """Each variable is bound, once."""
    bound: set[Var] = set()
    used: list[Var] = []
    for n in walk(function):
        if isinstance(n, Var):
            used.append(n)
        for var in binders(n):
            if var in bound:
                raise VerifyError(
                    f"%{var.name} is bound twice", span=n.span, hint="make a new variable for each"
                )
            bound.add(var)
    for var in used:
        if var not in bound:
            raise VerifyError(
                f"%{var.name} is used but never bound", span=var.span, hint="make it a parameter"
            )


def verify(function: Function) -> None:
    require_well_formed(function)
    for n in walk(function):
        if n.type is None:
            raise VerifyError(f"{n!r} has no type", span=n.span)
        if isinstance(n, Call):
            actual = n.op.call(n.args, n.attrs, n.span).type
            if actual is None or not admits(n.type, actual):
                raise VerifyError(f"{n!r} is marked {n.type}, but its operands give {actual}", span=n.span)
        elif isinstance(n, Apply):
            callee = n.function.type
            if not isinstance(callee, FuncType) or len(callee.params) != len(n.args):
                raise VerifyError(f"{callee} is applied to {len(n.args)} values", span=n.span)
