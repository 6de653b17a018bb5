"""Replace each composite by its definition, until only primitives are left."""

from __future__ import annotations

from baton.base.node import post_order
from baton.graph import Call, Function, GetItem, Node, Tuple


def expand_composites(function: Function) -> Function:
    """Return `function` with only primitive operators, each at the span of the call that it came from."""
    return function.with_body(_expand(function.body, {}))


def _expand(root: Node, done: dict[Node, Node]) -> Node:
    for n in post_order([root], lambda n: () if n in done else n.operands):
        if n not in done:
            new = n.with_operands(tuple([done[operand] for operand in n.operands]))
            if isinstance(new, Call) and new.op.is_composite:
                new = _expand(new.op.expand(new.args, new.attrs, new.span), done)
            elif isinstance(new, GetItem) and isinstance(new.tuple, Tuple):
                new = new.tuple.fields[new.index]
            done[n] = done[new] = new
    return done[root]
