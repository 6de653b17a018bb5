"""A back end on one machine, with all that tuning asks of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from baton import ops
from baton.backends.interface import Backend
from baton.backends.plans import Plan, decisions
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module
from baton.compiler.planning import Planner
from baton.graph import Call, Function, Module, Node, Var, substitute, walk
from baton.runtime.program import Program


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


@dataclass(frozen=True)
class Tunable:
    """A back end, and the name of the machine that measures. It is pickled, to go to other processes."""

    backend: Backend[Any]
    machine: str
    typical: tuple[tuple[str, int], ...] = ()

    @property
    def conditions(self) -> Conditions:
        return Conditions(
            self.machine, *self.backend.capabilities, self.backend.precision, self.backend.level
        )

    def accepts(self, conditions: Conditions) -> bool:
        """Whether what was measured under `conditions` holds here.

        Code for a named target is meant for another machine, so this one's name says nothing.
        """
        name = conditions.name if self.backend.is_for_this_machine else self.machine
        return self.conditions == replace(conditions, name=name)

    def planned_calls(self, function: Function) -> list[Call]:
        """Return the contractions that have a plan to choose."""
        return [call for call in self.backend.planned_calls(function) if any(self.backend.estimates(call))]

    def default_plan(self, call: Call) -> Plan:
        """Return the plan that an untuned model has."""
        return next(
            x.plan for x in decisions(self.backend.estimates(call)) if self.backend.packed(call, x.plan)
        )

    def candidates(self, call: Call) -> Iterable[Plan]:
        return self.backend.candidates(call)

    def fitting_plan(self, call: Call, fields: Mapping[str, Any]) -> Plan | None:
        """Return the plan that a record describes, if the back end offers it. No other is surely legal."""
        offered = self.backend.estimates(call)
        try:
            kind = type(next(iter(offered)))
            wanted = kind(**{n: tuple(x) if isinstance(x, list) else x for n, x in fields.items()})
        except (TypeError, ValueError):
            return None
        return next((x for x in itertools.chain(offered, self.candidates(call)) if x == wanted), None)

    def as_in_a_network(self, function: Function) -> Function:
        """Have a kernel that was cut out take and give the layouts that its neighbours would.

        Between convolutions, channels stay in blocks. The conversions added here cancel the packing's.
        """
        convolutions = [n for n in walk(function.body) if n.head is ops.conv]
        if not convolutions or self.backend.level < 3:
            return function

        def in_blocks(x: Node) -> Node:
            is_image = x.rank == convolutions[0].rank and all(x is not n.operands[1] for n in convolutions)
            block = self.backend.channel_block(x) if is_image and isinstance(x.shape[1], int) else None
            return ops.to_blocks(x, block=block) if block else x

        params = {x: Var(x.name, type=in_blocks(x).type) for x in function.params}
        values = {x: new if new.type is x.type else ops.from_blocks(new) for x, new in params.items()}
        return Function(tuple(params.values()), in_blocks(substitute(function.body, values)))

    def compile(self, module: Module, planner: Planner, observer: Observer | None = None) -> Program:
        options = Options(
            self.backend.target,
            self.backend.level,
            precision=self.backend.precision,
            planner=planner,
            typical=dict(self.typical),
            observer=observer or Observer(),
        )
        return compile_module(module, options)
