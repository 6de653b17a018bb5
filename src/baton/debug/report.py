"""What `baton.check` found."""

from __future__ import annotations

import shlex
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from baton.base.display import Displayed
from baton.graph import Call, Module, walk

_MOST_LINES = 40


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Displayed):
    language = "text"

    fault: str | None = None
    """What went wrong."""
    culprit: str | None = None
    """The name of the step at fault."""
    kind: str | None = None
    """What that is: a "pass", a "rule", a "template", an "operator", or a "stage" of the compiler."""
    blame: str | None = None
    """The same in words, with the pass or the kernel in which it went wrong."""
    reduced: Module | None = None
    reduced_inputs: dict[str, Any] = field(default_factory=dict)
    reduced_fault: str | None = None
    is_cut_short: bool = False
    """Whether the time for shrinking ran out."""
    reproducer: Path | None = None
    operators: int = 0
    """In the whole program."""
    largest_error: float = 0.0
    """As a fraction of an output's largest magnitude."""
    has_grown: bool = False
    """Whether rounding has grown past the tolerance of a single operator."""
    first_non_finite: str | None = None

    @property
    def ok(self) -> bool:
        return self.fault is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "<Report: ok>" if self.ok else f"<Report: {self.blame} is at fault>"

    def __str__(self) -> str:
        lines = self._agreement() if self.ok else self._fault()
        return "\n".join(lines + [f"note: {self.first_non_finite}"] * bool(self.first_non_finite))

    def _agreement(self) -> list[str]:
        lines = [f"ok: {_operators(self.operators)} checked against the reference"]
        lines.append(f"  the largest difference is {self.largest_error:.2g} of an output's largest value")
        return lines + ["  that is rounding, which the program magnifies"] * self.has_grown

    def _fault(self) -> list[str]:
        assert self.reduced is not None
        calls = [n for n in walk(*self.reduced.functions.values()) if isinstance(n, Call)]
        lines = [f"fault: {self.fault}", f"culprit: {self.blame}"]
        if self.reduced_fault != self.fault or len(calls) < self.operators:
            lines.append(
                f"reduced from {_operators(self.operators)} to {len(calls)}, where {self.reduced_fault}"
            )
        if self.is_cut_short:
            lines.append("the time for shrinking ran out; with more seconds it may get smaller")
        text = str(self.reduced).splitlines()
        shown = text[:_MOST_LINES] + [f"... and {len(text) - _MOST_LINES} more lines"] * (
            len(text) > _MOST_LINES
        )
        lines += ["", textwrap.indent("\n".join(shown), "  "), ""]
        places = dict.fromkeys(str(call.span) for call in calls if call.span)
        lines += [f"from {place}" for place in list(places)[:5] if not place.startswith("<text>")]
        return lines + [f"to reproduce: python {shlex.quote(str(self.reproducer))}"] * bool(self.reproducer)


def _operators(count: int) -> str:
    return f"{count} operator{'s' * (count != 1)}"
