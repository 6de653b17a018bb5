"""What a compilation is asked to do."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from baton.backends.cpu.plans import Plan
from baton.backends.cpu.target import CpuTarget
from baton.graph import Function
from baton.loops import Kernel


class Observer:
    """Told of each stage as it is reached. A progress bar is one, and so is a dump."""

    def before_pass(self, name: str, function: Function) -> None:
        pass

    def after_pass(self, name: str, function: Function) -> None:
        pass

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        pass

    def before_machine_code(self, llvm_ir: str) -> None:
        pass


@dataclass(frozen=True)
class Options:
    target: CpuTarget
    level: int = 3
    disabled: Collection[str] = ()
    """Names of optional passes to leave out."""
    required: Collection[str] = ()
    """Names of passes to run whatever the level."""
    precision: str | None = None
    plans: Mapping[str, Plan] = field(default_factory=dict)
    """From tuning, for the contractions that have been measured."""
    observer: Observer = field(default_factory=Observer)
    verify: bool = field(default_factory=lambda: os.environ.get("BATON_VERIFY", "0") != "0")
    """Whether to check the graph after every pass, and every kernel for races."""
