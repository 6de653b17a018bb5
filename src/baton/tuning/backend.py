"""All that tuning knows of a back end. A plan is any frozen dataclass whose fields JSON can hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from baton.compiler.options import Observer
from baton.graph import Call, Function, Module
from baton.runtime.program import Program

Plan: TypeAlias = Any
Planner: TypeAlias = Callable[[Function], Mapping[str, Plan]]
"""Gives plans by key, for each segment as it stands just before they are used."""


@dataclass(frozen=True)
class Conditions:
    """A measurement holds only under these."""

    name: str
    features: str
    threads: int
    precision: str | None
    opt_level: int

    @property
    def is_gpu(self) -> bool:
        return self.features.startswith("sm_")

    def __str__(self) -> str:
        detail = self.features if self.is_gpu else f"{self.threads} thread{'s' * (self.threads != 1)}"
        precision = f", precision {self.precision}" if self.precision else ""
        return f"{self.name}, {detail}, level {self.opt_level}{precision}"


class Backend(Protocol):
    """It is pickled, to go to the processes that measure."""

    @property
    def conditions(self) -> Conditions: ...

    def accepts(self, conditions: Conditions) -> bool:
        """Whether what was measured under `conditions` holds here."""

    def planned_calls(self, function: Function) -> list[Call]: ...

    def key_of(self, call: Call) -> str: ...

    def default_plan(self, call: Call) -> Plan: ...

    def candidates(self, call: Call) -> Iterable[Plan]: ...

    def as_in_a_network(self, function: Function) -> Function:
        """A kernel that has been cut out, taking and giving the layouts that its neighbours would."""

    def compile(self, module: Module, planner: Planner, observer: Observer | None = None) -> Program: ...


def fitting_plan(backend: Backend, call: Call, fields: Mapping[str, Any]) -> Plan | None:
    """The plan that a record describes, if the back end offers it. No other is known to be legal."""
    default = backend.default_plan(call)
    try:
        wanted = type(default)(**{n: tuple(x) if isinstance(x, list) else x for n, x in fields.items()})
    except (TypeError, ValueError):
        return None
    return default if wanted == default else next((x for x in backend.candidates(call) if x == wanted), None)
