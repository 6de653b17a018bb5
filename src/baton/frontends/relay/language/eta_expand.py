"""Wrap a global or a constructor that is used as a value in a function that calls it."""

from __future__ import annotations

from baton.graph import Apply, Function, FuncType, Node, Var, transform
from baton.graph.types import TypeVar, substitute_types


def eta_expand(function: Function, kinds: tuple[type, ...]) -> Function:
    """`kinds` are among `Global` and `Constructor`."""

    def wrapped(x: Node) -> Node:
        if not (isinstance(x, kinds) and isinstance(x.type, FuncType)):
            return x
        fresh = {t: TypeVar(t.name) for t in x.type.type_params}
        *types, result = (substitute_types(part, fresh) for part in x.type.parts)
        params = tuple([Var("eta_expand_param", type=t, span=x.span) for t in types])
        return Function(params, Apply(x, params, span=x.span), result, tuple(fresh.values()), span=x.span)

    def change(n: Node) -> Node:
        callee = n.operands[: isinstance(n, Apply)]
        return n.with_operands((*callee, *map(wrapped, n.operands[len(callee) :])))

    expanded = transform(function, change)
    assert isinstance(expanded, Function)
    return expanded
