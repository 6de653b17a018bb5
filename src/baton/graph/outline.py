"""Move a piece of a graph into a function of its own, and put a function's body back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton.base.node import post_order
from baton.graph import Apply, Attrs, Constant, Function, Let, Match, Node, Type, Var, walk
from baton.graph.control import ATOMS, binders, map_pattern
from baton.graph.expr import rebuild


def piece_of(result: Node, members: Collection[Node]) -> list[Node]:
    """The members and what they read, operands first."""
    return list(post_order([result], lambda n: n.operands if n in members else ()))


def outlined(
    result: Node,
    members: Collection[Node],
    current: Mapping[Node, Node],
    attrs: Attrs,
    prefix: str,
    first: Iterable[Node] = (),
) -> Apply:
    """A call of a new function that computes `members`, from the `current` form of all else that they read.

    The parameters are numbered after `prefix`, in the order of use, but for those in `first`.
    """
    read = dict.fromkeys(n for n in piece_of(result, members) if n not in members)
    inputs = {n: None for n in first if n in read} | read
    params = {n: Var(f"{prefix}{i}", type=result.type and n.type, span=n.span) for i, n in enumerate(inputs)}
    body = rebuild(result, lambda _, new: new, params)
    function = Function(tuple(params.values()), body, attrs=attrs, span=result.span)
    return Apply(function, tuple([current[n] for n in inputs]), type=result.type, span=result.span)


def instance_of(
    function: Function, args: Sequence[Node], retyped: Callable[[Type], Type] = lambda t: t
) -> Node:
    """A copy of the body that shares no variable or effect with it, on `args`, which have no effects."""
    fresh = {
        var: replace(var, type=var.type and retyped(var.type))
        for n in walk(function.body)
        for var in binders(n)
    }

    def copy(_: Node, n: Node) -> Node:
        renamed: dict[str, Any] = {}
        if isinstance(n, Let):
            renamed["var"] = fresh[n.var]
        elif isinstance(n, Function):
            renamed["params"] = tuple([fresh[param] for param in n.params])
            renamed["result"] = n.result and retyped(n.result)
        elif isinstance(n, Match):
            renamed["patterns"] = tuple([map_pattern(pattern, fresh.__getitem__) for pattern in n.patterns])
        return n if isinstance(n, (Constant, *ATOMS)) else replace(n, **renamed)

    return rebuild(function.body, copy, {**fresh, **dict(zip(function.params, args, strict=True))})
