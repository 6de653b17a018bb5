"""Time each kernel of a segment, in place: after the one before it, with the caches as that left them."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from baton.base.errors import UnsupportedError
from baton.runtime.arguments import checked_arrays, nested
from baton.runtime.machine import Machine
from baton.runtime.model import Model, NativeModel
from baton.runtime.program import Step
from baton.runtime.seeds import repeatable_inputs


@dataclass(frozen=True)
class KernelTime:
    step: Step
    seconds: float
    """The median, over the runs, of what all its calls took in one run."""
    calls: int = 1
    """In one run."""


def profile(
    model: Model,
    inputs: Mapping[str, Any],
    seconds: float = 1.0,
    clock: Callable[[], float] = time.perf_counter,
) -> list[KernelTime]:
    """In the order of the program, for each kernel that ran."""
    if not isinstance(model, NativeModel):
        raise UnsupportedError("a model for the reference target has no kernels to time")
    machine, entry = Machine(model.program, model.threads), model.program.entries[0]
    arrays = checked_arrays(entry.inputs, repeatable_inputs(entry, (), inputs))
    runs: list[dict[tuple[int, int], float]] = []
    calls = Counter[tuple[int, int]]()

    def timed(number: int, segment: Any) -> Callable[[Any], Any]:
        def note(position: int, elapsed: float) -> None:
            runs[-1][number, position] = runs[-1].get((number, position), 0) + elapsed
            calls[number, position] += len(runs) == 1

        return lambda values: segment.run_by_steps(values, clock, note)

    machine.segments = [timed(*each) for each in enumerate(machine.segments)]  # type: ignore[misc]
    end = time.perf_counter() + seconds
    while len(runs) < 4 or time.perf_counter() < end:
        runs.append({})
        machine.call(entry, nested(entry.params, arrays))
    return [
        KernelTime(
            model.program.segments[number].steps[position],
            statistics.median(run.get((number, position), 0) for run in runs[1:]),
            calls[number, position],
        )
        for number, position in sorted(runs[0])
    ]
