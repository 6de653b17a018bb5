"""Evaluate a script's expressions. What is known stays a Python value; the rest are scalar expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import bool_, dtype_of
from baton.base.errors import BatonError, ShapeError, UnsupportedError
from baton.base.span import located
from baton.loops import LoopKind
from baton.scalar import Buffer, Const, Expr, Load
from baton.tensor.script.intrinsics import ON_EXPRESSIONS, Loop, as_float
from baton.tensor.script.source import Source


def _comparing(on_values: Callable[[Any, Any], Any], on_exprs: Callable[[Expr, Any], Expr]) -> Any:
    def compare(a: Any, b: Any) -> Any:
        return (
            on_exprs(a, b)
            if isinstance(a, Expr)
            else on_exprs(b, a)
            if isinstance(b, Expr)
            else on_values(a, b)
        )

    return compare


def _same(a: Any, b: Any) -> Any:
    """A dtype is equal to its name, as NumPy's are."""
    return dtype_of(a) is dtype_of(b) if hasattr(a, "kind") or hasattr(b, "kind") else a == b


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: as_float(a) / as_float(b) if _all_integers(a, b) else a / b,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
    ast.Invert: operator.invert,
    ast.Not: lambda a: ~truth(a) if isinstance(truth(a), Expr) else not a,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: _comparing(_same, Expr.eq),
    ast.NotEq: _comparing(lambda a, b: not _same(a, b), Expr.ne),
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


def _all_integers(*values: Any) -> bool:
    return not any(isinstance(x, Expr) and x.dtype.is_float for x in values)


def truth(value: Any) -> Expr | bool:
    """A Python bool wherever the answer is known."""
    if not isinstance(value, Expr) or isinstance(value, Const):
        return bool(value)
    return value if value.dtype is bool_ else value.ne(0)


class Evaluator:
    def __init__(self, source: Source) -> None:
        self.source = source

    def lookup(self, name: str) -> Any:
        raise NotImplementedError

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Whatever goes wrong here is the script's fault, and is shown with its line."""
        span = self.source.span(node)
        # A check that fails in one of Baton's own operators is about the user's call.
        is_batons = self.source.function.__module__.startswith("baton.")
        try:
            with nullcontext() if is_batons else located(span):
                yield
        except BatonError as error:
            error.locate(span)
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, NameError) as error:
            raise ShapeError(f"{type(error).__name__}: {error}", span=span) from error

    def value(self, node: ast.expr) -> Any:
        with self.at(node):
            value = self._value(node)
            return (
                scalar.const(value.item(), dtype_of(value.dtype)) if isinstance(value, np.number) else value
            )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.Attribute(owner, name):
                return getattr(self.value(owner), name)
            case ast.Tuple(parts) | ast.List(parts):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._values(parts))
            case ast.Slice(start, stop, step):
                return slice(*(part and self.value(part) for part in (start, stop, step)))
            case ast.Subscript(owner, where):
                return subscript(self.value(owner), self.value(where))
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.BoolOp(op, (first, *rest)):
                return self._lazily(isinstance(op, ast.And), first, rest)
            case ast.Compare(left, (op, *later), (right, *others)):
                if later:
                    head, tail = ast.Compare(left, [op], [right]), ast.Compare(right, later, others)
                    return self._lazily(True, ast.copy_location(head, node), [ast.copy_location(tail, node)])
                return OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.IfExp(test, then, otherwise):
                if isinstance(condition := truth(self.value(test)), bool):
                    return self.value(then if condition else otherwise)
                return scalar.select(condition, self.value(then), self.value(otherwise))
            case ast.Call(function, args, keywords) if all(keyword.arg for keyword in keywords):
                named = {str(keyword.arg): self.value(keyword.value) for keyword in keywords}
                return _call(self.value(function), self._values(args), named)
            case ast.ListComp() | ast.GeneratorExp() | ast.JoinedStr():
                return self._by_python(node)
        raise unsupported(node)

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        parts = [self.value(n.value) if isinstance(n, ast.Starred) else [self.value(n)] for n in nodes]
        return [value for part in parts for value in part]

    def _lazily(self, is_and: bool, first: ast.expr, rest: list[ast.expr]) -> Any:
        """The left side may be what keeps the right in bounds."""
        value = self.value(first)
        if not rest or (test := truth(value)) is (not is_and):
            return value
        later = self._lazily(is_and, rest[0], rest[1:])
        if isinstance(test, bool):
            return later
        other = scalar.as_condition(truth(later))
        if not other.reads_memory:
            return test & other if is_and else test | other
        return scalar.select(test, other, False) if is_and else scalar.select(test, True, other)

    def _by_python(self, node: ast.expr) -> Any:
        """These run while compiling, over sequences that are known."""
        used = [n for n in ast.walk(node) if isinstance(n, ast.Name)]
        own = {n.id for n in used if isinstance(n.ctx, ast.Store)}
        names = {n.id: self.lookup(n.id) for n in used if n.id not in own}
        return eval(compile(ast.Expression(node), self.source.function.__code__.co_filename, "eval"), names)


def subscript(owner: Any, where: Any) -> Any:
    if not isinstance(owner, Buffer):
        return owner[where]
    indices = list(where) if isinstance(where, tuple | list) else [where]
    if any(isinstance(i, slice) for i in indices):
        raise UnsupportedError("a kernel script cannot slice a tensor", hint="write a loop over its elements")
    for axis, (i, extent) in enumerate(zip(indices, owner.shape, strict=False)):
        indices[axis] = i + extent if isinstance(i, int) and i < 0 else i
    element: Load = owner[indices]
    return element


def _call(function: Any, args: list[Any], named: dict[str, Any]) -> Any:
    if function is range:
        return Loop.of(LoopKind.SERIAL, *args)
    if function is len and isinstance(args[0], Buffer):
        return args[0].shape[0]
    flat = [x for arg in args for x in (arg if isinstance(arg, tuple | list) else [arg])]
    if (
        isinstance(function, Hashable)
        and function in ON_EXPRESSIONS
        and any(isinstance(x, Expr) for x in flat)
    ):
        function = ON_EXPRESSIONS[function]
    return function(*args, **named)


def unsupported(node: ast.stmt | ast.expr) -> UnsupportedError:
    hint = "use a `while` loop with a flag" if isinstance(node, ast.Break | ast.Continue) else None
    return UnsupportedError(f"a kernel script cannot contain Python's {type(node).__name__}", hint=hint)
