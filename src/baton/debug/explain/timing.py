"""Run the model, and measure the machine that it ran on."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from baton.backends.interface import Backend
from baton.debug.explain.roofs import Roofs, measure_roofs
from baton.runtime.model import NativeModel
from baton.runtime.profile import KernelTime, profile, with_fixed_seed


@dataclass(frozen=True)
class Timing:
    why_not: str | None = None
    """The reason, if nothing was timed."""
    latency: float | None = None
    steps: Mapping[tuple[int, int], KernelTime] = field(default_factory=dict)
    """The steps that ran, by segment and position."""
    roofs: Roofs | None = None


def measure(model: NativeModel, inputs: Mapping[str, Any], backend: Backend[Any], seconds: float) -> Timing:
    model.run(inputs := with_fixed_seed(model, inputs))
    stamps = [time.perf_counter()]
    while len(stamps) < 4 or stamps[-1] - stamps[0] < seconds / 4:
        model.run(inputs)
        stamps.append(time.perf_counter())
    latency = statistics.median(end - start for start, end in itertools.pairwise(stamps))
    # Equal steps are told apart by identity.
    place = {
        id(step): (number, position)
        for number, segment in enumerate(model.program.segments)
        for position, step in enumerate(segment.steps)
    }
    steps = {place[id(x.step)]: x for x in profile(model, inputs, seconds / 2)}
    roofs = measure_roofs(backend.target, seconds / 4) if backend.runs_on_host else None
    return Timing(None, latency, steps, roofs)
