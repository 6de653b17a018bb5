"""Put a function's body in place of a call to it."""

from __future__ import annotations

from collections import Counter

from baton.graph import Apply, Function, Node, walk
from baton.graph.control import under_lets
from baton.graph.expr import rebuild


def inline_literal_calls(function: Function) -> Function:
    """Inline each function that is written where it is called and used nowhere else, as a fused group is."""
    uses = Counter[Node](x for n in walk(function) for x in n.operands if isinstance(x, Function))

    def change(old: Node, new: Node) -> Node:
        if not (isinstance(old, Apply) and uses[old.function] == 1):
            return new
        assert isinstance(new, Apply) and isinstance(new.function, Function)
        return new if new.function.type_params else applied(new.function, new.args)

    return function.with_body(rebuild(function.body, change)) if uses else function


def applied(function: Function, args: tuple[Node, ...]) -> Node:
    """Return the body of `function` with its parameters bound to `args`. No variable is copied."""
    return under_lets(list(zip(function.params, args, strict=True)), function.body)
