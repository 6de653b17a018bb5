"""Evaluate a script's expressions. What is known stays a Python value; the rest are scalar expressions."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import bool_, dtype_of
from baton.base.errors import BatonError, ShapeError, UnsupportedError
from baton.base.span import here, located
from baton.loops import LoopKind
from baton.scalar import Buffer, Const, Expr, Load, Op
from baton.tensor.script.intrinsics import ON_EXPRESSIONS, Loop, as_float, as_index, cast
from baton.tensor.script.source import Source

Pick = Callable[[Expr, Any, Any], Expr]


def _comparing(on_values: Callable[[Any, Any], Any], op: Op) -> Callable[[Any, Any], Any]:
    return lambda a, b: (
        scalar.apply(op, a, b) if isinstance(a, Expr) or isinstance(b, Expr) else on_values(a, b)
    )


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
    ast.Eq: _comparing(_same, Op.EQ),
    ast.NotEq: _comparing(lambda a, b: not _same(a, b), Op.NE),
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


def _select_condition(test: Expr, then: Any, otherwise: Any) -> Expr:
    """`a and b` or `a or b`. Proofs prefer `&` and `|`, but those read both sides."""
    a, b = scalar.as_condition(then), scalar.as_condition(otherwise)
    if a.reads_memory or b.reads_memory:
        return scalar.select(test, a, b)
    return test & a if b is scalar.FALSE else test | b


class Evaluator:
    counts_from_the_end = True
    """Whether a negative index that is known while compiling means what it does in Python."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def lookup(self, name: str) -> Any:
        raise NotImplementedError

    def choose(self, test: Expr, then: Callable[[], Any], otherwise: Callable[[], Any], pick: Pick) -> Any:
        """`pick(test, then(), otherwise())`, where only the side that is picked has any effect."""
        raise NotImplementedError

    @contextmanager
    def at(self, node: ast.stmt | ast.expr | ast.arg) -> Iterator[None]:
        """Whatever goes wrong here is the script's fault, and is shown with its line."""
        # A check that fails in one of Baton's own operators is about the user's call.
        is_batons = self.source.function.__module__.startswith("baton.")
        span = None if is_batons else self.source.span(node)
        try:
            with located(span):
                yield
        except BatonError as error:
            error.locate(span or here())
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, NameError) as error:
            raise ShapeError(f"{type(error).__name__}: {error}", span=self.source.span(node)) from error

    def value(self, node: ast.expr) -> Any:
        with self.at(node):
            value = self.source.dialect.adopt(self._value(node))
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
                return _attribute(self.value(owner), name)
            case ast.Tuple(parts) | ast.List(parts):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._values(parts))
            case ast.Dict(keys, values) if all(keys):
                return dict(
                    zip(self._values([key for key in keys if key]), self._values(values), strict=True)
                )
            case ast.Slice(start, stop, step):
                return slice(*(part and self.value(part) for part in (start, stop, step)))
            case ast.Subscript():
                found, indices = self._subscripted(node)
                return found if indices is None else _element(found, indices, self.counts_from_the_end)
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
                return self.choose(
                    condition, lambda: self.value(then), lambda: self.value(otherwise), scalar.select
                )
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
        if isinstance(test, bool):
            return self._lazily(is_and, rest[0], rest[1:])
        later, decided = lambda: truth(self._lazily(is_and, rest[0], rest[1:])), lambda: not is_and
        then, otherwise = (later, decided) if is_and else (decided, later)
        return self.choose(test, then, otherwise, _select_condition)

    def _subscripted(self, node: ast.expr) -> tuple[Any, list[Any] | None]:
        """A value, or a tensor with its indices so far: `x[i][j]` is `x[i, j]`."""
        if not isinstance(node, ast.Subscript):
            return self.value(node), None
        (owner, indices), where = self._subscripted(node.value), self.value(node.slice)
        if isinstance(owner, Buffer):
            return owner, [*(indices or ()), *(where if isinstance(where, tuple | list) else [where])]
        if isinstance(owner, tuple | list) and not isinstance(where, slice):
            return _item(ast.unparse(node.value), owner, as_index(where)), None
        return self.source.dialect.adopt(owner[where]), None

    def _by_python(self, node: ast.expr) -> Any:
        """These run while compiling, over sequences that are known."""
        used = [n for n in ast.walk(node) if isinstance(n, ast.Name)]
        own = {n.id for n in used if isinstance(n.ctx, ast.Store)}
        own |= {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
        names = {n.id: self.lookup(n.id) for n in used if n.id not in own}
        return eval(compile(ast.Expression(node), self.source.function.__code__.co_filename, "eval"), names)


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Expr) and name == "astype":
        return functools.partial(cast, owner)
    return owner.rank if isinstance(owner, Buffer) and name == "ndim" else getattr(owner, name)


def _item(name: str, items: Sequence[Any], position: Any) -> Any:
    if not isinstance(position, Expr):
        if not -len(items) <= operator.index(position) < len(items):
            raise ShapeError(f"the index {position} is out of range: {name} has {len(items)} items")
        return items[position]
    if not items or not all(isinstance(item, Expr | int | float) for item in items):
        problem = (
            f"only numbers can be picked from {name} by `{position}`, which is not known while compiling"
        )
        raise ShapeError(problem, hint="loop with `const_range`")
    inside = scalar.checked(position, len(items), f"the index of {name}")
    # The last item is tested for too, or a list of equal items would lose its check.
    chosen: Any = 0
    for number, item in enumerate(items):
        chosen = scalar.select(inside.eq(number), item, chosen)
    return chosen


def _element(owner: Buffer, where: list[Any], counts_from_the_end: bool) -> Load:
    indices = list(map(as_index, where))
    if any(isinstance(i, slice) for i in indices):
        raise UnsupportedError("a kernel script cannot slice a tensor", hint="write a loop over its elements")
    for axis, (i, extent) in enumerate(zip(indices, owner.shape, strict=False)):
        if (
            counts_from_the_end
            and isinstance(i, int)
            and i < 0
            and (isinstance(extent, Expr) or -i <= extent)
        ):
            indices[axis] = i + extent
    return owner[indices]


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
