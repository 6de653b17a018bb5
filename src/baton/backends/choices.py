"""The choices that went into a kernel, each with its reason, as `baton explain` shows them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from baton.loops import Kernel, LoopKind, ir
from baton.scalar import Extent

GENERIC = "loops"
"""The name that is shown as the template of a kernel with generic loops."""


@dataclass(frozen=True)
class Estimate:
    """What the cost model expects of one plan."""

    plan: str
    cost: float
    is_chosen: bool


@dataclass(frozen=True)
class Choice:
    """One decision about a kernel: what it concerns, what was chosen, and why."""

    topic: str
    chosen: str
    why: str
    estimates: Sequence[Estimate] = ()


def nests(kernel: Kernel, kind: LoopKind) -> list[list[ir.For]]:
    """Return each run of directly nested loops of this kind, outermost first."""
    found: list[list[ir.For]] = []
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, ir.For) and stmt.kind is kind:
            if found and found[-1][-1].body is stmt:
                found[-1].append(stmt)
            else:
                found.append([stmt])
    return found


def counted(number: Extent, noun: str) -> str:
    """Return a number with its noun, as in "1 row" and "2 rows"."""
    return f"{number} {noun}{'s' * (number != 1)}"
