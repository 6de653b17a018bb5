"""Watch one compilation, and keep what the report will show."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton.compiler.options import Observer, SegmentPlan
from baton.debug.explain.listing import Line, Lister
from baton.graph import Function, Module
from baton.loops import Kernel


@dataclass(frozen=True)
class PassRun:
    name: str
    before: Sequence[Line]
    after: Sequence[Line]
    seconds: float


@dataclass(frozen=True)
class Recorded:
    """A segment."""

    plan: SegmentPlan
    passes: Sequence[PassRun]


class Recorder(Observer):
    def __init__(self) -> None:
        self.users_passes: list[PassRun] = []
        self.segments: list[Recorded] = []
        self.kernels: dict[str, Kernel] = {}
        """By symbol."""
        self._lister, self._lines, self._start = Lister(), list[Line](), 0.0
        self._passes: list[list[PassRun]] = []
        self._new_kernels: list[dict[int, Kernel]] = []
        """These two have an entry for each segment. Every segment is optimised before any is assembled."""
        self._latest: Function | None = None

    def between(self, passes: Sequence[Callable[[Module], Module]]) -> list[Callable[[Module], Module]]:
        """The user's passes, each between two that only look."""

        def look(name: str | None) -> Callable[[Module], Module]:
            def record(module: Module) -> Module:
                seconds, before = time.perf_counter() - self._start, self._lines
                self._lines = self._lister.module(module)
                if name is not None:
                    self.users_passes.append(PassRun(name, before, self._lines, seconds))
                self._start = time.perf_counter()
                return module

            return record

        named = [(x, look(getattr(x, "__name__", type(x).__name__))) for x in passes]
        return [look(None), *(x for pair in named for x in pair)] if passes else []

    def before_pass(self, name: str, function: Function) -> None:
        if function is not self._latest:
            self._lines = self._lister.function(function)
            self._passes.append([])
            self._new_kernels.append({})
        self._start = time.perf_counter()

    def after_pass(self, name: str, function: Function) -> None:
        seconds, before = time.perf_counter() - self._start, self._lines
        self._latest, self._lines = function, self._lister.function(function)
        self._passes[-1].append(PassRun(name, before, self._lines, seconds))

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        self._new_kernels[-1][done - 1] = kernel

    def after_segment(self, plan: SegmentPlan) -> None:
        number = len(self.segments)
        self.kernels |= {plan.artifacts[i].symbol: kernel for i, kernel in self._new_kernels[number].items()}
        self.segments.append(Recorded(plan, self._passes[number]))
