"""What a back end says of a kernel once it has written its code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from baton.base.span import Span
from baton.runtime.program import Check
from baton.scalar import Expr, Extent


@dataclass(frozen=True, slots=True)
class Fault:
    """A run-time check in a kernel. The code reports which one failed by its number."""

    what: str
    origin: Span | None
    is_index: bool

    def at(self, span: Span | None) -> Check:
        """As a program keeps it. Equal groups share a kernel, so each of its calls has a place of its own."""
        return Check(self.what, self.is_index, tuple(span.excerpt()) if span else ())


@dataclass(frozen=True)
class Grid:
    """One launch on a GPU."""

    function: str
    blocks: Expr
    threads: int
    shared_bytes: int
    operands: Sequence[int]
    """Positions among the kernel's buffers, then its scratch, then its scalars."""


@dataclass(frozen=True)
class Written:
    symbol: str
    faults: Sequence[Fault]
    scratch: Sequence[Extent] = ()
    """The bytes of each temporary that it needs from the arena."""
    grids: Sequence[Grid] = ()
