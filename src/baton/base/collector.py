"""Keep Python's cycle collector from walking a large program over and over while it is being built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1
_YOUNG = 10_000
"""New objects between collections. Most nodes are gone by then, and so are never walked."""


@contextmanager
def deferring_full_collections() -> Iterator[None]:
    """Also a decorator. IR has no cycles, so those passes find nothing. Young garbage is still collected."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:  # An outer block, or another thread's, will put it back.
        yield
        return
    gc.set_threshold(young and max(young, _YOUNG), middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
