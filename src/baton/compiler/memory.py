"""Plan one arena for a segment: a value takes over the slot of one that nothing will read again."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from baton import scalar
from baton.backends.typical import estimate
from baton.runtime.abi import ALIGNMENT
from baton.scalar import Expr, Extent

_CANDIDATES = 32
"""How many of the last slots to fall free are considered, so that planning takes linear time."""


@dataclass(eq=False)
class Slot:
    """A part of the arena, which values whose lifetimes do not overlap use in turn."""

    sizes: dict[Extent, None] = field(default_factory=dict)
    """The size in bytes of each value that lives here."""
    estimate: int = 0
    """The largest of the sizes when each symbol has a typical value."""

    @property
    def size(self) -> Extent:
        known = max((size for size in self.sizes if isinstance(size, int)), default=0)
        largest = functools.reduce(
            scalar.maximum, [s for s in self.sizes if not isinstance(s, int)], scalar.as_expr(known)
        )
        return scalar.ceildiv(largest, ALIGNMENT) * ALIGNMENT


def plan_memory(
    steps: Sequence[tuple[Sequence[Hashable], Sequence[Hashable]]], sizes: Mapping[Hashable, Extent]
) -> dict[Hashable, Slot]:
    """Assign a slot to each value in `sizes`. Each of `steps` lists the values that it reads and writes."""
    last_use = {value: number for number, (reads, writes) in enumerate(steps) for value in (*reads, *writes)}
    slots: dict[Hashable, Slot] = {}
    free: list[Slot] = []
    evaluated: dict[Expr, int] = {}
    for number, (reads, writes) in enumerate(steps):
        for value in [x for x in writes if x in sizes and x not in slots]:  # An update has its operand's.
            # A slot is as large as its largest value whatever this says, so a guess does in place of a proof.
            typical = estimate(sizes[value], evaluated)
            slot = slots[value] = _take(free, typical)
            slot.sizes[sizes[value]] = None
            slot.estimate = max(slot.estimate, typical)
        free += [
            slots[value]
            for value in dict.fromkeys((*reads, *writes))
            if value in slots and last_use[value] == number
        ]
    return slots


def _take(free: list[Slot], wanted: int) -> Slot:
    """Take the free slot that has to grow least, and of those the last freed, which the cache still holds."""

    def growth(position: int) -> int:
        return max(wanted - free[position].estimate, 0)

    recent = range(len(free) - 1, max(len(free) - _CANDIDATES, 0) - 1, -1)
    return free.pop(min(recent, key=growth)) if free else Slot()
