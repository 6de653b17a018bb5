"""The memory that a call needs to itself, and how long it is kept for later calls.

An arena grows at once to what a call needs. It shrinks only when a whole period of calls has needed less
than half of it, so sizes that alternate cost no allocation, and at worst there is one in each period.
The C library follows the same rule.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.runtime.memory import address, aligned_bytes, return_to_system

CALLS_PER_PERIOD = 256
"""Calls of a model, however many segments each of them runs."""


def countdown() -> Iterator[int]:
    """Return a counter of calls. Taking a number is atomic, and the call that gets 0 ends the period."""
    return itertools.cycle(range(CALLS_PER_PERIOD - 1, -1, -1))


class Workspace:
    """A call block and an arena, ready for the shapes last seen."""

    __slots__ = ("arena", "block", "input_types", "most_needed", "needed", "output_shapes", "period")

    def __init__(self, block: Any, period: int) -> None:
        self.block = block
        self.arena: Array = np.empty(0, np.uint8)
        self.input_types: list[tuple[Any, ...]] | None = None
        self.output_shapes: list[tuple[int, ...]] = []
        self.period = period
        """The one in which it was last used."""
        self.needed = self.most_needed = 0
        """Bytes of the arena: for the shapes last seen, and for the largest call of that period."""

    def start_period(self, period: int) -> None:
        """Begin a period, freeing the arena if no call of the last one needed half of it."""
        if 2 * self.most_needed < len(self.arena):
            self.free_arena()
        self.period, self.most_needed = period, self.needed

    def fit(self, needed: int, allocate: Callable[[int], Array]) -> int:
        """Grow the arena to `needed` bytes if it has fewer, and return its address."""
        self.needed = needed + 1  # Even an empty arena needs an address.
        self.most_needed = max(self.most_needed, self.needed)
        if len(self.arena) < self.needed:
            self.arena = np.empty(0, np.uint8)  # Let go of the old before asking for the new.
            self.arena = allocate(self.needed)
        return address(self.arena)

    def free_arena(self) -> None:
        return_to_system(self.arena)
        self.arena, self.input_types = np.empty(0, np.uint8), None


class SharedArenas:
    """Arenas that models take turns with, as the graphs of one PyTorch program do."""

    def __init__(self) -> None:
        self._idle: list[Workspace] = []
        self._countdown = countdown()

    @contextlib.contextmanager
    def borrowed(self, needed: int) -> Iterator[int]:
        """Give the address of `needed` bytes, which no other call uses within the block."""
        try:
            holder = self._idle.pop()
        except IndexError:
            holder = Workspace(None, 0)
        if not next(self._countdown):
            self._idle.clear()  # Those were for calls that overlapped.
            holder.start_period(holder.period + 1)
        yield holder.fit(needed, aligned_bytes)
        self._idle.append(holder)


_shared = weakref.WeakValueDictionary[None, SharedArenas]()


def shared_arenas() -> SharedArenas:
    """Return the process's own, which are freed with the last model that holds them."""
    return _shared.setdefault(None, SharedArenas())
