"""The variables and type variables of a program, each in the order that a reader meets them."""

from __future__ import annotations

from collections.abc import Iterator

from baton.base.node import post_order
from baton.graph.control import Let, Match, binders, pattern_vars
from baton.graph.expr import Function, Node, Var, walk
from baton.graph.types import FuncType, Type, TypeVar


def _as_written(n: Node) -> list[Node]:
    """The operands, with each variable that the node binds before the operand that it is bound in."""
    if isinstance(n, Match):
        clauses = zip(n.patterns, n.bodies, strict=True)
        return [n.data, *(x for pattern, body in clauses for x in (*pattern_vars(pattern), body))]
    return [*binders(n), *n.operands]


def nodes_as_written(root: Node) -> Iterator[Node]:
    """`walk`, but it also meets the variables that are bound and never used."""
    return post_order([root], _as_written)


def all_vars(root: Node) -> list[Var]:
    return [n for n in nodes_as_written(root) if isinstance(n, Var)]


def bound_vars(root: Node) -> list[Var]:
    bound = {var for n in walk(root) for var in binders(n)}
    return [var for var in all_vars(root) if var in bound]


def is_well_scoped(root: Node) -> bool:
    """Whether each variable is bound at most once, and then used only inside its binder."""
    bound = [var for n in walk(root) for var in binders(n)]
    # One bit for each bound variable, set in the nodes where it is free.
    bit: dict[Node, int] = {var: 1 << i for i, var in enumerate(bound)}
    free: dict[Node, int] = {}
    for n in walk(root):
        free[n] = bit.get(n, 0)
        for x, visible in zip(n.operands, _visible_in_operands(n), strict=True):
            free[n] |= free[x] & ~sum(bit[var] for var in visible)
    return len(bit) == len(bound) and not free[root]


def _visible_in_operands(n: Node) -> list[list[Var]]:
    if isinstance(n, Match):
        return [[], *(list(pattern_vars(pattern)) for pattern in n.patterns)]
    if isinstance(n, Let) and not isinstance(n.value, Function):
        return [[], [n.var]]
    return [binders(n)] * len(n.operands)


def all_type_vars(root: Node | Type) -> list[TypeVar]:
    return [t for t in _types_as_written(root) if isinstance(t, TypeVar)]


def bound_type_vars(root: Node | Type) -> list[TypeVar]:
    generic = [*_types_as_written(root), *(walk(root) if isinstance(root, Node) else ())]
    bound = {t for x in generic if isinstance(x, FuncType | Function) for t in x.type_params}
    return [t for t in all_type_vars(root) if t in bound]


def free_type_vars(root: Node | Type) -> list[TypeVar]:
    bound = set(bound_type_vars(root))
    return [t for t in all_type_vars(root) if t not in bound]


def _types_as_written(root: Node | Type) -> list[Type]:
    def parts(x: Node | Type) -> list[Node | Type]:
        if isinstance(x, Type):
            return [*getattr(x, "type_params", ()), *x.parts]
        if isinstance(x, Function):
            return [*x.type_params, *x.params, *filter(None, [x.result]), x.body]
        return [x.type] if isinstance(x, Var) and x.type else [*_as_written(x)]

    return [x for x in post_order([root], parts) if isinstance(x, Type)]
