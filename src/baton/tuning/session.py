"""One run of tuning: find the kernels, search their plans, then see whether the whole model is faster."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from baton.backends.plans import Plan, key_of
from baton.base.errors import BatonError, UnsupportedError, warn
from baton.base.isolation import Failure
from baton.graph import Call, Function, Module
from baton.runtime import callbacks
from baton.runtime.program import Program
from baton.tuning import records
from baton.tuning.choices import Choices
from baton.tuning.cutouts import Cutout, Cutter
from baton.tuning.records import Outcome, Record
from baton.tuning.runners import Job, Runner
from baton.tuning.search import Climb, Search
from baton.tuning.trials import KernelTrial, Measured, ModelTrial
from baton.tuning.turns import ROUNDS_TO_CONFIRM

_CLEAR_GAIN = 0.05
_SHARE_OF_A_MODEL_TRIAL = 0.025
_GRACE_SECONDS = 2.0
_SECONDS_FOR_A_FIRST_RUN = 600.0


@dataclass(frozen=True)
class Limits:
    seconds: float
    trials: int | None
    timeout: float
    """For one candidate."""


@dataclass(frozen=True)
class Report:
    """What `baton.tune` returns, and shows to `progress` on the way."""

    stage: str = "compiling"
    """Then "searching", "confirming" and "done"."""
    seconds: float = 0
    kernels: int = 0
    """Different ones that have plans to choose from."""
    trials: int = 0
    """Candidates measured in this run."""
    failed: int = 0
    """Those of them that crashed, hung or gave a wrong answer."""
    resumed: int = 0
    """Candidates that the file had already."""
    improved: int = 0
    """Kernels with a plan that is faster than the default."""
    speedup: float = 1.0
    """The untuned model's time over the tuned one's. Until it is done, an estimate from the kernels."""
    latest: Record | None = None


class Session:
    def __init__(
        self, module: Module, runner: Runner, path: Path, limits: Limits, progress: Callable[[Report], object]
    ) -> None:
        self._module, self._runner, self._tunable = module, runner, runner.tunable
        self._path, self._limits, self._progress = path, limits, progress
        self._report, self._start = Report(), time.monotonic()
        self._calls: dict[str, Call] = {}
        self._counts = Counter[str]()
        self._cutouts: dict[str, Cutout] = {}
        self._earlier: dict[str, Plan] = {}
        """What the file had chosen before this run."""

    def run(self, history: list[Record], inputs: Mapping[str, Any], extents: Mapping[str, int]) -> Report:
        self._tell()
        default = self._survey(Choices(self._tunable, history), extents)
        if not self._calls:
            return self._tell(stage="done")
        if callbacks.is_used_by(default.code.objects):
            raise UnsupportedError(
                "a model that calls back into Python cannot be run by another process to tune it"
            )
        compile_seconds, threads = self._elapsed, self._tunable.conditions.threads
        share = self._limits.seconds * _SHARE_OF_A_MODEL_TRIAL
        trial = ModelTrial(default, None, inputs, threads, share, self._tunable.conditions.precision)
        first = self._measure(trial, _SECONDS_FOR_A_FIRST_RUN)
        if first.seconds is None:
            raise BatonError(f"the untuned model does not run: {first.detail}")
        self._latency = first.seconds
        trial_seconds = max(trial.seconds, 4 * ROUNDS_TO_CONFIRM * self._latency)
        # The untuned code may have come from the cache, and the tuned code will not.
        reserve = min(1.5 * compile_seconds + trial_seconds, (self._limits.seconds - self._elapsed) / 4)

        search = self._resumed(history)
        self._search(search, reserve, default.weights.size)
        self._tell(stage="confirming")
        plans, ratio = self._confirmed(search, trial, self._limits.timeout + 10 * trial_seconds)
        chosen = [self._record(key, plans.get(key), Measured(Outcome.CHOSEN)) for key in self._calls]
        records.append(self._path, *chosen)
        return self._tell(stage="done", improved=len(plans), speedup=1 / ratio)

    def _survey(self, choices: Choices, extents: Mapping[str, int]) -> Program:
        """Compile the untuned model, and note its kernels on the way."""

        def note(function: Function) -> dict[str, Plan]:
            calls = self._tunable.planned_calls(function)
            cutter = Cutter(function, calls, extents)
            for call in calls:
                self._counts[key := key_of(call)] += 1
                if key not in self._calls:
                    self._calls[key], self._cutouts[key] = call, cutter.cut(call)
            self._earlier |= choices(function)
            return {}

        return self._tunable.compile(self._module, note)

    def _resumed(self, history: list[Record]) -> Search:
        tunable, resumed = self._tunable, 0
        search = Search(
            Climb(
                key,
                self._counts[key],
                tunable.default_plan(call),
                tunable.candidates(call),
                self._earlier.get(key),
            )
            for key, call in self._calls.items()
        )
        for record in history:
            climb = search.climbs.get(record.kernel)
            if climb is None or record.cpu != tunable.conditions or record.outcome is Outcome.CHOSEN:
                continue
            plan = None if record.plan is None else tunable.fitting_plan(self._calls[climb.key], record.plan)
            if record.outcome is Outcome.DEFAULT or plan not in (None, climb.default):
                search.learn(climb, plan, record.outcome, record.seconds, record.ratio)
                resumed += 1
        self._tell(stage="searching", kernels=len(self._calls), resumed=resumed, **self._estimate(search))
        return search

    def _search(self, search: Search, reserve: float, footprint: int) -> None:
        """It leaves `reserve` seconds for each set of plans that will have to be confirmed."""
        limits, running = self._limits, dict[Job, tuple[Climb, KernelTrial]]()
        while True:
            end = limits.seconds - max(reserve, 0) * max(len(self._contenders(search)), 1)
            while (
                len(running) < self._runner.capacity
                and self._elapsed < end
                and (limits.trials is None or self._report.trials + len(running) < limits.trials)
                and (taken := search.take())
            ):
                climb, plan = taken
                trial = KernelTrial(self._tunable, self._cutouts[climb.key], plan, climb.best, footprint)
                job = Job(trial, min(limits.timeout, end - self._elapsed + _GRACE_SECONDS))
                running[job] = climb, trial
                self._runner.submit(job)
            if not running:
                return
            job, result = self._runner.next_result()
            (climb, trial), measured = running.pop(job), _as_measured(result)
            climb.in_flight -= 1
            # One that the end of the budget cut short may not have hung.
            if measured.outcome is not Outcome.HUNG or job.seconds == limits.timeout:
                self._learn(search, climb, trial, measured)

    def _learn(self, search: Search, climb: Climb, trial: KernelTrial, measured: Measured) -> None:
        is_overtaken = trial.best != climb.best and (measured.ratio or 1) >= climb.ratio
        if measured.outcome is Outcome.FASTER and is_overtaken:
            measured = replace(measured, outcome=Outcome.NO_FASTER)
        record = self._record(climb.key, trial.plan, measured)
        records.append(self._path, record)
        search.learn(climb, trial.plan, record.outcome, record.seconds, record.ratio)
        climb.failures_in_a_row = climb.failures_in_a_row + 1 if record.outcome.is_failure else 0
        if trial.plan is None and record.outcome.is_failure:
            warn(f"{climb.key} is not tuned, since it failed alone and untuned: {record.detail}", None)
        trials, failed = self._report.trials + 1, self._report.failed + record.outcome.is_failure
        self._tell(trials=trials, failed=failed, latest=record, **self._estimate(search))

    def _confirmed(self, search: Search, trial: ModelTrial, timeout: float) -> tuple[dict[str, Plan], float]:
        """The set of plans with which the whole model beats the untuned one by most, and its ratio."""
        best: tuple[dict[str, Plan], float] = {}, 1.0
        for plans in self._contenders(search):
            tuned = self._tunable.compile(self._module, lambda _, plans=plans: plans)  # type: ignore[misc]
            measured = self._measure(replace(trial, tuned=tuned), timeout)
            if measured.outcome.is_failure:
                warn(
                    f"a set of plans is dropped, since the whole model failed with it: {measured.detail}",
                    None,
                )
            elif measured.outcome is Outcome.FASTER and measured.ratio and measured.ratio < best[1]:
                best = plans, measured.ratio
            self._tell()
        return best

    def _contenders(self, search: Search) -> list[dict[str, Plan]]:
        climbs = [climb for climb in search.climbs.values() if climb.best]
        # A small gain alone may be a loss among neighbours, so the clear gains also go in by themselves.
        clear = [climb for climb in climbs if climb.ratio < 1 - _CLEAR_GAIN]
        sets = [*({climb.key: climb.best for climb in some} for some in (climbs, clear)), self._earlier]
        return [plans for position, plans in enumerate(sets) if plans and plans not in sets[:position]]

    def _measure(self, trial: ModelTrial, timeout: float) -> Measured:
        self._runner.submit(Job(trial, timeout))
        return _as_measured(self._runner.next_result()[1])

    def _record(self, key: str, plan: Plan | None, measured: Measured) -> Record:
        return Record(key, self._tunable.conditions, plan=plan and asdict(plan), **asdict(measured))

    def _estimate(self, search: Search) -> dict[str, Any]:
        times = [(x.calls * x.seconds, x.ratio) for x in search.climbs.values() if x.seconds]
        whole = max(self._latency, sum(seconds for seconds, _ in times))
        saved = sum(seconds * (1 - ratio) for seconds, ratio in times)
        return {"improved": sum(ratio < 1 for _, ratio in times), "speedup": whole / (whole - saved)}

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _tell(self, latest: Record | None = None, **changes: Any) -> Report:
        self._report = replace(self._report, seconds=self._elapsed, latest=latest, **changes)
        self._progress(self._report)
        return self._report


def _as_measured(result: object) -> Measured:
    if isinstance(result, Failure):
        return Measured(Outcome.HUNG if result.is_hang else Outcome.CRASHED, detail=result.detail)
    assert isinstance(result, Measured)
    return result
