"""Winograd's minimal filters: evaluate at a few points, multiply there, and interpolate.

The points are 0, infinity, and pairs of opposites, whose rows share their even and odd parts.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from baton import scalar
from baton.base.dtype import Array
from baton.scalar import Expr, Op

# Beside 1 and 2, these give a third of the rounding error.
_OPPOSITES = {4: (1.0,), 6: (0.625, 1.5)}


@dataclass(frozen=True)
class Filter:
    """Winograd's transforms for `side` outputs of a correlation, from `count` inputs and as many products."""

    side: int
    count: int

    @property
    def _points(self) -> list[float]:
        return [0.0, *(sign * p for p in _OPPOSITES[self.count] for sign in (1, -1))]

    def of_weights(self) -> Array:
        """Return the matrix that takes a filter's taps to the points."""
        taps, points = self.count - self.side + 1, self._points
        rows = [p ** np.arange(taps) / np.prod([p - q for q in points if q != p]) for p in points]
        return np.array([*rows, np.eye(taps)[-1]])

    def of_inputs(self, values: Sequence[Expr]) -> list[Expr]:
        """Apply the input transform to `count` values."""

        def part(without: float | None, parity: int) -> Expr:
            coefficients = polyfromroots([p for p in self._points if p != without]).round(12)
            return _weighted(list(zip(coefficients[parity::2], values[parity::2], strict=False)))

        pairs = [(part(p, 0), part(p, 1)) for p in _OPPOSITES[self.count]]
        return [part(0.0, 0), *(x for even, odd in pairs for x in (even + odd, even - odd)), part(None, 1)]

    def of_products(self, values: Sequence[Expr]) -> list[Expr]:
        """Apply the output transform to `count` products, giving `side` outputs."""
        pairs = list(zip(_OPPOSITES[self.count], values[1:-1:2], values[2:-1:2], strict=True))
        return [
            _weighted(
                [(p**i, a - b if i % 2 else a + b) for p, a, b in pairs]
                + [(float(i == 0), values[0]), (float(i == self.side - 1), values[-1])]
            )
            for i in range(self.side)
        ]


def _weighted(terms: Sequence[tuple[float, Expr]]) -> Expr:
    (weight, first), *rest = sorted(((float(w), x) for w, x in terms if w), key=lambda term: term[0] != 1)

    def add(total: Expr, term: tuple[float, Expr]) -> Expr:
        w, x = term
        return total + x if w == 1 else total - x if w == -1 else scalar.apply(Op.FMA, x, w, total)

    return functools.reduce(add, rest, first if weight == 1 else first * weight)
