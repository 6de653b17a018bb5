"""Keep Python's cycle collector from walking a large program over and over while it is being built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1


@contextmanager
def deferring_full_collections() -> Iterator[None]:
    """Also a decorator. IR has no cycles, so those passes find nothing. Young garbage is still collected."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:  # An outer block, or another thread's, will put it back.
        yield
        return
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
