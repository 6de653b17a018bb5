"""Let a process fork while its other threads are inside Baton.

A child has only the thread that forked, so a lock that any other thread held would stay locked for ever.
Baton's own locks guard work that can simply be done again, and the child gets fresh ones. An import or a
call into LLVM cannot be abandoned halfway, so the fork waits for those to end.
"""

from __future__ import annotations

import _imp

# These two take a lock before a fork, which an import that we wait for may need. Hooks run in the reverse
# order of their registration, so importing the modules first makes our hook run before theirs.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")

_LONGEST_WAIT_FOR_IMPORTS = 60
"""Seconds. An import that takes longer may itself be waiting for the thread that forks."""


class Lock:
    """A lock that is free in the child of a fork. What it guards must be valid at every moment."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _renewed.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class cached_property(Generic[T]):
    """Like that of `functools`, which before Python 3.12 holds a lock for the whole class as it computes.

    Threads that arrive together may each compute the value, but all of them get the same one.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def hold_across_forks(lock: AbstractContextManager[Any]) -> None:
    """Make every fork wait for `lock`, so that no child inherits what it guards in the middle of a change."""
    _awaited.append(lock)


_renewed = weakref.WeakSet[Lock]()
_awaited: list[AbstractContextManager[Any]] = []
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = held = ExitStack()
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_IMPORTS
    # No thread can start an import while this one holds the interpreter's import lock.
    _imp.acquire_lock()
    while _is_another_thread_importing() and time.monotonic() < deadline:
        _imp.release_lock()
        time.sleep(0.01)
        _imp.acquire_lock()
    held.callback(_imp.release_lock)
    for lock in _awaited:
        held.enter_context(lock)


def _after_fork() -> None:
    # There is nothing to release if this module was imported while the fork was under way.
    getattr(_forking, "held", ExitStack()).close()


def _after_fork_in_child() -> None:
    _after_fork()
    for lock in _renewed:
        lock._lock = threading.Lock()


def _is_another_thread_importing() -> bool:
    own = threading.get_ident()
    return any(_imports_for_baton(frame) for thread, frame in sys._current_frames().items() if thread != own)


def _imports_for_baton(frame: FrameType | None) -> bool:
    """Whether a thread is running one of Baton's modules, or an import that Baton's code has led to.

    The stack tells, where marking Baton's own imports would miss those that NumPy or PyTorch put off.
    """
    is_importing = False
    while frame:
        module = str(frame.f_globals.get("__name__"))
        is_importing |= module == "importlib._bootstrap"
        if module.partition(".")[0] == "baton" and (is_importing or frame.f_code.co_name == "<module>"):
            return True
        frame = frame.f_back
    return False


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
