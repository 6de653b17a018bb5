"""The rules of a typed graph, which every pass must keep."""

from __future__ import annotations

from baton.base.errors import VerifyError
from baton.graph.control import binders, free_vars
from baton.graph.expr import Apply, Call, Function, Var, walk
from baton.graph.types import FuncType, admits


def verify(function: Function) -> None:
    for var in free_vars(function):
        raise VerifyError(f"%{var.name} is used but never bound", span=var.span)
    bound: set[Var] = set()
    for n in walk(function):
        for var in binders(n):
            if var in bound:
                raise VerifyError(f"%{var.name} is bound twice", span=n.span)
            bound.add(var)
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
