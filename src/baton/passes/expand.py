"""Replace each composite by its definition, until only primitives are left."""

from __future__ import annotations

from collections.abc import Callable

from baton.base.node import post_order
from baton.graph import Call, Function, GetItem, Node, Tuple
from baton.graph.operator import requirements_of, typing_of


def expand_composites(function: Function) -> Function:
    """Return `function` with only primitive operators, each at the span of the call that it came from."""
    return function.with_body(_expand(function.body, {}))


def expand_before_segments(function: Function) -> Function:
    """Expand only the composites that can go before a program is split into segments.

    One with unknown extents has no symbols yet, and one with a run-time check of its own would lose it.
    """
    return function.with_body(_expand(function.body, {}, _can_go_early))


def _can_go_early(call: Call) -> bool:
    if typing_of(call).is_staged:
        return False
    if not (own := {x.condition for x in requirements_of(call)}):
        return True
    expansion = call.op.expand(call.args, call.attrs, call.span)
    inner = post_order([expansion], lambda n: () if n in call.args else n.operands)
    return own <= {x.condition for n in inner if n not in call.args for x in requirements_of(n)}


def _expand(root: Node, done: dict[Node, Node], is_wanted: Callable[[Call], bool] = lambda _: True) -> Node:
    for n in post_order([root], lambda n: () if n in done else n.operands):
        if n not in done:
            new = n.with_operands(tuple([done[operand] for operand in n.operands]))
            if isinstance(new, Call) and new.op.is_composite and is_wanted(new):
                new = _expand(new.op.expand(new.args, new.attrs, new.span), done, is_wanted)
            elif isinstance(new, GetItem) and isinstance(new.tuple, Tuple):
                new = new.tuple.fields[new.index]
            done[n] = done[new] = new
    return done[root]
