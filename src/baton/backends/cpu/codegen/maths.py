"""float32 functions as straight-line arithmetic, so that they vectorise. libm does one lane at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from baton.base.dtype import float32, int32
from baton.scalar import Expr, Op, Operand, apply, bitcast, maximum, minimum, select

# Adding this rounds a float32 to an integer, which is then the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts. The first has few bits, so that its product with the exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return apply(Op.FMA, a, b, c)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Coefficients from the constant term up."""
    *lower, second, top = coefficients
    return functools.reduce(lambda total, c: _fma(total, x, c), reversed(lower), _fma(x, top, second))


def exp(x: Expr) -> Expr:
    """e^x = 2^n * e^r, where |r| <= ln(2) / 2."""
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
    """1 - 2 / (e^2x + 1), but near 0, where that cancels, the Taylor series."""
    series = x * _polynomial(x * x, _TANH_SERIES)
    magnitude = 1 - 2 / (exp(2 * abs(x)) + 1)
    return select(abs(x) < 0.5, series, select(x < 0, -magnitude, magnitude))


FLOAT32: dict[Op, Callable[..., Expr]] = {Op.EXP: exp, Op.TANH: tanh}
