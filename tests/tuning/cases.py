"""Small models, a back end whose plans misbehave, and a runner whose times are made up."""

import os
import time
from dataclasses import dataclass, replace

import numpy as np
import psutil

from baton import graph, ops
from baton.api.compile import checked_module, tunable_for
from baton.tuning import records
from baton.tuning.records import Outcome
from baton.tuning.session import Limits, Session
from baton.tuning.trials import Measured, ModelTrial
from baton.tuning.tunable import Tunable

BACKEND = tunable_for("cpu", 1, 3, None)
CRASHES, HANGS, LIES, RAISES, WORKS = 1, 2, 4, 8, 32
"""Values of a plan's `band`."""


def weights(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) / 4


X, W1, W2 = weights(12, 16), weights(16, 64), weights(64, 8)


def one_product(rows=12):
    x = graph.Var("x", type=graph.f32[rows, 16])
    return graph.Module.of([x], ops.relu(ops.matmul(x, graph.constant(W1))))


def two_products():
    main = one_product().main
    return graph.Module.of(main.params, ops.matmul(main.body, graph.constant(W2)))


def calls_of(module, backend=BACKEND):
    found = []
    backend.compile(checked_module(module, None, ()), lambda f: found.extend(backend.planned_calls(f)) or {})
    return found


def run_session(module, runner, path, trials=None, timeout=30):
    history = records.read(path) if path.exists() else []
    session = Session(checked_module(module, None, ()), runner, path, Limits(1000, trials, timeout), bool)
    return session.run(history, {"x": X}, {})


def measuring_processes(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [x for x in children if is_alive(x) and "baton.base.isolation" in " ".join(x.cmdline())]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    end = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return found


@dataclass(frozen=True)
class FaultyBackend(Tunable):
    def candidates(self, call):
        return [replace(self.default_plan(call), band=n) for n in (CRASHES, HANGS, LIES, RAISES, WORKS)]

    def compile(self, module, planner, observer=None):
        plans = {}
        program = super().compile(module, lambda f: plans.update(planner(f)) or plans, observer)
        bands = [plan.band for plan in plans.values()]
        if CRASHES in bands:
            os.abort()
        if HANGS in bands:
            time.sleep(1000)
        if RAISES in bands:
            raise ValueError("no such tile")
        if LIES in bands:
            program.weights.view(np.float32)[5] += 0.1
        return program


class PretendRunner:
    """`cost(text of the kernel, plan)` is a kernel's time. The whole model's ratio is `whole`."""

    tunable = BACKEND

    def __init__(self, cost, whole=0.5, capacity=1, stop_after=None):
        self.cost, self.whole, self.capacity, self.stop_after = cost, whole, capacity, stop_after
        self.waiting, self.measured = [], []

    def submit(self, job):
        self.waiting.append(job)
        assert len(self.waiting) <= self.capacity

    def next_result(self):
        job = self.waiting.pop()
        return job, self._result(job.work)

    def _result(self, trial):
        if isinstance(trial, ModelTrial):
            return Measured(Outcome.FASTER if self.whole < 1 else Outcome.NO_FASTER, 1e-3, self.whole)
        if len(self.measured) == self.stop_after:
            raise KeyboardInterrupt
        self.measured.append((trial.cutout.text, trial.plan))
        ours, best, default = (self.cost(trial.cutout.text, plan) for plan in (trial.plan, trial.best, None))
        outcome = Outcome.DEFAULT if not trial.plan else Outcome.FASTER if ours < best else Outcome.NO_FASTER
        return Measured(outcome, ours, ours / default)
