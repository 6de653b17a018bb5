"""The regularised incomplete gamma functions, P(a, x) and Q(a, x) = 1 - P(a, x)."""

from __future__ import annotations

import math

import numpy as np

from baton import graph, ops
from baton.frontends.formulas import Formula, exp, expm1, lifted, log, log1p, minimum, sqrt, where
from baton.frontends.special.approximation import polynomial
from baton.frontends.special.gamma import LARGE, lgamma_near_two, positive_lgamma, stirling_remainder

_DECAY = 38
"""An integrand is negligible once it has fallen by this power of e."""

_POINTS, _TERMS = 48, 19


def incomplete_gamma(a: Formula, x: Formula, *, upper: bool) -> Formula:
    """Return Q(a, x) if `upper`, and otherwise P(a, x). The work does not grow with `a`."""
    log_lower, tail = _log_lower_by_series(a, x), _weight(a, x) * _tail_integral(a, x)
    near_zero = -expm1(log_lower) if upper else exp(log_lower)
    y = where(x < 1, near_zero, where(x >= a if upper else x < a, tail, 1 - tail))
    is_none, is_all = x.eq(0) | a.eq(math.inf), (a.eq(0) & x.eq(x)) | x.eq(math.inf)
    y = where(is_none, float(upper), where(is_all, float(not upper), y))
    return where((a < 0) | (x < 0) | (is_none & is_all), math.nan, y)


def _log_lower_by_series(a: Formula, x: Formula) -> Formula:
    """For x < 1, integrate the series of t^(a - 1) e^-t term by term."""
    total = Formula.of(0)
    for k in range(_TERMS, 0, -1):
        total = (total + 1 / (a + k)) * x * (-1 / k)
    log_factorial = where(a < 0.5, lgamma_near_two(a) - log1p(a), positive_lgamma(a + 1))
    return a * log(x) - log_factorial + log1p(a * total)


def _weight(a: Formula, x: Formula) -> Formula:
    """Return x^a e^-x / Γ(a). For a large `a`, Stirling's formula cancels the large terms exactly."""
    log_ratio = where(x < a / 2, log(x / a), log1p((x - a) / a))
    large = log(a) / 2 - a * _beyond_tangent(log_ratio) - stirling_remainder(a)
    return exp(where(a < LARGE, a * log(x) - x - positive_lgamma(a), large))


def _tail_integral(a: Formula, x: Formula) -> Formula:
    """Integrate exp(a u - x (e^u - 1)) from 0 towards the side on which it falls, by Gauss-Legendre.

    With t = x e^u, that is the smaller of the two tails, over `_weight`.
    """
    gap = abs(x - a)
    # The exponent is below -gap |u| - x u² / 2 for u > 0, and below -gap |u| - x u² / (2 + |u|) for u < 0.
    above = _root(x / 2, gap, _DECAY)
    above = minimum(above, log1p((_DECAY + a * above) / x))
    reach = where(x < a, -_root(a, 2 * gap - _DECAY, 2 * _DECAY), above)
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    a, x, length = (lifted(ops.unsqueeze)(y, axes=(-1,)) for y in (a, x, reach))
    u = length * Formula(graph.constant((points + 1) / 2))
    terms = exp((a - x) * u - x * _beyond_tangent(u)) * Formula(graph.constant(weights / 2))
    return abs(reach) * lifted(ops.reduce_sum)(terms, axes=(-1,))


def _beyond_tangent(u: Formula) -> Formula:
    """Return e^u - 1 - u, with no cancellation near 0."""
    series = u * u * polynomial(u, [1 / math.factorial(k) for k in range(2, 9)])
    return where(abs(u) < 0.02, series, expm1(u) - u)


def _root(a: Formula, b: Formula, c: float) -> Formula:
    """Return the positive solution of a u² + b u = c."""
    return 2 * c / (b + sqrt(b * b + 4 * c * a))
