"""Drop the bindings that nothing needs. A write stays, unless nothing can ever read its reference."""

from __future__ import annotations

from collections import Counter

from baton.frontends.relay.language.effects import Effect, effects_in
from baton.frontends.relay.language.normal_forms import without_lets
from baton.graph import ANY, Let, Module, Node, RefCreate, RefWrite, walk
from baton.graph.expr import rebuild
from baton.graph.types import symbols_in


def eliminate_dead_code(module: Module, inline_once: bool = False, ignore_effects: bool = False) -> Module:
    """With `inline_once`, a variable that is left with one use gives way to its value."""
    effects = {} if ignore_effects else effects_in(module)
    module = module.with_each(lambda function: _without_dead_lets(function, effects))
    if not inline_once:
        return module
    effects = effects_in(module)
    uses = Counter(x for n in walk(*module.functions.values()) for x in n.operands)
    return module.with_each(lambda function: without_lets(function, effects, lambda let: uses[let.var] == 1))


def _without_dead_lets(root: Node, effects: dict[Node, Effect]) -> Node:
    fresh: set[Node] = {n.var for n in walk(root) if isinstance(n, Let) and isinstance(n.value, RefCreate)}
    waiting: dict[Node, list[Let]] = {}
    """The bindings that are needed if a variable is."""
    kept: set[Let] = set()
    live: set[Node] = set()
    pending = [root]

    def keep(let: Let) -> None:
        kept.add(let)
        pending.append(let.value)

    while pending:
        if (n := pending.pop()) in live:
            continue
        live.add(n)
        if not isinstance(n, Let):
            pending += n.operands
            for let in waiting.pop(n, ()):
                keep(let)
            continue
        pending.append(n.body)
        value, reasons = n.value, list[Node]([n.var])
        if isinstance(value, RefWrite) and value.ref in fresh and not effects.get(value.value):
            reasons.append(value.ref)
        elif _may_name_extents(n) or effects.get(value) == Effect.CHANGES:
            keep(n)
        for reason in reasons:
            if reason in live:
                keep(n)
            else:
                waiting.setdefault(reason, []).append(n)
    return rebuild(
        root, lambda old, new: new.operands[1] if isinstance(old, Let) and old not in kept else new
    )


def _may_name_extents(let: Let) -> bool:
    """The value's type need not be known."""
    t = let.var.type
    return t is not None and t is not let.value.type and bool(set(symbols_in(t)) - {ANY})
