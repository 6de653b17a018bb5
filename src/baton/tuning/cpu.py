"""The CPU back end, as tuning sees it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from baton.backends.cpu import packing, plans
from baton.backends.cpu.narrowing import narrowed
from baton.backends.cpu.target import CpuTarget
from baton.backends.plans import key_of
from baton.compiler.options import Observer, Options
from baton.graph import Call, Function, Module, Node
from baton.runtime.program import Program
from baton.tuning.backend import Conditions, Planner
from baton.tuning.pipeline import compile_planned, with_blocked_images


@functools.cache
def host_name() -> str:
    """A virtual machine may say no more than "AMD EPYC", so LLVM's name for the core goes with it."""
    found = None
    with contextlib.suppress(OSError):
        found = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    core = str(llvm.get_host_cpu_name())
    return f"{found[1].strip()} ({core})" if found else core


@dataclass(frozen=True)
class CpuBackend:
    target: CpuTarget
    level: int
    precision: str | None
    name: str

    @property
    def conditions(self) -> Conditions:
        features = " ".join(sorted(self.target.features))
        return Conditions(self.name, features, self.target.cores, self.precision, self.level)

    def accepts(self, conditions: Conditions) -> bool:
        """Code for a named target is meant for another machine, so this one's name says nothing."""
        is_for_host = self.target == CpuTarget.host(self.target.cores)
        return self.conditions == (conditions if is_for_host else replace(conditions, name=self.name))

    def planned_calls(self, function: Function) -> list[Call]:
        return packing.planned_calls(function)

    def key_of(self, call: Call) -> str:
        return key_of(call)

    def default_plan(self, call: Call) -> plans.Plan:
        speed = narrowed(call, self.target, self.precision).dot
        return plans.default_plan(call, self.target, exact=self.level < 3, speed=speed)

    def candidates(self, call: Call) -> Iterable[plans.Plan]:
        return plans.candidates(call, self.target, exact=self.level < 3)

    def as_in_a_network(self, function: Function) -> Function:
        def block_of(x: Node) -> int | None:
            channels = int(x.shape[1])
            is_few = channels < self.target.lanes(x.dtype)
            return None if is_few else packing.channel_block(channels, x.dtype, self.target)

        return with_blocked_images(function, block_of) if self.level == 3 else function

    def compile(self, module: Module, planner: Planner, observer: Observer | None = None) -> Program:
        options = Options(self.target, self.level, precision=self.precision)
        return compile_planned(module, options, planner, observer)
