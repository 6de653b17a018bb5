"""Fourier-Motzkin elimination: does a system of linear inequalities have no integer solution?"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

# Elimination can square the system at each step. Past this size the answer is "not shown".
_MOST_ROWS = 400

_System = dict[frozenset[tuple[int, int]], int]


def infeasible(rows: Iterable[tuple[Mapping[K, int], int]]) -> bool:
    """True only if no integers satisfy every `Σ coefficient * unknown + offset >= 0`."""
    numbers: dict[K, int] = {}
    system: _System = {}
    for terms, offset in rows:
        if _add(
            system, {numbers.setdefault(unknown, len(numbers)): c for unknown, c in terms.items()}, offset
        ):
            return True
    while system:
        unknown = _cheapest(system)
        lower: list[tuple[dict[int, int], int, int]] = []
        upper: list[tuple[dict[int, int], int, int]] = []
        rest: _System = {}
        for key, offset in system.items():
            row = dict(key)
            coefficient = row.get(unknown, 0)
            if coefficient == 0:
                rest[key] = offset
            else:
                (lower if coefficient > 0 else upper).append((row, offset, abs(coefficient)))
        if len(rest) + len(lower) * len(upper) > _MOST_ROWS:
            return False
        for low, low_offset, a in lower:
            for high, high_offset, b in upper:
                row = {x: b * low.get(x, 0) + a * high.get(x, 0) for x in low.keys() | high.keys()}
                if _add(rest, row, b * low_offset + a * high_offset):
                    return True
        system = rest
    return False


def _add(system: _System, row: dict[int, int], offset: int) -> bool:
    """Add a row, keeping the stronger of two parallel ones. True if it is a contradiction."""
    common = math.gcd(*row.values())
    if common == 0:
        return offset < 0
    # Rounding the offset down is what makes this a test over the integers, not the rationals.
    key, offset = frozenset([(x, c // common) for x, c in row.items() if c]), offset // common
    system[key] = min(offset, system.get(key, offset))
    return False


def _cheapest(system: _System) -> int:
    """The next unknown to eliminate: one that loses nothing if there is one, and adds the fewest rows."""
    sides: dict[int, tuple[list[int], list[int]]] = {}
    for key in system:
        for unknown, coefficient in key:
            sides.setdefault(unknown, ([], []))[coefficient < 0].append(abs(coefficient))

    def cost(unknown: int) -> tuple[bool, int, int]:
        lower, upper = sides[unknown]
        inexact = max(lower, default=1) > 1 and max(upper, default=1) > 1
        return inexact, len(lower) * len(upper) - len(lower) - len(upper), unknown

    return min(sides, key=cost)
