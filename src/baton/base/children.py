"""Do work in forks of this process, which already have its modules, its graphs and the user's functions.

`isolation` has the other kind of child: a fresh process, for work that needs a GPU or outlives one job.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import pickle
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any, Generic, TypeVar

from baton.base.errors import BatonError
from baton.base.quiet import ignoring_warnings

T = TypeVar("T")

_TICKET = struct.Struct("I")


class ChildDied(BatonError):
    """A child process ended without giving its result."""

    def __init__(self, problem: str, signal_number: int | None, hint: str | None = None) -> None:
        super().__init__(
            problem + (f" ({signal.strsignal(signal_number)})" if signal_number else ""), hint=hint
        )
        self.signal_number = signal_number


class Child(Generic[T]):
    """A fork that calls `job`. Leaving the `with` block kills it, if it is still running.

    The result comes through a file. A pipe would never close if another thread forked while it was open.
    """

    def __init__(self, job: Callable[[], T]) -> None:
        with contextlib.ExitStack() as undo:
            self._file = undo.enter_context(TemporaryFile())
            with ignoring_warnings(DeprecationWarning):  # `forks` makes it safe beside Baton's own threads.
                self._process = os.fork()
            undo.pop_all()
        if not self._process:
            try:
                faulthandler.disable()
                gc.freeze()  # A collection would touch, and so copy, every page of the parent's objects.
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.SIG_DFL)
                pickle.dump(job(), self._file)
                self._file.flush()
            finally:
                os._exit(0)

    def __enter__(self) -> Child[T]:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process, signal.SIGKILL)
            self._wait()
        self._file.close()

    def result(self) -> T:
        """Wait for the job, and return what it did."""
        status = self._wait()
        self._file.seek(0)
        try:
            result: T = pickle.load(self._file)
        except (EOFError, pickle.UnpicklingError):
            raise ChildDied("a child process died", -status if status < 0 else None) from None
        return result

    def _wait(self) -> int:
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(self._process, 0)[1])
        except ChildProcessError:  # The program ignores SIGCHLD, so the status is not kept.
            status = 0
        self._process = 0
        return status


def run_all(jobs: Sequence[Callable[[], T]], processes: int, on_start: Callable[[int], None]) -> list[T]:
    """Share the jobs between this process and up to `processes - 1` forks, and return their results.

    A job that raises in a fork is done again here, so that it raises its own exception. `on_start` is told
    the position of each job that this process takes.
    """
    results: dict[int, T] = {}
    with contextlib.ExitStack() as stack:
        children: list[Child[dict[int, T]]] = []
        positions: Iterator[int] = iter(range(len(jobs)))
        with contextlib.suppress(OSError):  # Without a file or a fork, the jobs only take longer.
            if processes > 1 and hasattr(os, "fork"):
                positions = _tickets(stack.enter_context(TemporaryFile(buffering=0)), len(jobs))
                for _ in range(processes - 1):
                    children.append(stack.enter_context(Child(lambda: _do_share(jobs, positions))))
        for position in positions:
            on_start(position)
            results[position] = jobs[position]()
        for child in children:
            results |= child.result()
    return [results[position] if position in results else job() for position, job in enumerate(jobs)]


def _tickets(file: Any, count: int) -> Iterator[int]:
    """Return numbers that each go to the one process that asks first, since forks share a file's offset."""
    file.write(b"".join(map(_TICKET.pack, range(count))))
    file.seek(0)
    return (_TICKET.unpack(ticket)[0] for ticket in iter(lambda: file.read(_TICKET.size), b""))


def _do_share(jobs: Sequence[Callable[[], T]], positions: Iterator[int]) -> dict[int, T]:
    results = {}
    with contextlib.suppress(Exception):
        for position in positions:
            results[position] = jobs[position]()
    return results
