"""What a back end makes of one kernel: its code, and what a program must know in order to call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from baton.backends.choices import Choice
from baton.base.span import Span
from baton.runtime.callbacks import Callback
from baton.runtime.program import Check, DeviceCode, Launch
from baton.scalar import Expr, Extent


@dataclass(frozen=True, slots=True)
class Fault:
    """A run-time check in a kernel. The code reports which one failed by its number."""

    what: str
    origin: Span | None
    is_index: bool

    def at(self, span: Span | None) -> Check:
        """Return the check for one call of the kernel. Equal groups share a kernel, but not their spans."""
        return Check(self.what, self.is_index, tuple(span.excerpt()) if span else ())


@dataclass(frozen=True)
class Grid:
    """One launch on a device."""

    function: str
    blocks: Expr
    threads: int
    shared_bytes: int
    operands: Sequence[int]
    """Positions among the kernel's buffers, then its scratch, then its scalars."""
    starts_early: bool = False
    """Whether it waits for earlier launches by itself, so the device may start it before they end."""

    def launch(self, blocks: int, operands: Sequence[int]) -> Launch:
        """Return it as a program holds it, given the words that have its blocks and its operands."""
        return Launch(
            self.function, self.threads, self.shared_bytes, blocks, tuple(operands), self.starts_early
        )


@dataclass(frozen=True)
class Artifact:
    """A compiled kernel, with what a program must know in order to call it.

    `Backend.render` gives the fields as far as `callbacks`, and the compiler fills in the rest.
    """

    symbol: str
    source: str
    faults: Sequence[Fault] = ()
    scratch: Sequence[Extent] = ()
    """The bytes of each temporary that the kernel needs from the arena."""
    grids: Sequence[Grid] = ()
    callbacks: Sequence[Callback] = ()
    name: str = ""
    scalars: Sequence[Expr] = ()
    """What to pass for each of the kernel's scalar parameters."""
    operations: Extent = 0
    bytes_moved: Extent = 0
    choices: Sequence[Choice] = ()
    code: bytes = b""
    """What `Backend.compile` made of the source."""


def as_device_code(
    kind: str, artifacts: Sequence[Artifact], source: str, architecture: int = 0
) -> DeviceCode:
    """Gather the code of kernels that have grids, for the device called `kind`."""
    functions = tuple([tuple([grid.function for grid in x.grids]) for x in artifacts])
    sizes, code = tuple([len(x.code) for x in artifacts]), b"".join(x.code for x in artifacts)
    return DeviceCode(architecture, source, functions, sizes, code, kind)
