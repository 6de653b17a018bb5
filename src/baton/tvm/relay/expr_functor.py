"""Visitors and mutators."""

from __future__ import annotations

import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from baton.base.span import here, located
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.adt import Clause, Constructor, Match
from baton.tvm.ir.expr import (
    Call,
    Constant,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from baton.tvm.ir.op import Op

_METHODS = {
    Var: "var",
    GlobalVar: "global_var",
    Constant: "constant",
    Call: "call",
    Function: "function",
    Let: "let",
    If: "if",
    Tuple: "tuple",
    TupleGetItem: "tuple_getitem",
    Op: "op",
    Match: "match",
    Constructor: "constructor",
    RefCreate: "ref_create",
    RefRead: "ref_read",
    RefWrite: "ref_write",
}

_VISITS_PER_STACK = 64
_depth = contextvars.ContextVar("depth", default=0)


class ExprFunctor:
    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        if expr not in self.memo_map:
            method = getattr(self, f"visit_{_METHODS.get(type(expr))}", None)
            if method is None:
                raise TVMTypeError(f"{type(self).__name__} has no way to visit {expr!r}", span=here())
            token = _depth.set(_depth.get() + 1)
            try:
                self.memo_map[expr] = (
                    method(expr) if _depth.get() % _VISITS_PER_STACK else _on_new_stack(method, expr)
                )
            finally:
                _depth.reset(token)
        return self.memo_map[expr]


def _on_new_stack(method: Any, expr: Any) -> Any:
    """The recursion is in the user's methods, so it cannot be a loop. A thread has a stack of its own."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, method, expr).result()


class ExprVisitor(ExprFunctor):
    def _visit_each(self, *parts: Any) -> None:
        for part in parts:
            self.visit(part)

    def visit_var(self, var: Any) -> None:
        pass

    visit_global_var = visit_constant = visit_op = visit_constructor = visit_var

    def visit_call(self, call: Call) -> None:
        self._visit_each(call.op, *call.args)

    def visit_function(self, fn: Function) -> None:
        self._visit_each(*fn.params, fn.body)

    def visit_let(self, let: Let) -> None:
        self._visit_each(let.var, let.value, let.body)

    def visit_if(self, ite: If) -> None:
        self._visit_each(ite.cond, ite.true_branch, ite.false_branch)

    def visit_tuple(self, tup: Tuple) -> None:
        self._visit_each(*tup.fields)

    def visit_tuple_getitem(self, item: TupleGetItem) -> None:
        self._visit_each(item.tuple_value)

    def visit_match(self, match: Match) -> None:
        self._visit_each(match.data, *(clause.rhs for clause in match.clauses))

    def visit_ref_create(self, ref: RefCreate) -> None:
        self._visit_each(ref.value)

    def visit_ref_read(self, ref: RefRead) -> None:
        self._visit_each(ref.ref)

    def visit_ref_write(self, ref: RefWrite) -> None:
        self._visit_each(ref.ref, ref.value)


class ExprMutator(ExprFunctor):
    """A node none of whose parts change is kept."""

    def _rebuilt(self, old: Any, parts: list[Any], make: Any) -> Any:
        new = list(map(self.visit, parts))
        with located(old.span):
            return old if new == parts else make(*new)

    def visit_var(self, var: Any) -> Any:
        return var

    visit_global_var = visit_constant = visit_op = visit_constructor = visit_var

    def visit_call(self, call: Call) -> Any:
        return self._rebuilt(call, [call.op, *call.args], lambda op, *args: Call(op, args, call.attrs))

    def visit_function(self, fn: Function) -> Any:
        def make(*parts: Any) -> Function:
            return Function(parts[:-1], parts[-1], fn.ret_type, fn.type_params, fn.attrs)

        return self._rebuilt(fn, [*fn.params, fn.body], make)

    def visit_let(self, let: Let) -> Any:
        return self._rebuilt(let, [let.var, let.value, let.body], Let)

    def visit_if(self, ite: If) -> Any:
        return self._rebuilt(ite, [ite.cond, ite.true_branch, ite.false_branch], If)

    def visit_tuple(self, tup: Tuple) -> Any:
        return self._rebuilt(tup, tup.fields, lambda *fields: Tuple(fields))

    def visit_tuple_getitem(self, item: TupleGetItem) -> Any:
        return self._rebuilt(item, [item.tuple_value], lambda whole: TupleGetItem(whole, item.index))

    def visit_match(self, match: Match) -> Any:
        def make(data: Any, *bodies: Any) -> Match:
            return Match(data, map(Clause, [clause.lhs for clause in match.clauses], bodies), match.complete)

        return self._rebuilt(match, [match.data, *(clause.rhs for clause in match.clauses)], make)

    def visit_ref_create(self, ref: RefCreate) -> Any:
        return self._rebuilt(ref, [ref.value], RefCreate)

    def visit_ref_read(self, ref: RefRead) -> Any:
        return self._rebuilt(ref, [ref.ref], RefRead)

    def visit_ref_write(self, ref: RefWrite) -> Any:
        return self._rebuilt(ref, [ref.ref, ref.value], RefWrite)
