"""The parts of a report that the back end gives: a kernel's code, its schedule, and the reasons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from baton.backends.choices import Choice
from baton.backends.groups import Group
from baton.backends.interface import Backend
from baton.debug.explain.recorder import Recorder
from baton.loops import Kernel
from baton.scalar import Extent


@dataclass(frozen=True)
class Choices:
    template: str
    choices: Sequence[Choice]


class TargetView:
    """Reads what the planner and the templates noted. It decides nothing again."""

    def __init__(self, recorder: Recorder, backend: Backend[Any]) -> None:
        self._backend, (self.title, self.lexer) = backend, backend.language
        self._plans = [segment.plan for segment in recorder.segments]
        self._artifacts = {x.symbol: x for plan in self._plans for x in plan.artifacts}
        self.code = {symbol: backend.listing(artifact) for symbol, artifact in self._artifacts.items()}

    def arithmetic(self, group: Group) -> Extent:
        return self._backend.arithmetic(group)

    def schedule(self, symbol: str, group: Group, kernel: Kernel) -> Choices:
        template, *noted = (artifact := self._artifacts[symbol]).choices
        plans = [
            self._backend.describe_plan(decision, call)
            for call in group.anchors
            if (decision := next(filter(None, (plan.decisions.of(call) for plan in self._plans)), None))
        ]
        loops = self._backend.describe_loops(kernel, artifact)
        return Choices(template.chosen, [template, *plans, *noted, *loops])
