"""Where jobs run. A runner has one job at most on each machine, since two would spoil each other's times."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from baton.base.isolation import Isolated
from baton.tuning.tunable import Tunable


@dataclass(frozen=True, eq=False)
class Job:
    work: Callable[[], object]
    seconds: float
    """After which it has hung."""


class Runner(Protocol):
    tunable: Tunable
    """For the machines that it runs on."""

    @property
    def capacity(self) -> int:
        """How many jobs can run at once."""

    def submit(self, job: Job) -> None: ...

    def next_result(self) -> tuple[Job, object]:
        """Wait for any job. Its result may be a `Failure`."""

    def close(self) -> None: ...


class LocalRunner:
    capacity = 1

    def __init__(self, tunable: Tunable) -> None:
        self.tunable, self._process = tunable, Isolated()
        self._waiting: list[Job] = []

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def next_result(self) -> tuple[Job, object]:
        job = self._waiting.pop(0)
        return job, self._process.run(pickle.dumps(job.work, protocol=5), job.seconds)

    def close(self) -> None:
        self._process.close()
