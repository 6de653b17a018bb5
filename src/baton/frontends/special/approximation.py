"""Polynomials, and the fitting of one to a smooth function."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from baton.frontends.formulas import Formula


def polynomial(x: Formula, coefficients: Sequence[float]) -> Formula:
    """Evaluate by Horner's rule. The constant term is the first."""
    *lower, total = coefficients
    y = Formula.of(total)
    for coefficient in reversed(lower):
        y = y * x + coefficient
    return y


def fitted(
    function: Callable[[float], float], low: float, high: float, terms: int
) -> Callable[[Formula], Formula]:
    """Return the polynomial that equals `function` at `terms` Chebyshev points between `low` and `high`."""
    middle, radius = (low + high) / 2, (high - low) / 2

    def cosine(k: int, j: int) -> float:
        return math.cos(math.pi * (k * (2 * j + 1) % (4 * terms)) / (2 * terms))

    @functools.cache
    def coefficients() -> list[float]:
        values = [function(middle + radius * cosine(1, j)) for j in range(terms)]
        # Without their mean, the values are smaller, and so are the errors in the sums.
        mean = math.fsum(values) / terms
        series = [
            2 / terms * math.fsum((y - mean) * cosine(k, j) for j, y in enumerate(values))
            for k in range(1, terms)
        ]
        return [*map(float, np.polynomial.chebyshev.cheb2poly([mean, *series]))]

    return lambda x: polynomial((x - middle) * (1 / radius), coefficients())
