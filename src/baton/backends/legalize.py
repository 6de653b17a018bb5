"""Rewrite the primitives that no processor has an instruction for in terms of those that all have."""

from __future__ import annotations

import math
from typing import Protocol

from baton import scalar
from baton.base.dtype import DType, bfloat16, float16, float32, float64, index, uint16, uint32
from baton.base.rewrite import rule
from baton.scalar import Const, Expr, Op, Prim, apply, bitcast, select


class Target(Protocol):
    """What legalisation needs to know of a target."""

    @property
    def converts_float16(self) -> bool: ...


_NARROW = (float16, bfloat16)


@rule(*(op for op in Op if op not in (Op.SELECT, Op.CAST, Op.BITCAST)))
def widen_narrow_floats(e: Prim, target: Target) -> Expr | None:
    """Compute in float32 and round once, which for the basic operations is exactly the narrow result."""
    if e.args[0].dtype not in _NARROW:
        return None
    return apply(e.op, *(arg.cast(float32) for arg in e.args)).cast(e.dtype)


@rule(Op.CAST)
def convert_narrow_floats(e: Prim, target: Target) -> Expr | None:
    """Spell out a cast of 16-bit floats through float32, and in integer arithmetic where need be."""
    (x,), to = e.args, e.dtype
    if x.dtype is float64 and to is float16:
        return _round_to_odd(x).cast(to)
    if (x.dtype in _NARROW or to in _NARROW) and float32 not in (x.dtype, to):
        return x.cast(float32).cast(to)
    if x.dtype is bfloat16:
        return bitcast(bitcast(x, uint16).cast(uint32) << 16, float32)
    if to is bfloat16:
        bits = bitcast(x, uint32)
        rounded = select(x.ne(x), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
        return bitcast((rounded >> 16).cast(uint16), bfloat16)
    if float16 in (x.dtype, to) and not target.converts_float16:
        return _float32_of_half(x) if to is float32 else _half_of_float32(x)
    return None


def _round_to_odd(x: Expr) -> Expr:
    """Return a float32 that rounds to the same float16 as the float64 `x` does."""
    near = x.cast(float32)
    back, bits = near.cast(float64), bitcast(near, uint32)
    towards_zero = bits - (abs(back) > abs(x)).cast(uint32)
    return bitcast(towards_zero | back.ne(x).cast(uint32), float32)


def _float32_of_half(x: Expr) -> Expr:
    bits = bitcast(x, uint16).cast(uint32)
    magnitude = (bits & 0x7FFF) << 13
    # Multiplying moves the exponent's bias, and makes subnormals normal.
    finite = bitcast(bitcast(magnitude, float32) * 2.0**112, uint32)
    return bitcast(
        select(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite) | (bits & 0x8000) << 16, float32
    )


def _half_of_float32(x: Expr) -> Expr:
    bits = bitcast(x, uint32)
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Adding 0.5 leaves the subnormal's ten bits, rounded, at the bottom of the sum.
    subnormal = bitcast(abs(x) + 0.5, uint32) - 0x3F000000
    special = select(x.ne(x), scalar.const(0x7E00, uint32), 0x7C00)
    half = select(magnitude >= 0x47800000, special, select(magnitude < 0x38800000, subnormal, normal))
    return bitcast((half | bits >> 16 & 0x8000).cast(uint16), float16)


@rule(Op.MIN, Op.MAX)
def pass_nan_on(e: Prim, target: Target) -> Expr | None:
    """Rewrite a float minimum or maximum as choices that propagate NaN.

    Against a constant this is one instruction, and otherwise two; `llvm.maximum` takes six.
    """
    if not e.dtype.is_float:
        return None
    a, b = e.args
    wins = b > a if e.op is Op.MAX else b < a
    # With `b` in place of the constant, LLVM would merge the choices and no longer see the instruction.
    return select(b.ne(b), math.nan, select(wins, b, a))


@rule(Op.BROADCAST)
def choose_broadcast_extent(e: Prim, target: Target) -> Expr:
    a, b = e.args
    return select(a.eq(1), b, a)


@rule(Op.FLOORDIV, Op.FLOORMOD)
def floor_by_truncating(e: Prim, target: Target) -> Expr | None:
    """Rewrite floor division and its remainder in terms of the truncating ones."""
    a, b = e.args
    if e.dtype is index:
        return None
    if e.dtype.is_float and e.op is Op.FLOORDIV:
        return _floor_of_exact_quotient(a, b)
    remainder = apply(Op.TRUNCMOD, a, b)
    overshot = remainder.ne(0) & (remainder < 0).ne(b < 0)
    if e.op is Op.FLOORDIV:
        return apply(Op.TRUNCDIV, a, b) - overshot.cast(e.dtype)
    if e.dtype.is_float:
        remainder = select(remainder.eq(0), select(b < 0, _of(-0.0, e.dtype), 0.0), remainder)
    return select(overshot, remainder + b, remainder)


def _floor_of_exact_quotient(a: Expr, b: Expr) -> Expr:
    """Return Python's `a // b`. A quotient that has been rounded may have reached the next whole number."""
    remainder = apply(Op.TRUNCMOD, a, b)
    nearly_whole = (a - remainder) / b - (remainder.ne(0) & (remainder < 0).ne(b < 0)).cast(a.dtype)
    floor = apply(Op.FLOOR, nearly_whole)
    whole = select(nearly_whole - floor > 0.5, floor + 1, floor)
    exact = select(b.eq(0), a / b, select(nearly_whole.eq(0), a / b * 0, whole))
    if a.dtype is not float32:
        return exact
    # The remainder is a slow call. In float64, a small quotient of float32s never rounds to a whole number.
    quotient = a.cast(float64) / b.cast(float64)
    is_ordinary = (abs(quotient) < 2.0**21) & (abs(b) < math.inf)
    return select(is_ordinary, apply(Op.FLOOR, quotient).cast(float32), exact)


@rule(Op.TRUNCDIV)
def truncate_quotient(e: Prim, target: Target) -> Expr | None:
    return apply(Op.TRUNC, e.args[0] / e.args[1]) if e.dtype.is_float else None


@rule(Op.POW)
def power_by_squaring(e: Prim, target: Target) -> Expr | None:
    """Rewrite an integer power, or a float's square or cube, as multiplications."""
    base, exponent = e.args
    if e.dtype.is_float:
        small = isinstance(exponent, Const) and exponent.value in (2, 3)
        return math.prod([base] * (int(exponent) - 1), start=base) if small else None
    result, square = _of(1, e.dtype), base
    for bit in range(e.dtype.bits):
        result, square = select((exponent >> bit & 1).ne(0), result * square, result), square * square
    return select((exponent < 0) & abs(base).ne(1), 0, result)


def _of(value: float, dtype: DType) -> Expr:
    return scalar.const(value, dtype)


RULES = [
    widen_narrow_floats,
    convert_narrow_floats,
    pass_nan_on,
    choose_broadcast_extent,
    floor_by_truncating,
    truncate_quotient,
    power_by_squaring,
]
