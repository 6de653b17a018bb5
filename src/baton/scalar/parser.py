"""Scalar expressions from the text that `scalar.printer` writes."""

from __future__ import annotations

import ast
import functools
import struct
from collections.abc import Callable

from baton.base.dtype import ELEMENT_TYPES, DType, index
from baton.base.errors import FormatError, ShapeError
from baton.base.node import Recursion, each, trampoline
from baton.scalar import build, normal
from baton.scalar.expr import Buffer, Const, Expr, Foreign, Op

_OPERATORS: dict[type, Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUB,
    ast.Mult: Op.MUL,
    ast.Div: Op.DIV,
    ast.FloorDiv: Op.FLOORDIV,
    ast.Mod: Op.FLOORMOD,
    ast.BitAnd: Op.AND,
    ast.BitOr: Op.OR,
    ast.BitXor: Op.XOR,
    ast.LShift: Op.SHL,
    ast.RShift: Op.SHR,
    ast.USub: Op.NEG,
    ast.Invert: Op.NOT,
    ast.Lt: Op.LT,
    ast.LtE: Op.LE,
    ast.Eq: Op.EQ,
    ast.NotEq: Op.NE,
}
_FUNCTIONS = {op.value: op for op in Op if op not in (Op.SELECT, Op.CAST, Op.BITCAST)}

DTYPES = {name: dtype for dtype in (*ELEMENT_TYPES, index) for name in (dtype.name, dtype.short)}


class Reader:
    """Raises SyntaxError for what the printer would not have written."""

    def __init__(
        self, variable: Callable[[str], Expr], buffer: Callable[[str], Buffer] | None = None
    ) -> None:
        self._variable, self._buffer = variable, buffer
        self._shared: dict[str, Expr] = {}

    def expr(self, tree: ast.expr) -> Expr:
        return trampoline(self._read(tree))

    def _read(self, tree: ast.expr, what: str = "an index") -> Recursion[Expr]:
        match tree:
            case ast.Constant(int() | float() as value):
                return build.as_expr(value)
            case ast.Name(name):
                return self._shared[name] if name in self._shared else self._variable(name)
            case ast.BinOp(ast.BinOp(_, ast.Add() | ast.Sub()), ast.Add() | ast.Sub()):
                return (yield from self._sum(tree))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return build.apply(_OPERATORS[type(op)], (yield self._read(a)), (yield self._read(b)))
            case ast.UnaryOp(sign, a) if type(sign) in _OPERATORS:
                return build.apply(_OPERATORS[type(sign)], (yield self._read(a)))
            case ast.IfExp(test, then, otherwise):
                return build.select(*(yield from each(map(self._read, (test, then, otherwise)))))
            case ast.Call(ast.Name(name), operands, []):
                return (yield from self._call(name, operands, what))
            case ast.NamedExpr(ast.Name(name), part):
                self._shared[name] = yield self._read(part)
                return self._shared[name]
            case ast.Subscript(ast.Tuple([_, *_] as parts)):
                return (yield from each(map(self._read, parts)))[-1]
            case ast.Subscript(ast.Name(name), where) if self._buffer:
                indices = enumerate(where.elts if isinstance(where, ast.Tuple) else [where])
                steps = (self._read(i, f"the index on axis {axis} of {name}") for axis, i in indices)
                return self._buffer(name)[(yield from each(steps))]
        raise SyntaxError(f"`{ast.unparse(tree)}` is not an expression of the loop IR")

    def _sum(self, tree: ast.expr) -> Recursion[Expr]:
        """Read a run of additions and subtractions at once: a term at a time takes quadratic time."""
        rest: list[tuple[Op, ast.expr]] = []
        while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
            rest.append((_OPERATORS[type(tree.op)], tree.right))
            tree = tree.left
        signs, trees = zip((Op.ADD, tree), *reversed(rest), strict=True)
        terms = yield from each(map(self._read, trees))
        if all(term.dtype is index for term in terms):
            return normal.combine(zip(terms, [1 if op is Op.ADD else -1 for op in signs], strict=True))
        total = terms[0]
        for op, term in zip(signs[1:], terms[1:], strict=True):
            total = build.apply(op, total, term)
        return total

    def _call(self, name: str, operands: list[ast.expr], what: str) -> Recursion[Expr]:
        match name, operands:
            case "checked", [value, limit, *said]:
                what = str(ast.literal_eval(said[0])) if said else what
                return build.checked((yield self._read(value)), (yield self._read(limit)), what)
            case "call_extern", [ast.Constant(str() as dtype), ast.Constant(str() as callee), *given] if (
                dtype in DTYPES
            ):
                return Foreign(callee, (yield from each(map(self._read, given))), DTYPES[dtype])
            case "bitcast", [value, ast.Name(dtype)] if dtype in DTYPES:
                return build.bitcast((yield self._read(value)), DTYPES[dtype])
            case _, [ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()), *_] if name in DTYPES:
                return _literal(DTYPES[name], *map(ast.literal_eval, operands))
            case _, [value] if name in DTYPES:
                return build.cast((yield self._read(value)), DTYPES[name])
        if name not in _FUNCTIONS:
            raise SyntaxError(f"there is no function {name}")
        op, args = _FUNCTIONS[name], (yield from each(map(self._read, operands)))
        if op in (Op.MIN, Op.MAX) and args:
            return functools.reduce(functools.partial(build.apply, op), args)
        if len(args) != _arity(op):
            raise SyntaxError(f"{name} takes {_arity(op)} operands")
        return build.apply(op, *args)


def _arity(op: Op) -> int:
    is_infix = op in _OPERATORS.values() and op not in (Op.NEG, Op.NOT)
    is_binary = is_infix or op in (Op.MIN, Op.MAX, Op.POW, Op.ATAN2, Op.TRUNCDIV, Op.TRUNCMOD, Op.BROADCAST)
    return 3 if op is Op.FMA else 1 + is_binary


def _literal(dtype: DType, value: float | str, bits: int | None = None) -> Const:
    if bits is not None and dtype.is_float and 0 <= bits < 1 << 64:
        return Const(dtype, struct.pack("Q", bits))
    return build.const(float(value) if isinstance(value, str) else value, dtype)


def parse_extent(text: str, variable: Callable[[str], Expr]) -> Expr:
    """An extent, or a condition on extents."""
    try:
        e = Reader(variable).expr(ast.parse(text.strip(), mode="eval").body)
        if any(part.dtype.kind not in ("index", "bool") for part in build.walk(e)):
            raise SyntaxError
    except (SyntaxError, RecursionError, ValueError, TypeError, ShapeError):
        raise FormatError(f"`{text}` is not an extent") from None
    return e
