"""Keep Python's cycle collector from walking a large program over and over while it is being built."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1
_YOUNG = 50_000
"""New objects between collections. Most nodes are gone by then, and so are never walked."""

_usual = gc.get_threshold()
"""The user's thresholds, as they were when collections were last deferred."""


@contextmanager
def deferring_full_collections() -> Iterator[None]:
    """Also a decorator. IR has no cycles, so those passes find nothing. Young garbage is still collected."""
    global _usual
    if (thresholds := gc.get_threshold())[2] == _NEVER:  # An outer block, or another thread's, will end it.
        yield
        return
    _usual = thresholds
    try:
        gc.set_threshold(*_raised(thresholds))
        yield
    finally:
        _restore()


def _raised(thresholds: tuple[int, int, int]) -> tuple[int, int, int]:
    young, middle, _ = thresholds
    return young and max(young, _YOUNG), middle, _NEVER


def _restore() -> None:
    """Put back the user's thresholds, except any that the user has set in the meantime."""
    values = zip(gc.get_threshold(), _raised(_usual), _usual, strict=True)
    gc.set_threshold(*[usual if now == raised else now for now, raised, usual in values])


def _restore_in_child() -> None:
    """The thread that would have ended the deferral may not exist in the child of a fork."""
    if gc.get_threshold()[2] == _NEVER:
        _restore()


os.register_at_fork(after_in_child=_restore_in_child)
