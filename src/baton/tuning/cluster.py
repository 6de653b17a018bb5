"""Run jobs on a Dask cluster. Nothing is shared but the network: a job carries all that it needs."""

from __future__ import annotations

import contextlib
import os
import pickle
import platform
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from baton.base.errors import BatonError, UnsupportedError, warn
from baton.base.isolation import Failure, Isolated
from baton.base.quiet import ignoring_warnings
from baton.base.version import VERSION
from baton.tuning.runners import Job
from baton.tuning.tunable import Tunable

SECONDS_TO_CONNECT = 10.0
SECONDS_WITHOUT_WORKERS = 60.0
_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_WORKERS_LOST_TO_A_JOB = 3


class ClusterRunner:
    """Workers may come and go. The job of one that is lost goes to another."""

    def __init__(self, address: str, open_tunable: Callable[[], Tunable]) -> None:
        try:
            import distributed
        except ImportError:
            hint = "pip install 'baton-compiler[cluster]'"
            raise UnsupportedError("tuning on a cluster needs dask.distributed", hint=hint) from None
        self._address, self._open_tunable, self._session = address, open_tunable, secrets.token_hex(8)
        self._known: dict[str, tuple[str, Tunable] | None] = {}
        """By worker: its machine and its CPU, or None if it is of no use."""
        self._waiting: list[Job] = []
        self._running: dict[str, tuple[Job, str, Any]] = {}
        """By machine: the job, its worker and its future."""
        self._losses = Counter[Job]()
        connect: Callable[..., Any] = distributed.Client
        try:
            self._client = connect(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            hint = "start one with `dask scheduler`, and give the address that it prints"
            raise BatonError(f"cannot reach a Dask scheduler at {address}: {error}", hint=hint) from None
        try:
            self.tunable = self._commonest_tunable()
        except BaseException:
            self._client.close()
            raise
        self.capacity = len({machine for machine, _ in self._suitable().values()})

    def _commonest_tunable(self) -> Tunable:
        """This machine's kind of CPU if the cluster has it, since the model is likely to be compiled here."""
        tunables = [tunable for _, tunable in self._await(self._workers).values()]
        counts, here = Counter(x.conditions for x in tunables), self._open_tunable().conditions
        chosen = max(tunables, key=lambda x: (x.conditions == here, counts[x.conditions]))
        if others := [str(x) for x in counts if x != chosen.conditions]:
            warn(
                f"tuning for {chosen.conditions}; the workers with {' or '.join(others)} are left idle", None
            )
        return chosen

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def next_result(self) -> tuple[Job, object]:
        from distributed import wait

        while True:
            workers = self._await(self._suitable)
            for machine, (job, worker, future) in list(self._running.items()):
                if not future.done() and worker in workers:
                    continue
                del self._running[machine]
                # Dask reports a lost worker in many ways. A job's own faults are in its result.
                with contextlib.suppress(Exception):
                    return job, future.result(timeout=SECONDS_TO_CONNECT if worker in workers else 0.01)
                future.cancel()
                self._losses[job] += 1
                if self._losses[job] >= _MOST_WORKERS_LOST_TO_A_JOB:
                    return job, Failure(f"{self._losses[job]} workers were lost while they ran it")
                self._waiting.insert(0, job)
                workers.pop(worker, None)
            self._start(workers)
            with contextlib.suppress(Exception):
                futures = [future for _, _, future in self._running.values()]
                with self._client.as_current():
                    wait(futures, _SECONDS_BETWEEN_LOOKS, "FIRST_COMPLETED")  # type: ignore[no-untyped-call]

    def _start(self, workers: dict[str, tuple[str, Tunable]]) -> None:
        self.capacity = max(len({machine for machine, _ in workers.values()}), 1)
        # Always in the same order, so that a machine's jobs go to the process that has their kernels ready.
        for worker, (machine, _) in workers.items():
            if self._waiting and machine not in self._running:
                job = self._waiting.pop(0)
                arguments = self._session, pickle.dumps(job.work, protocol=5), job.seconds
                with ignoring_warnings(start="Sending large graph"):
                    future = self._client.submit(_run, *arguments, workers=[worker], pure=False)
                self._running[machine] = job, worker, future

    def _workers(self) -> dict[str, tuple[str, Tunable]]:
        try:
            present = self._client.nthreads()
            new = [worker for worker in present if worker not in self._known]
            answers = (
                self._client.run(_describe, self._open_tunable, workers=new, on_error="return") if new else {}
            )
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
            problem = f"the Dask scheduler at {self._address} has gone"
            raise BatonError(problem, hint="what was measured is kept; run again to resume") from None
        for worker, answer in answers.items():
            problem = str(answer) if isinstance(answer, BaseException) else ""
            if not problem and answer[0] != VERSION:
                problem = f"it has Baton {answer[0]}, and this is {VERSION}"
            if problem:
                warn(f"the worker {worker} is left idle: {problem}", None)
            self._known[worker] = None if problem else answer[1:]
        return {worker: found for worker, found in self._known.items() if found and worker in present}

    def _suitable(self) -> dict[str, tuple[str, Tunable]]:
        return {name: x for name, x in self._workers().items() if x[1].conditions == self.tunable.conditions}

    def _await(self, look: Callable[[], dict[str, tuple[str, Tunable]]]) -> dict[str, tuple[str, Tunable]]:
        end = time.monotonic() + SECONDS_WITHOUT_WORKERS
        while not (workers := look()):
            if time.monotonic() > end:
                problem = f"{self._address} has had no usable worker for {SECONDS_WITHOUT_WORKERS:g} s"
                raise BatonError(problem, hint=f"start one with `dask worker {self._address}`, and run again")
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return workers

    def close(self) -> None:
        with contextlib.suppress(Exception):  # The cluster may be gone, and its processes with it.
            workers = [worker for worker in self._client.nthreads() if self._known.get(worker)]
            self._client.run(_stop, self._session, workers=workers, on_error="ignore", callback_timeout=5)
        self._client.close()


# The rest runs on the workers.

_processes: dict[str, Isolated] = {}
"""By session. A closed one stays, to refuse a job that was on its way."""


def _describe(open_tunable: Callable[[], Tunable]) -> tuple[str, str, Tunable]:
    """Containers on one host have different names, but the same boot."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = boot.read_text().strip() if boot.exists() else platform.node()
    return VERSION, machine, open_tunable()


def _run(session: str, job: bytes, seconds: float) -> object:
    import fcntl

    # Another session may be using the same cluster.
    with open(Path(tempfile.gettempdir(), f"baton-tune-{os.getuid()}.lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _processes.setdefault(session, Isolated()).run(job, seconds)


def _stop(session: str) -> None:
    _processes.setdefault(session, Isolated()).close()
