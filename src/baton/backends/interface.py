"""All that the rest of Baton knows of a back end. docs/back-ends.md shows how to write one."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from baton.backends.artifacts import Artifact
from baton.backends.choices import Choice
from baton.backends.groups import Group
from baton.backends.plans import Decision, Plan
from baton.base.errors import UnsupportedError, did_you_mean
from baton.graph import Call, Function, Node, Operator
from baton.loops import Kernel
from baton.runtime.program import DeviceCode
from baton.scalar import Expr, Extent

Pass = Callable[[Function], Function]


class Target(Protocol):
    """A frozen dataclass that describes a machine."""

    @property
    def kind(self) -> str:
        """The name of its back end in `BACKENDS`."""


T = TypeVar("T", bound=Target)


@dataclass(frozen=True)
class Backend(ABC, Generic[T]):
    """A target's passes, plans, templates and code generation, at one level and precision.

    It has no state, so what it makes of a group depends on nothing but the group and these fields. Only the
    abstract methods are needed for a back end to work.
    """

    target: T
    level: int = 3
    precision: str | None = None

    runs_on_host: ClassVar[bool] = False
    """Whether its kernels are the host's machine code. Otherwise a runtime `Device` launches their grids."""
    keeps_float32: ClassVar[bool] = True
    """Whether a 16-bit ONNX graph keeps float32 between its nodes."""
    compiles_in_batches: ClassVar[bool] = False
    """Whether `compile` wants all of a program's sources at once, because it has threads of its own."""
    language: ClassVar[tuple[str, str]] = ("Source", "text")
    """What to call its listings, and the name of the Pygments lexer for them."""

    @staticmethod
    @abstractmethod
    def parse(text: str, cores: int) -> Target:
        """Read a target string. `cores` is how many threads of the host the model will have."""

    def __str__(self) -> str:
        return self.target.kind

    # The graph.

    def passes_before_folding(self) -> list[Pass]:
        """Return the passes of level 3 that need to see weights before constants are folded."""
        return []

    def passes_after_fusion(self) -> list[Pass]:
        """Return the passes of level 3 that rearrange fused groups."""
        return []

    def planned_calls(self, function: Function) -> list[Call]:
        """Return the contractions that need a plan."""
        return []

    def estimates(self, call: Call) -> Mapping[Plan, float]:
        """Return the cost of each plan worth considering. At least one must suit any weights."""
        return {None: 0}

    def packed(self, call: Call, plan: Plan) -> Node | None:
        """Rewrite a call with its operands laid out for `plan`. Return None if that does not suit them."""
        return call

    @property
    def packed_panel_width(self) -> int:
        """How many rows of quantised weights its kernels want side by side."""
        return 1

    @property
    def usual_channel_block(self) -> int | None:
        """How many channels of a float32 image its convolutions keep together, if they block them."""
        return None

    def lay_out_unplanned(self, function: Function) -> Function:
        """Give the back end's layouts to the calls that need no plan."""
        return function

    # Kernels.

    @property
    def templates(self) -> Mapping[tuple[Operator, ...], Callable[..., Any]]:
        """The templates that `kernel_of` chooses among, by a group's contractions."""
        return {}

    @abstractmethod
    def kernel_of(self, group: Group) -> Kernel:
        """Write a group's loops."""

    def legalized(self, e: Expr) -> Expr:
        """Rewrite an expression in the operations that the target has."""
        return e

    @abstractmethod
    def render(self, kernel: Kernel, symbol: str, thorough: bool) -> Artifact:
        """Write a kernel's source. Every name that it defines must start with `symbol`.

        With `thorough`, the kernel is first verified for races.
        """

    def review(self, kernel: Kernel) -> None:
        """Warn of what will be slow in a kernel that the user has scheduled."""

    @abstractmethod
    def compile(self, sources: Sequence[str]) -> list[bytes]:
        """Compile the source of each artifact."""

    def toolchain(self) -> str:
        """Name the versions of whatever `compile` calls, which the cache must tell apart."""
        return ""

    @property
    def host(self) -> Backend[Any]:
        """The back end of the code that checks extents and lays out memory. It asks nothing of the CPU."""
        return backend_of(parse_target("llvm -mcpu=generic", 1))

    def device_code(self, artifacts: Sequence[Artifact]) -> DeviceCode | None:
        """Gather a program's kernels for its device."""
        return None

    def require_device(self) -> None:
        """Raise a `DeviceError` if this machine lacks the device."""

    # Tuning.

    def candidates(self, call: Call) -> Iterable[Plan]:
        """Return every plan that is worth measuring."""
        return filter(None, self.estimates(call))

    def channel_block(self, image: Node) -> int | None:
        """Return how many channels lie together in an image between two convolutions, if it is blocked."""
        return None

    def machine_name(self) -> str:
        """Name this machine's processor, for tuning records."""
        return self.target.kind

    @property
    def is_for_this_machine(self) -> bool:
        """Whether the target was read from this machine, rather than named."""
        return True

    @property
    def capabilities(self) -> tuple[str, int]:
        """The instructions and the number of threads that a measurement depends on."""
        return "", 1

    # Explaining.

    def describe_plan(self, decision: Decision, call: Call) -> Choice:
        """Put into words the decision that `packed` made `call` from."""
        return Choice("Plan", str(decision.plan), decision.reason)

    def describe_loops(self, kernel: Kernel, artifact: Artifact) -> Iterable[Choice]:
        """Say how a kernel uses vectors and threads."""
        return ()

    def listing(self, artifact: Artifact) -> list[str]:
        """Return the lines of a kernel's code that are worth reading."""
        return artifact.source.splitlines()

    def arithmetic(self, group: Group) -> Extent:
        """Count the operations that a group's kernel does."""
        return group.arithmetic


_CPU, _CUDA = "baton.backends.cpu.backend:CpuBackend", "baton.backends.cuda.backend:CudaBackend"

BACKENDS = {"cpu": _CPU, "llvm": _CPU, "c": _CPU, "cuda": _CUDA, "nvptx": _CUDA}
"""Where each back end's class is, by the first word of a target. It is imported when it is first used."""


def backend_class(target: str) -> type[Backend[Any]]:
    """Find the back end that a target string names."""
    if (kind := next(iter(target.split()), "")) not in BACKENDS:
        hint = (
            did_you_mean("cuda" if kind == "gpu" else kind, [*BACKENDS, "reference"])
            or "the targets are 'cpu', 'cuda', 'reference' and 'llvm ...'"
        )
        raise UnsupportedError(f"there is no target {target!r}", hint=hint)
    module, name = BACKENDS[kind].split(":")
    found: type[Backend[Any]] = getattr(importlib.import_module(module), name)
    return found


def parse_target(text: str, cores: int) -> Target:
    """Read a target string, such as "cpu" or "cuda -arch=sm_90", with the back end that it names."""
    return backend_class(text).parse(text, cores)


def backend_of(target: Target, level: int = 3, precision: str | None = None) -> Backend[Any]:
    return backend_class(target.kind)(target, level, precision)
