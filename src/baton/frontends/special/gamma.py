"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from baton.frontends.formulas import Formula, floor, log, minimum, rint, sin, tan, where
from baton.frontends.special.approximation import polynomial

LARGE = 10
"""From here on, the asymptotic series reach float64's precision within `_ORDERS`."""

_ORDERS = range(2, 18, 2)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return Fraction(n == 0) - sum(math.comb(n, k) * _bernoulli(k) / (n - k + 1) for k in range(n))


def _hurwitz(s: Any, q: Any) -> Any:
    """Sum (q + k)^-s over k >= 0, for q > 0: the first terms directly, and the rest by Euler-Maclaurin.

    Each argument may be a formula or a Python number.
    """
    a = q + LARGE
    inverse_square, corrections = 1 / (a * a), 0.0
    for n in reversed(_ORDERS):
        corrections = corrections * ((s + (n - 1)) * (s + n)) + float(_bernoulli(n) / math.factorial(n))
        corrections = corrections * inverse_square
    rest = a ** (1 - s) * (1 / (s - 1) + 0.5 / a + s * corrections)
    return sum(((q + k) ** -s for k in reversed(range(LARGE))), rest)


def lgamma_near_two(z: Formula) -> Formula:
    """Return log Γ(2 + z) for |z| <= 1/2, by its Taylor series."""
    higher = [(-1) ** k * _hurwitz(k, 2.0) / k for k in range(2, 27)]
    return z * polynomial(z, [1 - np.euler_gamma, *higher])


def stirling_remainder(x: Formula) -> Formula:
    """Return log Γ(x) - (x - 1/2) log x + x, for x >= `LARGE`."""
    series = [float(_bernoulli(n) / (n * (n - 1))) for n in _ORDERS]
    return polynomial(1 / (x * x), series) / x + math.log(2 * math.pi) / 2


def positive_lgamma(x: Formula) -> Formula:
    """Return log Γ(x) for x >= 0. Γ(x + 1) = x Γ(x) brings a small argument to within 1/2 of 2."""
    whole = rint(x)
    z = x - whole
    factors = where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for k in range(2, LARGE):
        factors = factors * where(whole > k, z + k, 1)
    logarithm = log(where(x < LARGE, factors, x))
    small = lgamma_near_two(z) + where(whole < 2, -logarithm, logarithm)
    return where(x < LARGE, small, (x - 0.5) * (logarithm - 1) - 0.5 + stirling_remainder(x))


def lgamma(x: Formula) -> Formula:
    """Return log |Γ(x)|. Below 0, it follows from Γ(x) Γ(1 - x) = π / sin πx."""
    y = positive_lgamma(where(x < 0, 1 - x, x))
    reflected = -log(abs(sin(math.pi * (x - rint(x)))) / math.pi) - y
    return where(_is_pole(x) | x.eq(math.inf), math.inf, where(x < 0, reflected, y))


def _is_pole(x: Formula) -> Formula:
    return (x <= 0) & x.eq(floor(x))


def digamma(x: Formula) -> Formula:
    """Return ψ(x), from ψ(x + 1) = ψ(x) + 1 / x and ψ(1 - x) = ψ(x) + π cot πx. It is NaN at -1, -2, ..."""
    positive = where(x < 0, 1 - x, x)
    a = positive + LARGE
    y = log(a) - 0.5 / a - polynomial(1 / (a * a), [0, *(float(_bernoulli(n) / n) for n in _ORDERS)])
    for k in reversed(range(LARGE)):
        y = y - 1 / (positive + k if k else positive)  # Adding 0 would lose the sign of -0.
    return where(x < 0, where(_is_pole(x), math.nan, y - math.pi / tan(math.pi * (x - rint(x)))), y)


def _whole_hurwitz(s: Formula | int, q: Formula, sign: Formula | int) -> Formula:
    """Extend `_hurwitz` to q <= 0, for a whole `s` with (-1)^s = `sign`.

    The terms in which q + k is negative are a stretch of another such series.
    """
    start = where(q < 0, q - floor(q), q)
    negative = sign * (_hurwitz(s, floor(q) + 1 - q) - _hurwitz(s, 1 - q))
    return where(_is_pole(q), math.inf, _hurwitz(s, start) + where(q < 0, negative, 0))


def zeta(s: Formula, q: Formula) -> Formula:
    """Return the sum of (q + k)^-s over k >= 0. As in PyTorch, infinitely small terms give NaN."""
    vanishes = q.eq(math.inf) | (s.eq(math.inf) & (q > 1))
    s = minimum(s, 1e18)  # A greater one changes no power, but its corrections would overflow.
    y = _whole_hurwitz(s, q, where(floor(s / 2).eq(s / 2), 1, -1))
    is_complex = (q < 0) & q.ne(floor(q)) & s.ne(floor(s))
    return where(s.eq(1), math.inf, where((s < 1) | is_complex | vanishes, math.nan, y))


def polygamma(n: int, x: Formula) -> Formula:
    """Return the derivative of order `n` of `digamma`. Beyond the first, it is NaN at infinity."""
    if n == 0:
        return digamma(x)
    sign = 1 if n % 2 else -1
    y = _whole_hurwitz(n + 1, x, sign) * (sign * math.prod(map(float, range(1, n + 1))))
    return y if n == 1 else where(x.eq(math.inf), math.nan, y)
