"""Compile with the plans that a file of records has chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from baton.backends.plans import Plan, key_of
from baton.base.errors import warn
from baton.graph import Function
from baton.tuning.records import Outcome, Record
from baton.tuning.tunable import Tunable


class Choices:
    """A `Planner` that notes what it could not use."""

    def __init__(self, tunable: Tunable, records: Sequence[Record]) -> None:
        self._tunable, self._records = tunable, records
        self._accepted = {cpu for cpu in {x.cpu for x in records} if tunable.accepts(cpu)}
        self._chosen = {
            x.kernel: x.plan for x in records if x.outcome is Outcome.CHOSEN and x.cpu in self._accepted
        }
        self._asked: set[str] = set()
        self._unfit: dict[str, None] = {}

    def __call__(self, function: Function) -> dict[str, Plan]:
        plans = {}
        for key, call in {key_of(x): x for x in self._tunable.planned_calls(function)}.items():
            self._asked.add(key)
            if (fields := self._chosen.get(key)) is None:
                continue
            if (plan := self._tunable.fitting_plan(call, fields)) is None:
                self._unfit[key] = None
            else:
                plans[key] = plan
        return plans

    def messages(self) -> list[str]:
        """Of the functions seen so far. A file that also serves other machines or models draws none."""
        found, missing = [], self._asked - self._chosen.keys()
        relevant = [x for x in self._records if x.kernel in missing]
        if self._unfit:
            kernels = (
                f"{next(iter(self._unfit))}{f' and {len(self._unfit) - 1} more' * (len(self._unfit) > 1)}"
            )
            found.append(f"a plan that no longer fits its kernel is passed over, for {kernels}; tune again")
        if any(x.cpu in self._accepted for x in relevant):
            found.append("tuning stopped before it had confirmed its plans; run it again to finish")
        elif relevant:
            here, there = self._tunable.conditions, relevant[-1].cpu
            other = " with other instructions" * (there.features != here.features and not there.is_gpu)
            kind = "processor" if there.is_gpu != here.is_gpu else "GPU" if here.is_gpu else "CPU"
            found.append(
                f"records for another {kind} or setting ({there}{other}) are passed over; this is {here}"
            )
        elif missing and missing == self._asked:
            found.append("no record is for a kernel of this model; was it tuned with the same shapes?")
        return found


@contextmanager
def planning_by(tunable: Tunable, path: Path, records: Sequence[Record]) -> Iterator[Choices]:
    """Yield a planner that follows the records. Afterwards, warn of those that did not suit the model."""
    yield (choices := Choices(tunable, records))
    for message in choices.messages():
        warn(f"{path}: {message}", None)
