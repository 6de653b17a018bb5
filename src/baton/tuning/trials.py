"""The two jobs of a process that measures: one plan for one kernel, and one whole model against another."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baton.backends.plans import Plan, key_of
from baton.base.dtype import Array
from baton.graph import Module
from baton.runtime.abi import ALIGNMENT
from baton.runtime.arguments import nested
from baton.runtime.devices import device_of
from baton.runtime.machine import Machine
from baton.runtime.memory import aligned_bytes
from baton.runtime.model import NativeModel
from baton.runtime.program import Program
from baton.tuning.cutouts import Cutout
from baton.tuning.records import Outcome
from baton.tuning.tunable import Tunable
from baton.tuning.turns import ROUNDS_TO_CONFIRM, Player, Ratio, play, undisturbed

LEAST_GAIN = 0.01
_HOPELESS = 1.1
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_ROUNDING = {None: 0, "autocast": 0, "tf32": 4e-3, "fp16": 4e-3, "bf16": 3e-2, "int8": 3e-2}
_LARGEST_FOOTPRINT = 192 << 20
_MOST_COPIES = 4096
_PLACEMENTS = 3


@dataclass(frozen=True)
class Measured:
    outcome: Outcome
    seconds: float | None = None
    ratio: float | None = None
    detail: str | None = None


@dataclass(frozen=True)
class KernelTrial:
    tunable: Tunable
    cutout: Cutout
    plan: Plan | None
    """None to time the default."""
    best: Plan | None
    """What it has to beat besides the default."""
    footprint: int
    """The bytes of weights that the network reads between two calls of this kernel."""
    patience: float = 0.1
    """The seconds of a first look. A confirmation takes four times as long."""

    def __call__(self) -> Measured:
        bench = _bench(self.tunable, self.cutout)
        if self.plan is None:
            (times,) = play(bench.players([bench.default], self.footprint), 6, self.patience)
            return Measured(Outcome.DEFAULT, statistics.median(times), 1.0)
        program = bench.compiled(self.plan)
        if problem := difference(bench.answer(program), bench.expected):
            return Measured(Outcome.WRONG, detail=problem)
        rivals = [bench.default, *([bench.compiled(self.best)] if self.best else [])]
        players = bench.players([program, *rivals], self.footprint)
        times, *others = play(players, 4, self.patience / 5)
        # Many plans only spell out what the template would have chosen.
        if _are_alike(program, bench.default):
            return Measured(Outcome.NO_FASTER, statistics.median(times), 1.0)
        if _are_alike(program, rivals[-1]) or any(min(times) > _HOPELESS * min(x) for x in others):
            return Measured(Outcome.NO_FASTER, min(times), min(times) / min(others[0]))
        # Of many tries some win by luck, so the timing that confirms starts afresh.
        for rounds, seconds in [(8, self.patience), (2 * ROUNDS_TO_CONFIRM, 4 * self.patience)]:
            times, *others = play(players, rounds, seconds)
            ratios = [Ratio.of(times, other) for other in others]
            if is_beaten := any(ratio.median > 1 - LEAST_GAIN for ratio in ratios):
                break
        wins = not is_beaten and all(ratio.at_most < 1 for ratio in ratios)
        outcome = Outcome.FASTER if wins else Outcome.NO_FASTER
        return Measured(outcome, statistics.median(times), ratios[0].median)


def _are_alike(a: Program, b: Program) -> bool:
    return (a.code, a.device) == (b.code, b.device)


@dataclass(frozen=True)
class ModelTrial:
    default: Program
    tuned: Program | None
    """None to see that the default runs."""
    inputs: Mapping[str, Any]
    threads: int
    seconds: float = 0
    precision: str | None = None
    """Rounding to it between layers magnifies a change in the order of a sum."""

    def __call__(self) -> Measured:
        if self.tuned is None:
            model = self._loaded(self.default)
            return Measured(Outcome.DEFAULT, self._player(model)(), 1.0)
        times: list[float] = []
        others: list[float] = []
        # A model can be lucky in where its memory lands.
        for placement in range(_PLACEMENTS):
            models = [self._loaded(self.tuned), self._loaded(self.default)]
            if not placement:
                actual, expected = (list(x.run(self.inputs).values()) for x in models)
                if problem := difference(actual, expected, _ROUNDING[self.precision]):
                    return Measured(Outcome.WRONG, detail=problem)
            players = list(map(self._player, models))
            ours, theirs = play(players, ROUNDS_TO_CONFIRM // _PLACEMENTS, self.seconds / _PLACEMENTS)
            times, others = times + ours, others + theirs
        ratio = Ratio.of(times, others)
        wins = ratio.at_most < 1 and ratio.median < 1 - LEAST_GAIN / 2
        return Measured(Outcome.FASTER if wins else Outcome.NO_FASTER, statistics.median(times), ratio.median)

    def _loaded(self, program: Program) -> NativeModel:
        weights = aligned_bytes(program.weights.size)
        weights[...] = program.weights
        return NativeModel(replace(program, weights=weights), self.threads)

    def _player(self, model: NativeModel) -> Player:
        inputs = self.inputs
        if not model.device.is_host:
            # Neither copies from the host nor the making of the CUDA graph are the plans' doing.
            inputs = {name: model.device.place(x) for name, x in inputs.items()}
            model.run(inputs)

        def take_turn() -> float:
            model.run(inputs)  # The rival has just had the caches.
            start = time.perf_counter()
            model.run(inputs)
            return time.perf_counter() - start

        return take_turn


class _Bench:
    """A kernel with its operands and its untuned answer."""

    def __init__(self, tunable: Tunable, cutout: Cutout) -> None:
        function = tunable.as_in_a_network(cutout.function())
        self._tunable, self._module = tunable, Module({"main": function})
        self._inputs, self._threads = cutout.inputs_for(function), tunable.conditions.threads
        self.compiled = functools.lru_cache(2)(self._compile)
        self.default = self._compile(None)
        self.expected = self.answer(self.default)

    def _compile(self, plan: Plan | None) -> Program:
        tunable = self._tunable
        return tunable.compile(
            self._module, lambda f: {key_of(call): plan for call in tunable.planned_calls(f) if plan}
        )

    def answer(self, program: Program) -> list[Array]:
        return NativeModel(program, self._threads).run_in_order(self._inputs)

    def players(self, programs: Sequence[Program], footprint: int) -> list[Player]:
        share = min(footprint, _LARGEST_FOOTPRINT) // len(programs)
        return [self._player(program, share) for program in programs]

    def _player(self, program: Program, footprint: int) -> Player:
        """Each call reads another copy of the weights, so they are as cold as the network leaves them."""
        machine, entry, size = Machine(program, self._threads), program.entries[0], program.weights.size
        # A GPU reads the one copy that was uploaded.
        device = device_of(program)
        count = min(footprint // max(size, ALIGNMENT) + 1, _MOST_COPIES) if device.is_host else 1
        copies = aligned_bytes(count * size).reshape(count, size)
        copies[...] = program.weights
        turn, (segment,), arguments = itertools.cycle(copies), machine.segments, list[Any]()

        # The segment's operands are whichever of the inputs it reads, in its own order.
        def first_call(values: Sequence[Array]) -> list[Array]:
            arguments.extend(map(device.place, values))
            return segment(values)

        machine.segments = [first_call]  # type: ignore[list-item]
        machine.call(entry, nested(entry.params, self._inputs))

        def take_turn() -> float:
            weights, steps = next(turn), list[float]()
            segment.use_constants([constant.view(weights) for constant in program.constants])
            segment.run_by_steps(arguments, time.perf_counter, lambda _, seconds: steps.append(seconds))
            return sum(steps)

        return functools.partial(undisturbed, take_turn)


_bench: Callable[..., _Bench] = functools.lru_cache(32)(_Bench)


def difference(actual: Sequence[Any], expected: Sequence[Any], slack: float = 0) -> str | None:
    """Integers must be equal, and floats close as a fraction of the largest, with NaNs in the same places."""
    if len(actual) != len(expected):
        return f"it gives {len(actual)} tensors, not {len(expected)}"
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(theirs, np.ndarray):
            problem = difference(ours or (), theirs or (), slack)
        elif ours.shape != theirs.shape:
            problem = f"an output has the shape {list(ours.shape)}, not {list(theirs.shape)}"
        else:
            problem = _difference_of_values(ours, theirs, slack)
        if problem:
            return problem
    return None


def _difference_of_values(ours: Array, theirs: Array, slack: float) -> str | None:
    if (tolerance := _TOLERANCES.get(theirs.dtype.name)) is None:
        wrong = ours != theirs
    else:
        ours, theirs = (x.astype(np.promote_types(x.dtype, np.float32)) for x in (ours, theirs))
        largest = np.abs(theirs).max(where=np.isfinite(theirs), initial=0)
        wrong = ~np.isclose(ours, theirs, rtol=0, atol=max(tolerance, slack) * largest, equal_nan=True)
    return f"{wrong.sum()} of {wrong.size} elements differ from the untuned answer" if wrong.any() else None
