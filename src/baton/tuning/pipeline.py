"""What tuning asks of the pipeline, whatever the back end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from baton import ops
from baton.compiler.options import Forwarding, Observer, Options
from baton.compiler.pipeline import compile_module
from baton.graph import Function, Module, Node, Var, substitute, walk
from baton.runtime.program import Program
from baton.tuning.backend import Plan, Planner


def compile_planned(module: Module, options: Options, planner: Planner, observer: Observer | None) -> Program:
    planning = _Planning(planner, observer)
    return compile_module(module, replace(options, plans=planning.plans, observer=planning))


def with_blocked_images(function: Function, block_of: Callable[[Node], int | None]) -> Function:
    """Between convolutions, channels stay in blocks. The conversions added here cancel the packing's."""
    if not (convolutions := [n for n in walk(function.body) if n.head is ops.conv]):
        return function

    def in_blocks(x: Node) -> Node:
        is_image = x.rank == convolutions[0].rank and all(x is not n.operands[1] for n in convolutions)
        block = block_of(x) if is_image and isinstance(x.shape[1], int) else None
        return ops.to_blocks(x, block=block) if block else x

    params = {x: Var(x.name, type=in_blocks(x).type) for x in function.params}
    values = {x: new if new.type is x.type else ops.from_blocks(new) for x, new in params.items()}
    return Function(tuple(params.values()), in_blocks(substitute(function.body, values)))


class _Planning(Forwarding):
    """Fills `plans` just before a segment reads them, when the calls that they must fit are known."""

    def __init__(self, planner: Planner, observer: Observer | None) -> None:
        super().__init__(observer)
        self.plans: dict[str, Plan] = {}
        self._planner = planner

    def before_pass(self, name: str, function: Function) -> None:
        if name == "pack_contractions":
            self.plans.clear()
            self.plans.update(self._planner(function))
        super().before_pass(name, function)
