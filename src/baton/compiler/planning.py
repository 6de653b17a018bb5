"""Choose a plan for each contraction, from tuning records or the cost model, and lay out its operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from baton.backends.interface import Backend
from baton.backends.plans import Decision, Plan, decisions, key_of
from baton.base.node import post_order
from baton.base.span import located
from baton.graph import Call, Function, Fusion, Node
from baton.graph.expr import rebuild

Planner = Callable[[Function], Mapping[str, Plan]]
"""A function that is shown each segment before packing, and returns tuned plans by their `key_of`."""


class Decisions:
    """The decision behind each packed contraction of a segment."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Decision] = {}

    def of(self, call: Call) -> Decision | None:
        return self._made.get(_identity(call))

    def note(self, call: Call, packed: Node, decision: Decision) -> None:
        """Record `decision` for each contraction in `packed`, which is what `call` was rewritten to."""
        for n in post_order([packed], lambda n: () if n in call.args else n.operands):
            if isinstance(n, Call) and n.op.fusion is Fusion.CONTRACTION and n not in call.args:
                self._made[_identity(n)] = decision


def pack_contractions(
    function: Function, backend: Backend[Any], planner: Planner = lambda _: {}, made: Decisions | None = None
) -> Function:
    """Rewrite the contractions in the back end's own operators, and note each decision in `made`."""
    tuned, function = planner(function), backend.lay_out_unplanned(function)
    planned = set(backend.planned_calls(function))

    def change(old: Node, call: Node) -> Node:
        if not (isinstance(call, Call) and old in planned):
            return call
        with located(call.span):
            for decision in decisions(backend.estimates(call), tuned.get(key_of(call)) if tuned else None):
                if packed := backend.packed(call, decision.plan):
                    (made or Decisions()).note(call, packed, decision)
                    return packed
        raise AssertionError(f"no plan suits {call.op.name}")

    return function.with_body(rebuild(function.body, change))


def _identity(call: Call) -> Hashable:
    """Return a key for a call that stays the same when later passes rebuild it."""
    return call.span, call.op, call.attrs, *(x.type for x in call.args)
