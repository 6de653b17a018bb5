"""Time each kernel of a segment, in place: after the one before it, with the caches as that left them."""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base.errors import UnsupportedError
from baton.runtime import formulas
from baton.runtime.arguments import checked_arrays, in_order, nested
from baton.runtime.machine import Machine
from baton.runtime.model import Model, NativeModel
from baton.runtime.program import Step

Shapes = tuple[tuple[int, ...], ...]
"""The shapes of a segment's inputs."""


@dataclass(frozen=True)
class KernelTime:
    """What one step did in one run of the model, over all its calls."""

    step: Step
    seconds: float
    """The median over the runs."""
    shapes: Mapping[Shapes, int]
    """How many times its segment was called on inputs of each shape. In a loop they may change."""

    @property
    def calls(self) -> int:
        return sum(self.shapes.values())

    @property
    def operations(self) -> int:
        return self._total(self.step.operations, self.step.operations_formula)

    @property
    def bytes(self) -> int:
        return self._total(self.step.bytes, self.step.bytes_formula)

    def _total(self, fixed: int, formula: str) -> int:
        return sum(
            calls * (formulas.evaluate(formula, sum(shapes, ())) if formula else fixed)
            for shapes, calls in self.shapes.items()
        )


def with_fixed_seed(model: Model, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with the seed that `profile` uses, if the model has one and they do not.

    Sizes may depend on random draws, as a voice's durations do, so runs that are compared must share a seed.
    """
    return ({model.seed.name: np.array(0, np.int64)} if model.seed else {}) | dict(inputs)


def profile(
    model: Model,
    inputs: Mapping[str, Any],
    seconds: float = 1.0,
    clock: Callable[[], float] = time.perf_counter,
) -> list[KernelTime]:
    """Run the model for about `seconds`, and return the times of the steps that ran, in program order."""
    model, inputs = model.compiled_call(inputs)
    if not isinstance(model, NativeModel):
        raise UnsupportedError("a model for the reference target has no kernels to time")
    machine, entry = Machine(model.program, model.threads), model.program.entries[0]
    names = [spec.name for spec in entry.inputs]
    arrays = checked_arrays(entry.inputs, in_order(names, (), with_fixed_seed(model, inputs)))
    runs: list[dict[tuple[int, int], float]] = []
    shapes = defaultdict[int, Counter[Shapes]](Counter)

    def timed(number: int, segment: Any) -> Callable[[Any], Any]:
        def note(position: int, elapsed: float) -> None:
            runs[-1][number, position] = runs[-1].get((number, position), 0) + elapsed

        def call(values: Any) -> Any:
            # Every run has the same inputs and seed, so the first, which only warms up, can stand for all.
            if len(runs) == 1:
                shapes[number][tuple([x.shape for x in values])] += 1
            return segment.run_by_steps(values, clock, note)

        return call

    machine.segments = [timed(*each) for each in enumerate(machine.segments)]  # type: ignore[misc]
    end = time.perf_counter() + seconds
    while len(runs) < 4 or time.perf_counter() < end:
        runs.append({})
        machine.call(entry, nested(entry.params, arrays))
    return [
        KernelTime(
            model.program.segments[number].steps[position],
            statistics.median(run.get((number, position), 0) for run in runs[1:]),
            shapes[number],
        )
        for number, position in sorted(runs[0])
    ]
