"""Replace the expressions, variables or buffers throughout a statement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from baton import scalar
from baton.loops.ir.nodes import Allocate, Call, Prefetch, Stmt
from baton.loops.ir.queries import allocated
from baton.scalar import Buffer, Expr, Load, Var


def map_exprs(root: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    return root.rebuilt(tuple(map(change, root.exprs)), tuple([map_exprs(c, change) for c in root.children]))


def substitute(root: Stmt, values: Mapping[Var, Any]) -> Stmt:
    """Replace variables, in the shapes of local buffers too."""
    resized = {
        old: Buffer(old.name, [scalar.substitute_extent(extent, values) for extent in old.shape], old.dtype)
        for old in allocated(root)
        if not values.keys().isdisjoint(scalar.variables(*old.shape))
    }
    return map_exprs(
        replace_buffers(root, resized) if resized else root, lambda e: scalar.substitute(e, values)
    )


def replace_buffers(
    root: Stmt,
    new: Mapping[Buffer, Buffer],
    reindex: Callable[[Buffer, tuple[Expr, ...]], Iterable[Expr]] = lambda old, indices: indices,
) -> Stmt:
    """Turn each access `old[i]` into `new[old][reindex(old, i)]`, and allocate the new where the old were."""

    def redirect(e: Expr) -> Expr:
        if isinstance(e, Load) and e.buffer in new:
            return new[e.buffer][tuple(reindex(e.buffer, e.indices))]
        return e

    def within(e: Expr) -> bool:
        return not new.keys().isdisjoint(e.uses)

    exprs = tuple([scalar.transform(e, redirect, within) for e in root.exprs])
    if isinstance(root, Prefetch) and root.buffer in new:
        return Prefetch(new[root.buffer], tuple(reindex(root.buffer, exprs)), span=root.span)
    if isinstance(root, Call):
        arguments = tuple([new.get(x, x) if isinstance(x, Buffer) else x for x in root.arguments])
        root = replace(root, arguments=arguments, outputs=frozenset([new.get(x, x) for x in root.outputs]))
    if isinstance(root, Allocate):
        root = replace(root, buffers=tuple([new.get(buffer, buffer) for buffer in root.buffers]))
    return root.rebuilt(exprs, tuple([replace_buffers(child, new, reindex) for child in root.children]))
