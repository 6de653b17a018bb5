"""The scalar functions of `tir` and `te`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from baton import scalar
from baton.base.dtype import DType, dtype_of, float32
from baton.base.span import here
from baton.scalar import Expr, Op
from baton.tvm.error import TVMValueError
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import applied, as_prim, const, native_condition, native_value, prim

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "Cast",
    "Div",
    "FloorDiv",
    "FloorMod",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "Select",
    "Sub",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "ceildiv",
    "copysign",
    "cos",
    "cosh",
    "div",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "hypot",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "infinity",
    "isfinite",
    "isinf",
    "isnan",
    "ldexp",
    "likely",
    "log",
    "log1p",
    "log2",
    "log10",
    "max_value",
    "min_value",
    "multiply",
    "nearbyint",
    "popcount",
    "pow",
    "power",
    "reinterpret",
    "round",
    "rsqrt",
    "shift_left",
    "shift_right",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]  # fmt: skip

_How = Op | Callable[..., Expr]


def _unary(how: _How) -> Callable[..., Any]:
    return lambda x, span=None: applied(how, x)


def _binary(how: _How) -> Callable[..., Any]:
    return lambda a, b, span=None: applied(how, a, b)


def _of_x_and_y(how: _How) -> Callable[..., Any]:
    return lambda x, y, span=None: applied(how, x, y)


def _of_two_floats(how: _How) -> Callable[..., Any]:
    return lambda x1, x2: applied(_on_floats(how), x1, x2)


def _on_floats(how: _How) -> Callable[..., Expr]:
    """Integers are converted."""

    def call(*args: Expr) -> Expr:
        floats = [x if x.dtype.is_float else x.cast(float32) for x in args]
        return scalar.apply(how, *floats) if isinstance(how, Op) else how(*floats)

    return call


def _maths(how: _How) -> Callable[..., Any]:
    return _unary(_on_floats(how))


def _rounding(how: _How) -> Callable[..., Any]:
    return _unary(lambda x: _on_floats(how)(x) if x.dtype.is_float else x)


def _round_half_away(x: Expr) -> Expr:
    whole = scalar.apply(Op.TRUNC, x)
    return scalar.select(x - whole >= 0.5, whole + 1, scalar.select(x - whole <= -0.5, whole - 1, whole))


def _copysign(a: Expr, b: Expr) -> Expr:
    is_negative = scalar.bitcast(b, dtype_of(f"int{b.dtype.bits}")) < 0
    return scalar.select(is_negative, -a.__abs__(), a.__abs__())


def _is_infinite(x: Expr) -> Expr:
    return x.__abs__().eq(math.inf) if x.dtype.is_float else scalar.FALSE


exp, log, log1p, log2, log10 = map(_maths, (Op.EXP, Op.LOG, Op.LOG1P, Op.LOG2, Op.LOG10))
sin, cos, tan, asin, acos, atan = map(_maths, (Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN))
sinh, cosh, tanh, asinh, acosh, atanh = map(_maths, (Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH))
sqrt, erf = _maths(Op.SQRT), _maths(Op.ERF)
exp2, exp10 = _maths(lambda x: 2**x), _maths(lambda x: 10**x)
rsqrt = _maths(lambda x: 1 / scalar.apply(Op.SQRT, x))
sigmoid = _maths(lambda x: 1 / (1 + scalar.apply(Op.EXP, -x)))
floor, ceil, trunc, nearbyint = map(_rounding, (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT))
round = _rounding(_round_half_away)
abs, popcount, bitwise_not = map(_unary, (Op.ABS, Op.POPCOUNT, Op.NOT))
isnan, isinf = _unary(lambda x: x.ne(x)), _unary(_is_infinite)
isfinite = _unary(lambda x: x.eq(x) & ~_is_infinite(x))

add = Add = _binary(Op.ADD)
subtract = Sub = _binary(Op.SUB)
multiply = Mul = _binary(Op.MUL)
div = Div = _binary(lambda a, b: scalar.apply(Op.DIV if a.dtype.is_float else Op.TRUNCDIV, a, b))
truncdiv = _binary(Op.TRUNCDIV)
truncmod = Mod = _binary(Op.TRUNCMOD)
floordiv = indexdiv = FloorDiv = _binary(Op.FLOORDIV)
floormod = indexmod = FloorMod = _binary(Op.FLOORMOD)
power = pow = _of_x_and_y(Op.POW)
bitwise_and, bitwise_or, bitwise_xor = map(_of_x_and_y, (Op.AND, Op.OR, Op.XOR))
fmod, shift_left, shift_right = map(_of_x_and_y, (Op.TRUNCMOD, Op.SHL, Op.SHR))
And, Or, Min, Max = map(_binary, (Op.AND, Op.OR, Op.MIN, Op.MAX))
EQ, NE, LT, LE = map(_binary, (Op.EQ, Op.NE, Op.LT, Op.LE))
GT, GE = _binary(Expr.__gt__), _binary(Expr.__ge__)
atan2, copysign = _of_two_floats(Op.ATAN2), _of_two_floats(_copysign)
hypot = _of_two_floats(lambda a, b: scalar.apply(Op.SQRT, a * a + b * b))
ldexp = _of_two_floats(lambda a, b: a * 2**b)


def ceildiv(lhs: Any, rhs: Any, span: object = None) -> Any:
    return applied(lambda a, b: (a + b - 1) // b, lhs, rhs)


def Not(a: Any, span: object = None) -> Any:
    return applied(Op.NOT, a)


def if_then_else(cond: Any, t: Any, f: Any, span: object = None) -> Any:
    """Only the side that is picked is evaluated."""
    return applied(functools.partial(scalar.select, native_condition(cond)), t, f)


def Select(condition: Any, true_value: Any, false_value: Any, span: object = None) -> Any:
    return if_then_else(condition, true_value, false_value)


def _joining(op: Op) -> Callable[..., Any]:
    def join(a: Expr, b: Expr) -> Expr:
        # As in C, a test of positions guards the loads of the tests after it.
        if b.reads_memory:
            return scalar.select(a, b, False) if op is Op.AND else scalar.select(a, True, b)
        return scalar.apply(op, a, b)

    def call(*args: Any, span: object = None) -> Any:
        if not args:
            raise TVMValueError("`all` and `any` need at least one condition", span=here())
        return prim(functools.reduce(join, map(native_condition, args)))

    return call


all, any = _joining(Op.AND), _joining(Op.OR)


def likely(cond: Any, span: object = None) -> Any:
    return as_prim(cond)


def Cast(dtype: Any, value: Any, span: object = None) -> Any:
    return as_prim(value).astype(dtype)


def reinterpret(dtype: Any, value: Any, span: object = None) -> Any:
    return prim(scalar.bitcast(native_value(value), dtype_of(dtype_name(dtype))))


def _largest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]


def min_value(dtype: Any, span: object = None) -> Any:
    """Of a float, the lowest that is finite."""
    kind = dtype_of(dtype_name(dtype))
    return const(-_largest_finite(kind) if kind.is_float else int(kind.lowest), dtype)


def max_value(dtype: Any, span: object = None) -> Any:
    kind = dtype_of(dtype_name(dtype))
    return const(_largest_finite(kind) if kind.is_float else int(kind.highest), dtype)


def infinity(dtype: Any, span: object = None) -> Any:
    return const(math.inf, dtype)
