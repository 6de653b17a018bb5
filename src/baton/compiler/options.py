"""What a compilation is asked to do."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton.backends.cpu.target import CpuTarget
from baton.backends.cuda.target import CudaTarget
from baton.compiler.memory import Slot
from baton.graph import Apply, Function, Node
from baton.loops import Kernel
from baton.scalar import Extent


@dataclass(frozen=True)
class SegmentPlan:
    """What a segment will do, and where. A value is a node, with the position of one of its results."""

    fused: Function
    steps: Sequence[Apply]
    symbols: Sequence[str]
    """Of each step's kernel."""
    reads: Mapping[Apply, Sequence[tuple[Node, int]]]
    writes: Mapping[Node, Sequence[tuple[Node, int]]]
    results: Sequence[tuple[Node, int]]
    sizes: Mapping[tuple[Node, int], Extent]
    """In bytes, of each value that a step writes. A kernel's scratch has a negative position."""
    slots: Mapping[Hashable, Slot]
    options: Options


class Observer:
    """Told of each stage as it is reached. A progress bar is one, and so is a dump."""

    def before_pass(self, name: str, function: Function) -> None:
        pass

    def after_pass(self, name: str, function: Function) -> None:
        pass

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        pass

    def after_segment(self, plan: SegmentPlan) -> None:
        pass

    def before_machine_code(self, llvm_ir: str) -> None:
        pass


class Forwarding(Observer):
    """One that tells `inner` of each stage too."""

    def __init__(self, inner: Observer | None) -> None:
        self._inner = inner or Observer()

    def before_pass(self, name: str, function: Function) -> None:
        self._inner.before_pass(name, function)

    def after_pass(self, name: str, function: Function) -> None:
        self._inner.after_pass(name, function)

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        self._inner.after_kernel(kernel, done, total)

    def after_segment(self, plan: SegmentPlan) -> None:
        self._inner.after_segment(plan)

    def before_machine_code(self, llvm_ir: str) -> None:
        self._inner.before_machine_code(llvm_ir)


@dataclass(frozen=True)
class Options:
    target: CpuTarget | CudaTarget
    level: int = 3
    disabled: Collection[str] = ()
    """Names of optional passes to leave out."""
    required: Collection[str] = ()
    """Names of passes to run whatever the level."""
    precision: str | None = None
    plans: Mapping[str, Any] = field(default_factory=dict)
    """From tuning, for the contractions that have been measured."""
    observer: Observer = field(default_factory=Observer)
    verify: bool = field(default_factory=lambda: os.environ.get("BATON_VERIFY", "0") != "0")
    """Whether to check the graph after every pass, and every kernel for races."""
