"""What a statement contains, reads, writes and needs from outside."""

from __future__ import annotations

from collections.abc import Iterator

from baton import scalar
from baton.loops.ir.nodes import Allocate, Call, For, Let, Prefetch, Stmt
from baton.scalar import Buffer, Load, Var


def walk(root: Stmt) -> Iterator[Stmt]:
    """Every statement, in the order written."""
    pending = [root]
    while pending:
        yield (stmt := pending.pop())
        pending += reversed(stmt.children)


def allocated(root: Stmt) -> list[Buffer]:
    return [buffer for stmt in walk(root) if isinstance(stmt, Allocate) for buffer in stmt.buffers]


def written(root: Stmt) -> set[Buffer]:
    stored = {target.buffer for stmt in walk(root) for target in stmt.writes}
    return stored.union(*(call.outputs for call in calls(root)))


def calls(root: Stmt) -> list[Call]:
    return [stmt for stmt in walk(root) if isinstance(stmt, Call)]


def read(root: Stmt) -> set[Buffer]:
    """The buffers that are read other than by accumulating into them."""
    loaded = {x for stmt in walk(root) for e in stmt.inputs for x in e.uses if isinstance(x, Buffer)}
    return loaded.union(*(call.buffers for call in calls(root)))


def free(root: Stmt) -> list[Var | Buffer]:
    """The variables and buffers that come from outside, in a reproducible order."""
    used: dict[Var | Buffer, None] = {}
    bound: set[Var | Buffer] = set()
    for stmt in walk(root):
        if isinstance(stmt, For | Let):
            bound.add(stmt.var)
        elif isinstance(stmt, Allocate):
            bound.update(stmt.buffers)
            used.update(dict.fromkeys(scalar.variables(*(n for b in stmt.buffers for n in b.shape))))
        elif isinstance(stmt, Prefetch):
            used[stmt.buffer] = None
        elif isinstance(stmt, Call):
            used.update(dict.fromkeys(stmt.buffers))
        for e in scalar.walk(*stmt.exprs):
            if isinstance(e, Var | Load):
                used[e if isinstance(e, Var) else e.buffer] = None
    return [thing for thing in used if thing not in bound]
