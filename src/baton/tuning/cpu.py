"""The CPU back end, as tuning sees it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from baton import ops
from baton.backends.cpu import packing, plans
from baton.backends.cpu.narrowing import narrowed
from baton.backends.cpu.target import CpuTarget
from baton.backends.plans import key_of
from baton.compiler.options import Observer, Options, SegmentPlan
from baton.compiler.pipeline import compile_module
from baton.graph import Call, Function, Module, Node, Var, substitute, walk
from baton.loops import Kernel
from baton.runtime.program import Program
from baton.tuning.backend import Conditions, Planner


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
        return plans.default_plan(call, self.target, self._is_exact(call))

    def candidates(self, call: Call) -> Iterable[plans.Plan]:
        return plans.candidates(call, self.target, self._is_exact(call))

    def _is_exact(self, call: Call) -> bool:
        return self.level < 3 or narrowed(call, self.target, self.precision).dot > 1

    def as_in_a_network(self, function: Function) -> Function:
        """Between convolutions, channels stay in blocks. The conversions added here cancel the packing's."""
        convolutions = [n for n in walk(function.body) if n.head is ops.conv]
        if self.level < 3 or not convolutions:
            return function

        def in_blocks(x: Node) -> Node:
            is_image = x.rank == convolutions[0].rank and all(x is not n.operands[1] for n in convolutions)
            if not is_image or not isinstance(x.shape[1], int) or x.shape[1] < self.target.lanes(x.dtype):
                return x
            return ops.to_blocks(x, block=packing.channel_block(x.shape[1], x.dtype, self.target))

        params = {x: Var(x.name, type=in_blocks(x).type) for x in function.params}
        values = {x: new if new.type is x.type else ops.from_blocks(new) for x, new in params.items()}
        return Function(tuple(params.values()), in_blocks(substitute(function.body, values)))

    def compile(self, module: Module, planner: Planner, observer: Observer | None = None) -> Program:
        planning = _Planning(planner, observer or Observer())
        return compile_module(
            module,
            Options(
                self.target, self.level, precision=self.precision, plans=planning.plans, observer=planning
            ),
        )


class _Planning(Observer):
    """Fills `plans` just before a segment reads them, when the calls that they must fit are known."""

    def __init__(self, planner: Planner, observer: Observer) -> None:
        self.plans: dict[str, plans.Plan] = {}
        self._planner, self._observer = planner, observer

    def before_pass(self, name: str, function: Function) -> None:
        if name == packing.pack_contractions.__name__:
            self.plans.clear()
            self.plans.update(self._planner(function))
        self._observer.before_pass(name, function)

    def after_pass(self, name: str, function: Function) -> None:
        self._observer.after_pass(name, function)

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        self._observer.after_kernel(kernel, done, total)

    def after_segment(self, plan: SegmentPlan) -> None:
        self._observer.after_segment(plan)

    def before_machine_code(self, llvm_ir: str) -> None:
        self._observer.before_machine_code(llvm_ir)
