"""Run compiled code where a stray access shows and harms nothing: between guard pages, in another process."""

from __future__ import annotations

import ctypes
import math
import mmap
import resource
import signal
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from baton.base.children import Child, ChildDied
from baton.base.dtype import Array
from baton.base.errors import BatonError
from baton.runtime.abi import ALIGNMENT
from baton.runtime.memory import address
from baton.runtime.model import Model, NativeModel
from baton.runtime.pool import shared_pool

T = TypeVar("T")

_POISON = 0xFF
"""A NaN in every float type, so that an element that is read but never written shows."""

_NO_ACCESS = 0


class Crash(BatonError):
    """The code was killed, hung, or wrote outside its buffers."""


def run_guarded(model: Model, inputs: Sequence[Any], seconds: float) -> list[Any]:
    # A GPU's context does not survive a fork.
    if not isinstance(model, NativeModel) or not model.device.is_host:
        return model.run_in_order(inputs)
    shared_pool()  # Compiled once, rather than in every child.

    def run() -> list[Any]:
        memory = GuardedMemory()
        for segment in model.machine.segments:
            segment.new_output, segment.new_arena = memory.array, memory.arena
        outputs = model.run_in_order(
            [memory.read_only(x) if isinstance(x, np.ndarray) else x for x in inputs]
        )
        if not memory.has_clean_margins():
            raise Crash("the compiled code wrote outside a buffer")
        return outputs

    return in_child(run, seconds)


class GuardedMemory:
    """Each buffer ends where a page begins that cannot be touched. Another such page comes before it."""

    def __init__(self) -> None:
        self._margins: list[Array] = []

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self._bytes(math.prod(shape) * dtype.itemsize, 1).view(dtype).reshape(shape)

    def arena(self, count: int) -> Array:
        return self._bytes(count, ALIGNMENT)

    def read_only(self, x: Array) -> Array:
        copy = self.array(x.shape, x.dtype)
        copy[...] = x
        if copy.size:
            margin = address(copy) % mmap.PAGESIZE
            _protect(address(copy) - margin, margin + copy.nbytes, mmap.PROT_READ)
        return copy

    def has_clean_margins(self) -> bool:
        return all((margin == _POISON).all() for margin in self._margins)

    def _bytes(self, count: int, alignment: int) -> Array:
        page = mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, count + -count % page + 2 * page), np.uint8)
        inside = whole[page:-page]
        inside.fill(_POISON)
        for guard in (whole[:page], whole[-page:]):
            _protect(address(guard), page, _NO_ACCESS)
        start = (len(inside) - count) // alignment * alignment
        self._margins += [inside[:start], inside[start + count :]]
        return inside[start : start + count]


def _protect(start: int, length: int, access: int) -> None:
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(length), access):
        raise MemoryError("the system refuses another guard page")


def in_child(job: Callable[[], T], seconds: float) -> T:
    """Run `job` in a fork, which has the user's own functions, as a fresh process would not."""

    def limited() -> tuple[T] | Exception:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(math.ceil(seconds))
        return _outcome(job)

    try:
        with Child(limited) as child:
            outcome = child.result()
    except ChildDied as death:
        cause = death.signal_number
        how = f"hung for {seconds:.0f} s" if cause == signal.SIGALRM else "crashed"
        raise Crash(f"the compiled code {how}" + (f" ({signal.strsignal(cause)})" if cause else "")) from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


def _outcome(job: Callable[[], T]) -> tuple[T] | Exception:
    try:
        return (job(),)
    except BatonError as error:
        return error
    except Exception as error:  # It may not survive pickling.
        return Crash(f"running it raised {type(error).__name__}: {error}")
