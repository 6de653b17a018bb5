"""The tails of the error function and of the normal distribution, and their inverses."""

from __future__ import annotations

import math

from baton.frontends.formulas import Formula, exp, log, log1p, sqrt, where
from baton.frontends.special.approximation import fitted

_ROOT_PI = math.sqrt(math.pi)
_CENTRE = 6.0
"""The inverse has one fit for w = -log(1 - erf² y) below this, and one above."""


def _exact_erfcx(x: float) -> float:
    """Beyond 2, this is Laplace's continued fraction."""
    if x < 2:
        return math.exp(x * x) * math.erfc(x)
    denominator = x
    for k in range(200, 0, -1):
        denominator = x + k / 2 / denominator
    return 1 / (_ROOT_PI * denominator)


# With t = 1 / (x + 4), all of x >= 0 is one short interval, on which erfcx(x) (x + 1/2) is nearly constant.
_flattened_erfcx = fitted(lambda t: _exact_erfcx(1 / t - 4) * (1 / t - 3.5), 0, 1 / 4, 25)


def _positive_erfcx(x: Formula) -> Formula:
    return _flattened_erfcx(1 / (x + 4)) / (x + 0.5)


def erfcx(x: Formula) -> Formula:
    """Return exp(x²) erfc(x)."""
    y = _positive_erfcx(abs(x))
    return where(x < 0, 2 * exp(x * x) - y, y)


def erfc(x: Formula) -> Formula:
    """Return 1 - erf(x), with all its digits where it is small."""
    y = _positive_erfcx(abs(x)) * exp(-x * x)
    return where(x.eq(0), 1, where(x < 0, 2 - y, y))


def log_ndtr(x: Formula) -> Formula:
    """Return the logarithm of the normal distribution function."""
    scaled_tail, exponent = _positive_erfcx(abs(x) * math.sqrt(0.5)) / 2, x * -0.5 * x
    return where(x < 0, log(scaled_tail) + exponent, log1p(-scaled_tail * exp(exponent)))


def _exact_inverse(w: float) -> float:
    """Return the y > 0 at which -log(1 - erf² y) is `w`, by Newton's method on erf, or on log erfc."""
    x, y = math.sqrt(-math.expm1(-w)), math.sqrt(w * math.pi) / 2
    for _ in range(12):
        if w < 1:
            y -= (math.erf(y) - x) * math.exp(y * y) * _ROOT_PI / 2
        else:
            scaled = _exact_erfcx(y)
            y += (math.log(scaled) + (w - y * y) + math.log1p(x)) * scaled * _ROOT_PI / 2
    return y


_central = fitted(lambda w: _exact_inverse(w) / math.sqrt(-math.expm1(-w)), 0, _CENTRE, 26)
# The least positive float64 is exp(-744.4).
_outer = fitted(lambda v: _exact_inverse(math.exp(v)) / math.exp(v / 2), math.log(_CENTRE), math.log(745), 38)


def _inverse(x: Formula, complement: Formula) -> Formula:
    """Return the inverse error function of `x`, given 1 - x² as its `complement`."""
    w = -log(complement)
    magnitude = where(complement.eq(0), math.inf, sqrt(w) * _outer(log(w)))
    return where(w < _CENTRE, x * _central(w), where(x < 0, -magnitude, magnitude))


def erfinv(x: Formula) -> Formula:
    """Return the inverse of the error function."""
    return _inverse(x, (1 - x) * (1 + x))


def ndtri(p: Formula) -> Formula:
    """Return the inverse of the normal distribution function."""
    return _inverse(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)
