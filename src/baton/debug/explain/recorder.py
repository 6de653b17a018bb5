"""Watch one compilation, and keep what the report will show."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from baton.compiler.options import Observer, SegmentPlan
from baton.debug.explain.listing import Line, Lister
from baton.graph import Function, Module
from baton.loops import Kernel

PACKING = "pack_contractions"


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
    packing: tuple[Function, Function] | None
    """The graph before and after its contractions were given plans."""


class Recorder(Observer):
    def __init__(self) -> None:
        self.users_passes: list[PassRun] = []
        self.segments: list[Recorded] = []
        self.kernels: dict[str, Kernel] = {}
        """By symbol."""
        self.llvm_ir = ""
        self._lister, self._lines, self._start = Lister(), list[Line](), 0.0
        self._passes: list[PassRun] = []
        self._packing: list[Function] = []
        self._new_kernels: dict[int, Kernel] = {}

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
        if not self._passes:
            self._lines = self._lister.function(function)
        if name == PACKING:
            self._packing = [function]
        self._start = time.perf_counter()

    def after_pass(self, name: str, function: Function) -> None:
        seconds, before = time.perf_counter() - self._start, self._lines
        self._lines = self._lister.function(function)
        self._passes.append(PassRun(name, before, self._lines, seconds))
        if name == PACKING:
            self._packing.append(function)

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        self._new_kernels[done - 1] = kernel

    def after_segment(self, plan: SegmentPlan) -> None:
        self.kernels |= {plan.symbols[position]: kernel for position, kernel in self._new_kernels.items()}
        packing = (self._packing[0], self._packing[1]) if self._packing else None
        # Tuning fills the same mapping again for the next segment.
        plan = replace(plan, options=replace(plan.options, plans=dict(plan.options.plans)))
        self.segments.append(Recorded(plan, self._passes, packing))
        self._passes, self._packing, self._new_kernels = [], [], {}

    def before_machine_code(self, llvm_ir: str) -> None:
        self.llvm_ir = llvm_ir
