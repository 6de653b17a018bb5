"""Which plan of which kernel to measure next: a climb from the best so far, one field at a time."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from baton.backends.plans import Plan
from baton.tuning.records import Outcome

_Change = tuple[str, Any, Any]
"""A field, its value, and a new one."""

# A move's cost is about the fraction by which it is expected to slow the kernel.
_COST_OF_REPEATING_A_FIELD = 0.03
_COST_OF_A_LONG_STEP = 0.01
_WORST_CHANGE = 0.2
_MOST_FAILURES_IN_A_ROW = 8


class Climb:
    """The search for one kernel's plan. None stands for the default."""

    def __init__(
        self, key: str, calls: int, default: Plan, candidates: Iterable[Plan], first: Plan | None
    ) -> None:
        self.key, self.calls, self.default = key, calls, default
        self.best: Plan | None = None
        self.ratio = 1.0
        self.seconds: float | None = None
        """The default's."""
        self.in_flight = self.failures_in_a_row = 0
        self._fields = [field.name for field in fields(default)]
        self._first = [None, first]
        self._untried = dict.fromkeys([None, *(plan for plan in candidates if plan != default)])
        self._fruitless = Counter[str]()
        self._tries = 0

    @property
    def has_work(self) -> bool:
        """Until the default has run, there is no answer to check a plan against."""
        is_sound = self.seconds is not None and self.failures_in_a_row < _MOST_FAILURES_IN_A_ROW
        return None in self._untried or (is_sound and bool(self._untried))

    @property
    def promise(self) -> float:
        """The time that it takes in the model, discounted by the tries that have come to nothing."""
        if self.seconds is None:
            return math.inf
        return self.calls * self.seconds * self.ratio / (2 + self._fruitless.total() + self._tries / 2)

    def take(self, experience: dict[_Change, list[float]]) -> Plan | None:
        plan = next(iter([x for x in self._first if x in self._untried] or [self._nearest(experience)]))
        del self._untried[plan]
        return plan

    def _nearest(self, experience: dict[_Change, list[float]]) -> Plan:
        def cost(plan: Plan) -> float:
            return sum(
                _COST_OF_REPEATING_A_FIELD * self._fruitless[change[0]]
                + _COST_OF_A_LONG_STEP * _distance(*change[1:])
                + statistics.fmean([0, *experience.get(change, ())])
                for change in moves[plan]
            )

        moves = {plan: self.changes(plan) for plan in self._untried}
        fewest = min(map(len, moves.values()))
        return min((plan for plan in moves if len(moves[plan]) == fewest), key=cost)

    def changes(self, plan: Plan) -> list[_Change]:
        base = self.best or self.default
        pairs = [(name, getattr(base, name), getattr(plan, name)) for name in self._fields]
        return [pair for pair in pairs if pair[1] != pair[2]]

    def learn(self, plan: Plan | None, outcome: Outcome, seconds: float | None, ratio: float | None) -> None:
        self._untried.pop(plan, None)
        if plan is None:
            self.seconds = seconds
            return
        self._tries += 1
        if self.seconds and seconds and ratio:
            self.seconds = min(self.seconds, seconds / ratio)  # Noise only ever adds time.
        if outcome is Outcome.FASTER and ratio:
            self.best, self.ratio = plan, ratio
            self._fruitless.clear()
        else:
            self._fruitless.update(name for name, _, _ in self.changes(plan))


class Search:
    """What a change did for one kernel decides how soon it is tried on the others."""

    def __init__(self, climbs: Iterable[Climb]) -> None:
        self.climbs = {climb.key: climb for climb in climbs}
        self._experience: dict[_Change, list[float]] = defaultdict(list)

    def take(self) -> tuple[Climb, Plan | None] | None:
        ready = [climb for climb in self.climbs.values() if climb.has_work]
        if not ready:
            return None
        climb = max(ready, key=lambda climb: climb.promise / (1 + 3 * climb.in_flight))
        climb.in_flight += 1
        return climb, climb.take(self._experience)

    def learn(
        self, climb: Climb, plan: Plan | None, outcome: Outcome, seconds: float | None, ratio: float | None
    ) -> None:
        if plan is not None and len(changes := climb.changes(plan)) == 1:
            loss = math.log(ratio / climb.ratio) if ratio else _WORST_CHANGE
            self._experience[changes[0]].append(min(loss, _WORST_CHANGE))
        climb.learn(plan, outcome, seconds, ratio)


def _distance(old: Any, new: Any) -> float:
    """Zero or None leaves a choice to the template, and so says nothing of which values are near."""
    are_sizes = all(type(x) is int and x > 0 for x in (old, new))
    return abs(math.log2(new / old)) if are_sizes else 0
