"""What a compilation is asked to do."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton.backends.artifacts import Artifact
from baton.backends.interface import Backend, Target, backend_of
from baton.compiler.donation import Donation
from baton.compiler.memory import Slot
from baton.compiler.observer import Observer as Observer
from baton.compiler.planning import Decisions, Planner
from baton.graph import Apply, Function, Node
from baton.loops import Kernel
from baton.scalar import Extent


@dataclass(frozen=True)
class SegmentPlan:
    """What a segment will do, and where. A value is a node, with the position of one of its results."""

    fused: Function
    steps: Sequence[Apply]
    artifacts: Sequence[Artifact]
    """The kernel of each step."""
    decisions: Decisions
    reads: Mapping[Apply, Sequence[tuple[Node, int]]]
    writes: Mapping[Node, Sequence[tuple[Node, int]]]
    results: Sequence[tuple[Node, int]]
    sizes: Mapping[tuple[Node, int], Extent]
    """The size in bytes of each value that a step writes. A kernel's scratch has a negative position."""
    slots: Mapping[Hashable, Slot]
    options: Options

    @property
    def symbols(self) -> list[str]:
        return [artifact.symbol for artifact in self.artifacts]


class Forwarding(Observer):
    """An observer that tells `inner` of each stage too."""

    def __init__(self, inner: Observer | None) -> None:
        self._inner = inner or Observer()

    def before_pass(self, name: str, function: Function) -> None:
        self._inner.before_pass(name, function)

    def after_pass(self, name: str, function: Function) -> None:
        self._inner.after_pass(name, function)

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        self._inner.after_kernel(kernel, done, total)

    def before_compiling(self, done: int, total: int) -> None:
        self._inner.before_compiling(done, total)

    def after_segment(self, plan: SegmentPlan) -> None:
        self._inner.after_segment(plan)

    def before_machine_code(self, llvm_ir: str) -> None:
        self._inner.before_machine_code(llvm_ir)


@dataclass(frozen=True)
class Options:
    """The settings of one compilation."""

    target: Target
    level: int = 3
    disabled: Collection[str] = ()
    """Names of optional passes to leave out."""
    required: Collection[str] = ()
    """Names of passes to run whatever the level."""
    precision: str | None = None
    planner: Planner = lambda _: {}
    typical: Mapping[str, int] = field(default_factory=dict)
    """The usual size of symbolic extents, by name."""
    donated: Mapping[str, Donation] = field(default_factory=dict)
    """The inputs whose memory the program may overwrite, by name."""
    overwrites: Mapping[int, str] = field(default_factory=dict)
    """For the positions of some results, the name of an input that each may be written over."""
    observer: Observer = field(default_factory=Observer)
    verify: bool = field(default_factory=lambda: os.environ.get("BATON_VERIFY", "0") != "0")
    """Whether to check the graph after every pass, and every kernel for races."""

    @property
    def backend(self) -> Backend[Any]:
        return backend_of(self.target, self.level, self.precision)
