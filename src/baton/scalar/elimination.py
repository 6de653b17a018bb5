"""Fourier-Motzkin elimination: does a system of linear inequalities have no integer solution?"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

# Elimination can square the system at each step. Past this size the answer is "not shown".
_MOST_ROWS = 400

_Row = frozenset[tuple[int, int]]
"""The number and the coefficient of each unknown."""


def infeasible(rows: Iterable[tuple[Mapping[K, int], int]]) -> bool:
    """True only if no integers satisfy every `Σ coefficient * unknown + offset >= 0`."""
    numbers: dict[K, int] = {}
    system = _System()
    for terms, offset in rows:
        if system.add({numbers.setdefault(unknown, len(numbers)): c for unknown, c in terms.items()}, offset):
            return True
    while system.offsets:
        lower, upper = system.take_out(system.cheapest())
        if len(system.offsets) + len(lower) * len(upper) > _MOST_ROWS:
            return False
        for low, low_offset, a in lower:
            for high, high_offset, b in upper:
                row = {x: b * c for x, c in low}
                for x, c in high:
                    row[x] = row.get(x, 0) + a * c
                if system.add(row, b * low_offset + a * high_offset):
                    return True
    return False


class _System:
    """Inequalities, indexed by their unknowns so that a step touches only the rows that it changes."""

    def __init__(self) -> None:
        self.offsets: dict[_Row, int] = {}
        self._sides: dict[int, tuple[dict[_Row, int], dict[_Row, int]]] = {}
        """The rows that bound each unknown from below and from above, with its coefficient's magnitude."""

    def add(self, terms: dict[int, int], offset: int) -> bool:
        """Add a row, keeping the stronger of two parallel ones. Return True if it is a contradiction."""
        common = math.gcd(*terms.values())
        if common == 0:
            return offset < 0
        # Rounding the offset down is what makes this a test over the integers, not the rationals.
        row, offset = frozenset([(x, c // common) for x, c in terms.items() if c]), offset // common
        if row in self.offsets:
            offset = min(offset, self.offsets[row])
        else:
            for unknown, coefficient in row:
                if unknown not in self._sides:
                    self._sides[unknown] = {}, {}
                self._sides[unknown][coefficient < 0][row] = abs(coefficient)
        self.offsets[row] = offset
        return False

    def take_out(self, unknown: int) -> list[list[tuple[_Row, int, int]]]:
        """Remove an unknown's lower and upper bounds, and return each with its offset and coefficient."""
        sides = [
            [(row, self.offsets.pop(row), c) for row, c in side.items()] for side in self._sides[unknown]
        ]
        for side in sides:
            for row, _, _ in side:
                for other, coefficient in row:
                    del self._sides[other][coefficient < 0][row]
        del self._sides[unknown]
        return sides

    def cheapest(self) -> int:
        """Choose the unknown to eliminate: one that loses nothing if possible, and adds the fewest rows."""
        costs = []
        for unknown, (lower, upper) in self._sides.items():
            if not (lower and upper):
                return unknown
            inexact = max(lower.values()) > 1 and max(upper.values()) > 1
            costs.append((inexact, len(lower) * len(upper) - len(lower) - len(upper), unknown))
        return min(costs)[-1]
