"""float32 functions as straight-line arithmetic, so that they vectorise. libm does one lane at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from baton.base.dtype import float32, float64, int32, int64
from baton.scalar import Expr, Op, Operand, apply, bitcast, const, maximum, minimum, select

# Adding this rounds a float32 to an integer, which is then the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts. The first has few bits, so that its product with the exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)
# Minimax fits: erf(x) / x in x² below the bend, then the eighth root of 1 - erf(x) in x less the bend.
_ERF_BEND = 1.125
_ERF_NEAR = (1.1283791, -0.3761259, 0.11283177, -0.026837103, 0.0051574945, -0.00077484775, 7.021734e-05)
_ERF_FAR = (
    0.76026285,
    -0.27099806,
    -0.033206455,
    0.019745035,
    0.0019744227,
    -0.0015265818,
    0.00016625637,
    4.67834e-07,
)
_ROOT_HALF_BITS = 0x3F3504F3
# pi / 2 in two parts, as for ln 2. The cosine is what a float64 leaves out of it.
_HALF_PI_HIGH = round(math.pi / 2 * 2**31) / 2**31
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return apply(Op.FMA, a, b, c)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial by Horner's rule. The coefficients start with the constant term."""
    *lower, second, top = coefficients
    return functools.reduce(lambda total, c: _fma(total, x, c), reversed(lower), _fma(x, top, second))


def exp(x: Expr) -> Expr:
    """Compute e^x as 2^n * e^r, where |r| <= ln(2) / 2."""
    # Beyond these the result has become 0 or infinity. Clamping keeps NaN.
    x = minimum(maximum(x, -105.0), 89.0)
    shifted = _fma(x, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x))
    power = bitcast(shifted, int32) - 0x4B400000
    # 2^n itself may not be a float32 when the result is, so scale in two halves.
    first, second = (bitcast((half + 127) << 23, float32) for half in (power >> 1, power - (power >> 1)))
    return _polynomial(r, [1 / math.factorial(k) for k in range(8)]) * first * second


def tanh(x: Expr) -> Expr:
    """Compute tanh as 1 - 2 / (e^2x + 1), or near 0, where that cancels, by its Taylor series."""
    series = x * _polynomial(x * x, _TANH_SERIES)
    magnitude = 1 - 2 / (exp(2 * abs(x)) + 1)
    return select(abs(x) < 0.5, series, select(x < 0, -magnitude, magnitude))


def expm1(x: Expr) -> Expr:
    series = x * _polynomial(x, [1 / math.factorial(k) for k in range(1, 10)])
    return select(abs(x) < 0.5, series, exp(x) - 1)


def erf(x: Expr) -> Expr:
    """Compute erf by two minimax fits.

    GELU adds 1 to it, so towards -1 it is the distance from there that must be accurate.
    """
    root = _polynomial(minimum(abs(x), 4.0) - _ERF_BEND, _ERF_FAR)
    fourth_power = (root * root) * (root * root)
    far = _fma(-fourth_power, fourth_power, 1.0)
    return select(abs(x) < _ERF_BEND, x * _polynomial(x * x, _ERF_NEAR), select(x < 0, -far, far))


def _logarithm(x: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Return `combine(e, ln m)` for x = 2^e * m, with m near 1, where ln m = 2 atanh((m - 1) / (m + 1))."""
    is_subnormal = x < 2.0**-126
    bits = bitcast(select(is_subnormal, x * 2.0**24, x), int32)
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    f = bitcast(bits - (exponent << 23), float32) - 1
    s = f / (f + 2)
    # 2s is f - sf, and f is exact.
    small = _fma(s, _fma(s * s, _polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9]), -f), f)
    result = combine(select(is_subnormal, exponent - 24, exponent).cast(float32), small)
    return select((x > 0) & (x < math.inf), result, select(x.eq(0), -math.inf, select(x < 0, math.nan, x)))


def log(x: Expr) -> Expr:
    return _logarithm(x, lambda e, small: _fma(e, _LN2_HIGH, _fma(e, _LN2_LOW, small)))


def log2(x: Expr) -> Expr:
    return _logarithm(x, lambda e, small: _fma(small, 1 / math.log(2), e))


def log1p(x: Expr) -> Expr:
    """Compute log(1 + x). The last term puts back what rounding the sum took away."""
    u = x + 1
    return select(u.eq(1), x, log(u) + select((u > 0) & (u < 2.0**24), (x - (u - 1)) / u, 0.0))


def _wave(x: Expr, quarters: int, op: Op) -> Expr:
    """Compute sin(x + quarters * pi / 2). Vectors with an x too large to reduce in float64 call libm."""
    wide = x.cast(float64)
    shifted = _fma(wide, const(2 / math.pi, float64), const(1.5 * 2**52, float64))
    n = shifted - 1.5 * 2**52
    r = _fma(n, const(-_HALF_PI_LOW, float64), _fma(n, const(-_HALF_PI_HIGH, float64), wide)).cast(float32)
    quadrant = bitcast(shifted, int64).cast(int32) + quarters
    sine, cosine = (
        _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in range(1, 6)]) for odd in (1, 0)
    )
    magnitude = select((quadrant & 1).eq(0), _fma(r * r * sine, r, r), _fma(r * r, cosine, 1.0))
    near = select((quadrant & 2).eq(0), magnitude, -magnitude)
    return select(
        abs(x) < 2.0**20, near if quarters else select(x.eq(0), x, near), apply(op, wide).cast(float32)
    )


FLOAT32: dict[Op, Callable[..., Expr]] = {
    Op.EXP: exp,
    Op.EXPM1: expm1,
    Op.TANH: tanh,
    Op.ERF: erf,
    Op.LOG: log,
    Op.LOG2: log2,
    Op.LOG1P: log1p,
    Op.SIN: lambda x: _wave(x, 0, Op.SIN),
    Op.COS: lambda x: _wave(x, 1, Op.COS),
}
