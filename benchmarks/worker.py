"""One engine with one model, in a process of its own that is stopped while it has nothing to do.

Thread pools spin after a call. Left running, an idle engine would take cores from the one being timed.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from benchmarks.engines import Engine, Inputs, Outputs, Run


class WorkerError(Exception):
    """An engine raised or crashed. Its own traceback, if it had one, is already on stderr."""


class Worker:
    """The parent's handle on an engine that has loaded its model and run it once."""

    load_seconds: float
    """The time to import the engine and load the model, which for Baton is to compile it."""
    outputs: Outputs
    peak_bytes: int
    """The most memory that the process has held."""

    def __init__(self, engine: Engine, process: BaseProcess, pipe: Connection) -> None:
        assert process.pid is not None
        self.pid = process.pid
        self._engine, self._process, self._pipe = engine, process, pipe
        self.load_seconds, self.outputs, self.peak_bytes = self._receive_and_stop()

    def take_turn(self, seconds: float) -> list[float]:
        """Run the model over and over for about `seconds`, and return how long each call took."""
        latencies: list[float] = self._ask(seconds)
        return latencies

    def run(self, inputs: Inputs) -> Outputs:
        """Run the model once, on other inputs."""
        outputs: Outputs = self._ask(inputs)
        return outputs

    def _ask(self, request: float | Inputs) -> Any:
        os.kill(self.pid, signal.SIGCONT)  # First, since a large request does not fit in the pipe.
        with suppress(BrokenPipeError):  # A dead worker is reported by the receive.
            self._pipe.send(request)
        return self._receive_and_stop()

    def _receive_and_stop(self) -> Any:
        try:
            reply = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            self._process.join()
            raise WorkerError(f"{self._engine} ended with exit code {self._process.exitcode}") from None
        os.kill(self.pid, signal.SIGSTOP)
        return reply


@contextmanager
def start_worker(
    engine: Engine, path: Path, inputs: Inputs, environment: Mapping[str, str] | None = None
) -> Iterator[Worker]:
    """Load `path` in a fresh interpreter, which is killed on leaving the block for any reason."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, engine, path, inputs, environment or {}))
    process.start()
    try:
        theirs.close()  # With the only other end in the child, its death reads as end of file.
        yield Worker(engine, process, ours)
    finally:
        process.kill()  # SIGKILL, because a stopped process acts on no other fatal signal.
        process.join()
        ours.close()


def _serve(
    pipe: Connection, engine: Engine, path: Path, inputs: Inputs, environment: Mapping[str, str]
) -> None:
    # In a group of its own the worker is spared Ctrl-C, which is the parent's to handle. And if the parent
    # is killed outright, POSIX hangs up on an orphaned group with a stopped member, so none is left behind.
    os.setpgid(0, 0)
    os.environ.update(environment)

    start = time.perf_counter()
    run = engine.load(path)
    load_seconds = time.perf_counter() - start
    pipe.send((load_seconds, run(inputs), peak_bytes()))

    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pipe.recv()
            pipe.send(run(request) if isinstance(request, dict) else time_calls(run, inputs, request))


def peak_bytes() -> int:
    # Unlike `getrusage`, this does not count what the parent held before the `exec`.
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def time_calls(run: Run, inputs: Inputs, seconds: float) -> list[float]:
    deadline = time.perf_counter() + seconds
    run(inputs)  # Not counted: it wakes the threads and refills the caches that another engine emptied.
    latencies = []
    while True:
        start = time.perf_counter()
        run(inputs)
        end = time.perf_counter()
        latencies.append(end - start)
        if end >= deadline:
            return latencies
