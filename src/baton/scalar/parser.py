"""Extents, and conditions on them, from the text that `scalar.printer` writes."""

from __future__ import annotations

import ast
from collections.abc import Callable

from baton.base.errors import FormatError
from baton.scalar import build
from baton.scalar.expr import Expr, Op, Var

_OPERATORS: dict[type, Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUB,
    ast.Mult: Op.MUL,
    ast.FloorDiv: Op.FLOORDIV,
    ast.Mod: Op.FLOORMOD,
    ast.BitAnd: Op.AND,
    ast.BitOr: Op.OR,
    ast.BitXor: Op.XOR,
    ast.USub: Op.NEG,
    ast.Invert: Op.NOT,
    ast.Lt: Op.LT,
    ast.LtE: Op.LE,
    ast.Eq: Op.EQ,
    ast.NotEq: Op.NE,
}


def parse_extent(text: str, variable: Callable[[str], Var]) -> Expr:
    shared: dict[str, Expr] = {}

    def read(tree: ast.expr) -> Expr:
        match tree:
            case ast.Constant(int() as value):
                return build.as_expr(value)
            case ast.Name(name):
                return shared[name] if name in shared else variable(name)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return build.apply(_OPERATORS[type(op)], read(a), read(b))
            case ast.UnaryOp(sign, a) if type(sign) in _OPERATORS:
                return build.apply(_OPERATORS[type(sign)], read(a))
            case ast.IfExp(test, then, otherwise):
                return build.select(read(test), read(then), read(otherwise))
            case ast.Call(ast.Name("min" | "max" | "abs" as name), operands):
                return build.apply(Op(name), *map(read, operands))
            case ast.NamedExpr(ast.Name(name), part):
                return shared.setdefault(name, read(part))
            case ast.Subscript(ast.Tuple([*parts, last])):
                return [*map(read, parts), read(last)][-1]
        raise SyntaxError

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, ValueError, TypeError):
        raise FormatError(f"`{text}` is not an extent") from None
