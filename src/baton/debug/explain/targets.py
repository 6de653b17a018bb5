"""The parts of a report that depend on the back end: its code, and its reasons."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol

from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.target import CpuTarget
from baton.backends.groups import Group
from baton.debug.explain.excerpts import assembly_by_kernel
from baton.debug.explain.recorder import Recorder
from baton.debug.explain.schedules import Choice, Schedule, algorithms_of, cpu_schedule
from baton.loops import Kernel


class TargetView(Protocol):
    description: str
    title: str
    """Of its code."""
    lexer: str
    code: Mapping[str, Sequence[str]]
    """By symbol."""

    def schedule(self, group: Group, kernel: Kernel) -> Schedule: ...


class CpuView:
    title, lexer = "Assembly", "gas"

    def __init__(self, recorder: Recorder, target: CpuTarget, description: str) -> None:
        self._target, self.description = target, description
        self._algorithms: dict[Hashable, Choice] = {}
        for segment in recorder.segments:
            if segment.packing:
                self._algorithms |= algorithms_of(*segment.packing, segment.plan.options, target)
        assembly = _Finished(target, recorder.llvm_ir).assembly()
        self.code: Mapping[str, Sequence[str]] = assembly_by_kernel(assembly, recorder.kernels)

    def schedule(self, group: Group, kernel: Kernel) -> Schedule:
        return cpu_schedule(group, kernel, self._algorithms, self._target)


class _Finished(ModuleText):
    """The very text that the model's machine code came from."""

    def __init__(self, target: CpuTarget, llvm_ir: str) -> None:
        super().__init__(target)
        self._llvm_ir = llvm_ir

    def __str__(self) -> str:
        return self._llvm_ir
