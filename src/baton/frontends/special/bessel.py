"""Bessel functions of orders 0 and 1: power series near 0, and fits to Hankel's integral beyond."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from baton.frontends.formulas import Formula, cos, exp, log, sin, sqrt, where
from baton.frontends.special.approximation import fitted, polynomial

# Where each series gives way. Those of J, Y and K cancel, so they cannot go as far as that of I.
_I_LIMIT, _J_LIMIT, _K_LIMIT = 20, 4, 2


def _hankel(n: int, inverse: complex) -> complex:
    """Return K_n(z) e^z √(2z / π) at z = 1 / `inverse`.

    It is the mean of (1 + u² / 2z)^(n - 1/2) under the weight u^2n exp(-u²), for which the trapezoidal rule
    converges geometrically. K at -x gives I, and K at -ix gives J and Y.
    """
    squares = ((np.arange(64) + 0.5) / 8) ** 2
    weights = squares**n * np.exp(-squares)
    return complex(np.sum(weights * (1 + squares * complex(inverse) / 2) ** (n - 0.5)) / np.sum(weights))


@functools.cache
def _amplitude(n: int, turn: complex, part: str, limit: float, terms: int) -> Callable[[Formula], Formula]:
    """Return the "real" or "imag" `part` of `_hankel` at `turn` / x, as a polynomial in 1 / x."""
    return fitted(lambda inverse: getattr(_hankel(n, turn * inverse), part), 0, 1 / limit, terms)


def _series(
    n: int, x: Formula, sign: int, terms: int, weight: Callable[[int], float] = lambda k: 1
) -> Formula:
    """Sum weight(k) sign^k (x / 2)^(2k + n) / (k! (k + n)!). Unweighted, it is I, or J if `sign` is -1."""
    coefficients = [weight(k) / (math.factorial(k) * math.factorial(k + n)) for k in range(terms)]
    total = polynomial(x * x * (sign / 4), coefficients)
    return total * x / 2 if n else total


def _logarithmic_series(n: int, x: Formula, sign: int, terms: int) -> Formula:
    """Return the part of K, or of Y, that is not its pole. The weights are (ψ(k + 1) + ψ(k + n + 1)) / 2."""

    def weight(k: int) -> float:
        return math.fsum(0.5 / j for m in (k, k + n) for j in range(1, m + 1)) - np.euler_gamma

    return (log(x) - math.log(2)) * _series(n, x, sign, terms) - _series(n, x, sign, terms, weight)


def _with_parity(n: int, x: Formula, y: Formula) -> Formula:
    return where(x < 0, -y, y) if n else y


def bessel_i(n: int, x: Formula, *, scaled: bool = False) -> Formula:
    """Return the modified Bessel function of the first kind, times exp(-|x|) if it is `scaled`."""
    size, near = abs(x), _series(n, x, 1, 36)
    far = _with_parity(n, x, _amplitude(n, -1, "real", _I_LIMIT, 12)(1 / size) / sqrt(size))
    far = far / math.sqrt(2 * math.pi)
    if scaled:
        return where(size < _I_LIMIT, near * exp(-size), far)
    return where(size < _I_LIMIT, near, far * exp(size))


def bessel_k(n: int, x: Formula, *, scaled: bool = False) -> Formula:
    """Return the modified Bessel function of the second kind, times exp(x) if it is `scaled`."""
    series = _logarithmic_series(n, x, 1, 13)
    near = where(x.eq(0), math.inf, 1 / x + series if n else -series)
    far = _amplitude(n, 1, "real", _K_LIMIT, 25)(1 / x) * sqrt(math.pi / 2 / x)
    return where(x < _K_LIMIT, near * exp(x), far) if scaled else where(x < _K_LIMIT, near, far * exp(-x))


def _waves(n: int, x: Formula) -> tuple[Formula, Formula]:
    """Return J and Y for a large `x`. Their phase is never subtracted from `x`, which would round it."""
    envelope = 1 / math.sqrt(math.pi) / sqrt(x)
    p, q = (_amplitude(n, 1j, part, _J_LIMIT, 24)(1 / x) * envelope for part in ("real", "imag"))
    c, s = cos(x) + sin(x), sin(x) - cos(x)
    c, s = (s, -c) if n else (c, s)
    return p * c - q * s, p * s + q * c


def bessel_j(n: int, x: Formula) -> Formula:
    """Return the Bessel function of the first kind."""
    return where(abs(x) < _J_LIMIT, _series(n, x, -1, 17), _with_parity(n, x, _waves(n, abs(x))[0]))


def bessel_y(n: int, x: Formula) -> Formula:
    """Return the Bessel function of the second kind."""
    series = _logarithmic_series(n, x, -1, 17)
    near = where(x.eq(0), -math.inf, (series - 1 / x if n else series) * (2 / math.pi))
    return where(x < _J_LIMIT, near, _waves(n, x)[1])


def spherical_bessel_j0(x: Formula) -> Formula:
    """Return sin(x) / x."""
    return where(x.eq(0), 1, where(abs(x).eq(math.inf), 0, sin(x) / x))
