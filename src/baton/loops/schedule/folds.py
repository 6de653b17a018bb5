"""Find the reductions in loops that were written with plain stores, so that schedules may reorder them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from baton import scalar
from baton.loops import ir
from baton.loops.equality import without_sites
from baton.loops.ir import Stmt
from baton.loops.schedule.places import Nest, guarded, statements_of
from baton.scalar import Load, Op, Prim, Var, reducers

_FOLDS = {Op.ADD: "sum", Op.MUL: "product", Op.MAX: "max", Op.MIN: "min"}


def as_accumulation(stmt: Stmt) -> Stmt:
    """`y[i] = y[i] + x`, as a fold that a schedule may reorder."""
    match stmt:
        case ir.Store(target, Prim(op, (a, b), dtype)) if op in _FOLDS and dtype.kind != "bool":
            for total, item in ((a, b), (b, a)):
                if target.buffer not in item.uses and without_sites(total) is without_sites(target):
                    return ir.Accumulate(
                        (target,), (item,), reducers.standard(_FOLDS[op], dtype), span=stmt.span
                    )
    return stmt


def with_reductions(stmt: Stmt, inits: set[Stmt]) -> Stmt:
    """Each of `inits` is an `If` that starts a total when its reduction's loops are at their first step."""
    if isinstance(stmt, ir.For) and (nests := _init_and_update(Nest.at(stmt), inits)):
        return ir.sequence(with_reductions(nest, inits) for nest in nests)
    return as_accumulation(
        stmt.rebuilt(stmt.exprs, tuple([with_reductions(x, inits) for x in stmt.children]))
    )


def _init_and_update(nest: Nest, inits: set[Stmt]) -> tuple[Stmt, Stmt] | None:
    """Two nests for one, if each point of the spatial loops reduces into elements of its own."""
    first, *rest = statements_of(nest.body) or [ir.NOTHING]
    if first not in inits or not rest:
        return None
    start, update = first.children[0], ir.sequence(rest)
    reducing = scalar.variables(*first.exprs)
    spatial = [loop for loop in nest.loops if loop.var not in reducing]
    places = [target for stmt in ir.walk(start) for target in stmt.writes]
    touched = scalar.walk(*(e for stmt in ir.walk(update) for e in stmt.exprs))
    if (
        not set(reducing) <= set(nest.vars)
        or not set(reducing).isdisjoint([*ir.free(start), *scalar.variables(*(x.extent for x in spatial))])
        or not ir.read(start).isdisjoint(ir.written(update))
        or not all(loop.var in place.uses for loop in spatial for place in places)
        or any(isinstance(e, Load) and e.buffer in ir.written(start) and e not in places for e in touched)
    ):
        return None
    fresh: Mapping[Var, Any] = {loop.var: loop.var.copy() for loop in spatial} | dict.fromkeys(reducing, 0)
    filling = guarded([scalar.substitute(x, fresh) for x in nest.guards], ir.substitute(start, fresh))
    for loop in reversed(spatial):
        filling = replace(
            loop, var=fresh[loop.var], extent=scalar.substitute(loop.extent, fresh), body=filling
        )
    return filling, replace(nest, body=update).build()
