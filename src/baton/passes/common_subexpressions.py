"""Common subexpression elimination (CSE): compute equal values once."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from baton.graph import Call, Constant, Function, GetItem, Node, Tuple
from baton.graph.expr import rebuild
from baton.graph.scopes import Scopes

_LARGEST_COMPARED = 1 << 10
"""Constants of more bytes than this count as equal only if they are the same array."""


def eliminate_common_subexpressions(
    function: Function, skip: Callable[[Node], bool] | None = None
) -> Function:
    """Merge the nodes that do the same thing to the same operands, except those that `skip` accepts.

    Only nodes of one scope merge: a value shared by two branches would be computed before either is chosen.
    """
    home = Scopes(function).home
    first: dict[Hashable, Node] = {}

    def merge(old: Node, new: Node) -> Node:
        key = _key(new)
        if key is None or (skip and skip(new)):
            return new
        return first.setdefault((key, isinstance(new, Constant) or home[old]), new)

    return function.with_body(rebuild(function.body, merge))


def _key(n: Node) -> Hashable:
    match n:
        case Constant():
            return n.type, n.value.tobytes() if int(n.tensor_type.bytes) <= _LARGEST_COMPARED else n.identity
        case Call(op, args, attrs):
            return op, args, attrs
        case Tuple(fields):
            return Tuple, fields
        case GetItem(whole, position):
            return whole, position
    return None
