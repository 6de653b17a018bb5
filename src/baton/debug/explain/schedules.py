"""The parts of a report that depend on the back end: a kernel's code, its schedule, and the reasons."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from baton.backends.groups import Group
from baton.graph import Fusion
from baton.loops import Kernel, LoopKind, ir
from baton.scalar import Extent

GENERIC = "loops"


@dataclass(frozen=True)
class Estimate:
    plan: str
    cost: float
    is_chosen: bool


@dataclass(frozen=True)
class Choice:
    topic: str
    chosen: str
    why: str
    estimates: Sequence[Estimate] = ()


@dataclass(frozen=True)
class Schedule:
    template: str
    choices: Sequence[Choice]


class TargetView(Protocol):
    title: str
    """Of its code."""
    lexer: str
    code: Mapping[str, Sequence[str]]
    """By symbol."""

    def arithmetic(self, group: Group) -> Extent: ...

    def schedule(self, symbol: str, group: Group, kernel: Kernel) -> Schedule: ...


def why_generic(group: Group) -> str:
    if group.anchors:
        names = " and ".join(call.op.short_name for call in group.anchors)
        return f"No template takes {names} with these shapes at this level, so it has generic loops."
    if any(call.op.fusion is Fusion.OPAQUE for call in group.members):
        return "The operator fuses with nothing, and runs as its definition is written."
    if any(call.op.fusion is Fusion.REDUCTION for call in group.members):
        return "It reduces, but has no matrix product or convolution for a template to take."
    return "Each element is computed apart from the others, in one sweep over the result."


def nests(kernel: Kernel, kind: LoopKind) -> list[list[ir.For]]:
    """Each run of directly nested loops of this kind, outermost first."""
    found: list[list[ir.For]] = []
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, ir.For) and stmt.kind is kind:
            if found and found[-1][-1].body is stmt:
                found[-1].append(stmt)
            else:
                found.append([stmt])
    return found


def counted(number: Extent, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
