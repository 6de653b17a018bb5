"""Statements."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from baton import scalar
from baton.base.display import Displayed
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import ir


class Stmt(Displayed):
    def __init__(self, native: ir.Stmt) -> None:
        self.native = native

    def as_baton(self) -> ir.Stmt:
        return self.native

    def __repr__(self) -> str:
        return repr(self.native)

    def __str__(self) -> str:
        return str(self.native)


def native_stmt(value: Any) -> ir.Stmt:
    """A call is an expression in TVM, and a statement where its value is not wanted."""
    found = value.as_baton() if hasattr(value, "as_baton") else value
    if isinstance(found, ir.Stmt):
        return found
    if isinstance(found, scalar.Foreign):
        return ir.Call.of(found.name, found.args, ())
    if isinstance(value, int) or isinstance(found, scalar.Expr):
        return ir.NOTHING
    raise ShapeError(f"expected a statement, not {value!r}", span=here(), hint="return `ib.get()`")


def Evaluate(value: Any, span: object = None) -> Stmt:
    return Stmt(native_stmt(value))


def SeqStmt(seq: Iterable[Any], span: object = None) -> Stmt:
    return Stmt(ir.sequence(map(native_stmt, seq)))


def stmt_seq(*args: Any) -> Stmt:
    return SeqStmt(args)
