"""Hand work to other threads, while Ctrl-C stays prompt."""

from __future__ import annotations

import collections
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from baton.base.out_of_memory import has_room_for

T = TypeVar("T")
_NAME = "baton-interruptible"
_THREAD_BYTES = 256 << 20
"""For a thread's stack and heap. With less, glibc may start it and then end the process for want of more."""


def interruptibly(work: Callable[[], T]) -> T:
    """Python handles signals only between its own instructions, so another thread does the work.

    After an interrupt that thread finishes unobserved, so `work` must change nothing.
    """
    if threading.current_thread() is not threading.main_thread() or not has_room_for(_THREAD_BYTES):
        return work()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name=_NAME)
    try:
        thread.start()
    except RuntimeError:  # The process is at its limit of threads or of memory.
        return work()
    outcome.exception()  # The wait. In Python 3.11 an interrupted `join` would mark the thread as ended.
    thread.join()
    return outcome.result()


def on_threads(work: Callable[[int], None], count: int, threads: int) -> None:
    """Call `work` with each number below `count`, on this thread and up to `threads - 1` others."""
    numbers, errors, helpers = iter(range(count)), list[BaseException](), []

    def run() -> None:
        try:
            for number in numbers:
                work(number)
        except BaseException as error:
            collections.deque(numbers, maxlen=0)  # The other threads find nothing left to do.
            errors.append(error)

    with contextlib.suppress(RuntimeError):  # The process is at its limit of threads.
        for _ in range(threads - 1 if has_room_for(threads * _THREAD_BYTES) else 0):
            (thread := threading.Thread(target=run, name=_NAME)).start()
            helpers.append(thread)
    run()
    for thread in helpers:
        thread.join()
    if errors:
        raise errors[0]


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Hold Ctrl-C back until the block has ended. Python delivers it only to the main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(handler := signal.getsignal(signal.SIGINT))):
        yield
        return
    frames = []
    signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])


def is_work_abandoned() -> bool:
    """If so, Python would wait for it before exiting."""
    return any(thread.name == _NAME for thread in threading.enumerate())
