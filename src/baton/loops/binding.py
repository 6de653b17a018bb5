"""Bind loops to a GPU's blocks and threads, as far as that keeps the meaning of the plain loops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from baton.loops import ir
from baton.loops.ir import LoopKind, Stmt
from baton.loops.verify import loop_problem
from baton.scalar import Facts, Var


def kind_of_tag(tag: str) -> LoopKind | None:
    """Return the kind of a loop that is bound to `tag` and cannot race. A virtual thread has none."""
    return {"blockIdx": LoopKind.PARALLEL, "threadIdx": LoopKind.THREADS}.get(tag.partition(".")[0])


def bound_where_safe(stmt: Stmt, kinds: Mapping[Var, LoopKind], facts: Facts) -> Stmt:
    """Each serial loop in `kinds` takes its kind, unless it may race or calls out."""
    if not (kinds and any(isinstance(x, ir.For) and x.var in kinds for x in ir.walk(stmt))):
        return stmt
    if isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED:
        return stmt
    children = [
        bound_where_safe(x, kinds, stmt.facts_of_child(i, facts)) for i, x in enumerate(stmt.children)
    ]
    stmt = stmt.rebuilt(stmt.exprs, tuple(children))
    if not isinstance(stmt, ir.For):
        return stmt
    if stmt.var in kinds and stmt.kind is LoopKind.SERIAL and not ir.calls(stmt):
        marked = replace(stmt, kind=kinds[stmt.var])
        stmt = stmt if loop_problem(marked, facts) else marked
    return _blocks_first(stmt, facts)


def _blocks_first(loop: ir.For, facts: Facts) -> ir.For:
    """Threads may be declared before their blocks, but only the loops round them make a grid."""
    blocks = loop.body
    if not (
        loop.kind is LoopKind.THREADS and isinstance(blocks, ir.For) and blocks.kind is LoopKind.PARALLEL
    ):
        return loop
    if loop.var in blocks.extent.uses or blocks.extent.reads_memory:
        return loop
    inside = blocks.facts_of_child(0, facts)
    threads = replace(loop, body=blocks.body)
    swapped = replace(blocks, body=_blocks_first(threads, inside))
    return loop if loop_problem(threads, inside) or loop_problem(swapped, facts) else swapped
