"""What evaluating a node can do besides giving a value."""

from __future__ import annotations

import enum
from collections import Counter

from baton.graph import (
    Apply,
    Constructor,
    Function,
    Global,
    Let,
    Module,
    Node,
    RefCreate,
    RefRead,
    RefWrite,
    walk,
)


class Effect(enum.IntEnum):
    NONE = 0
    """It may be moved or dropped."""
    OBSERVES = 1
    """It makes or reads a reference: it may be dropped, but not moved."""
    CHANGES = 2
    """It must stay where it is."""


def effects_in(module: Module) -> dict[Node, Effect]:
    """For each node, the most that it and its operands do. Making a function does nothing."""
    nodes = list(walk(*module.functions.values()))
    uses = Counter(x for n in nodes for x in n.operands)
    own: dict[Node, Effect] = {
        n: Effect.CHANGES if isinstance(n, RefWrite) else Effect.OBSERVES
        for n in nodes
        if isinstance(n, RefCreate | RefRead | RefWrite)
    }
    unknown = max(own.values(), default=Effect.NONE)
    bound: dict[Node, Node] = {n.var: n.value for n in nodes if isinstance(n, Let)}
    effects = dict.fromkeys(nodes, Effect.NONE)

    def of_calling(callee: Node) -> Effect:
        if isinstance(callee, Global):
            callee = module.functions.get(callee.name, callee)
        callee = bound.get(callee, callee)
        if isinstance(callee, Function):
            return effects[callee.body]
        return Effect.NONE if isinstance(callee, Constructor) else unknown

    is_settled = not own
    while not is_settled:
        is_settled = True
        for n in nodes:
            if not isinstance(n, Function):
                direct = of_calling(n.function) if isinstance(n, Apply) else own.get(n, Effect.NONE)
                # Whichever use of a shared read comes first decides what it sees, so none may be dropped.
                direct = unknown if direct and uses[n] > 1 else direct
                if (total := max([direct, *(effects[x] for x in n.operands)])) > effects[n]:
                    effects[n], is_settled = total, False
    return effects
