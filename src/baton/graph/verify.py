"""The rules of a typed graph, which every pass must keep."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from baton.base.errors import BatonError, VerifyError
from baton.base.span import Span
from baton.graph.control import binders
from baton.graph.expr import Apply, Call, Function, Node, Var, walk
from baton.graph.module import Module
from baton.graph.printer import text_of
from baton.graph.types import FuncType, admits

_LINES_AROUND = 4


@dataclass(frozen=True)
class _Fault:
    node: Node
    problem: str
    span: Span | None
    hint: str | None = None


def require_well_formed(function: Function) -> None:
    """Each variable is bound, once."""
    _refuse(function, _scope_faults(function))


def verify(function: Function) -> None:
    untyped = (_Fault(n, f"{n!r} has no type", n.span) for n in walk(function) if n.type is None)
    _refuse(function, itertools.chain(_scope_faults(function), untyped, _type_faults(function)))


def marked_text(root: Module | Node) -> str:
    """The text, with a comment at each fault. Free variables are faults only in a module."""
    functions = list(root.functions.values()) if isinstance(root, Module) else []
    faults = [fault for function in functions for fault in _scope_faults(function)]
    faults += _type_faults(*(functions if isinstance(root, Module) else [root]))
    return text_of(root, marks={fault.node: fault.problem for fault in faults})


def _refuse(function: Function, faults: Iterable[_Fault]) -> None:
    for fault in faults:
        lines = text_of(function, marks={fault.node: "here"}).splitlines()
        marked = [number for number, line in enumerate(lines) if "<-- here" in line]
        notes = lines[max(marked[-1] - _LINES_AROUND, 0) : marked[-1] + _LINES_AROUND + 1] if marked else []
        raise VerifyError(fault.problem, span=fault.span, notes=notes, hint=fault.hint)


def _scope_faults(function: Function) -> Iterator[_Fault]:
    bound: set[Var] = set()
    used: list[Var] = []
    for n in walk(function):
        if isinstance(n, Var):
            used.append(n)
        for var in binders(n):
            if var in bound:
                yield _Fault(var, f"%{var.name} is bound twice", n.span, "make a new variable for each")
            bound.add(var)
    for var in used:
        if var not in bound:
            yield _Fault(var, f"%{var.name} is used but never bound", var.span, "make it a parameter")


def _type_faults(*roots: Node) -> Iterator[_Fault]:
    for n in walk(*roots):
        if n.type is None or any(operand.type is None for operand in n.operands):
            continue
        if isinstance(n, Call):
            try:
                actual = n.op.call(n.args, n.attrs, n.span).type
            except BatonError as error:
                yield _Fault(n, f"{n.op.name}: {error.message}", n.span)
                continue
            if actual is None or not admits(n.type, actual):
                yield _Fault(n, f"{n!r} is marked {n.type}, but its operands give {actual}", n.span)
        elif isinstance(n, Apply):
            callee = n.function.type
            if not isinstance(callee, FuncType) or len(callee.params) != len(n.args):
                yield _Fault(n, f"{callee} is applied to {len(n.args)} values", n.span)
