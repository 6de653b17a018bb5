"""Primitives that reshape a nest of loops: split, fuse, reorder, and the kinds of loop."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

from baton import scalar
from baton.base.errors import ScheduleError
from baton.loops import ir
from baton.loops.dependence import conflict
from baton.loops.ir import Kernel, LoopKind
from baton.loops.schedule.places import Nest, Place, Stage, find_loop, guarded
from baton.loops.verify import loop_problem
from baton.scalar import Buffer, Expr, Extent, Var


def split(kernel: Kernel, var: Var, factor: int | None, parts: int | None) -> tuple[Kernel, tuple[Var, Var]]:
    place = find_loop(kernel, var)
    loop, given = place.loop, [n for n in (factor, parts) if n is not None]
    if len(given) != 1 or not isinstance(given[0], Integral) or given[0] < 1:
        raise ScheduleError(f"a split needs one positive number, the factor or the parts, not {given}")
    _require_plain(loop)
    other = scalar.ceildiv(loop.extent, given[0])
    count, step = (other, factor) if factor else (given[0], other)
    outer, inner = Var(f"{var.name}_outer"), Var(f"{var.name}_inner")
    position = outer * step + inner
    exact = place.facts.prove(scalar.equal(count * step, loop.extent))
    body = guarded([] if exact else [position < loop.extent], ir.substitute(loop.body, {var: position}))
    nest = ir.For(outer, scalar.as_expr(count), ir.For(inner, scalar.as_expr(step), body))
    return place.replaced(nest), (outer, inner)


def fuse(kernel: Kernel, loops: Sequence[Var]) -> tuple[Kernel, Var]:
    if not loops:
        raise ScheduleError("there are no loops to fuse")
    place = find_loop(kernel, loops[0])
    nest = Nest.at(place.stmt, last=loops[-1])
    if nest.vars != list(loops):
        raise ScheduleError(f"the loops {_listed(loops)} are not nested directly, outermost first")
    if len(loops) == 1:
        return kernel, loops[0]
    extents: list[Extent] = []
    for loop in nest.loops:
        _require_plain(loop)
        if not loop.extent.uses.isdisjoint(loops):
            raise ScheduleError(f"the extent of {loop.var}, {loop.extent}, depends on a loop being fused")
        # Two loops that never run could otherwise multiply to one that does.
        extents.append(scalar.simplify(scalar.maximum(loop.extent, 0), place.facts))
    fused = Var("_".join(var.name for var in loops))
    body = ir.substitute(
        guarded(nest.guards, nest.body), dict(zip(loops, scalar.unravel(fused, extents), strict=True))
    )
    return place.replaced(ir.For(fused, scalar.as_expr(scalar.volume(extents)), body)), fused


def add_unit_loop(kernel: Kernel, buffer: Buffer) -> tuple[Kernel, Var]:
    stage, var = Stage.of(kernel, buffer), Var("unit")
    loop = ir.For(var, scalar.as_expr(1), stage.writers[-1])
    return stage.scope.replaced(
        stage.scope.buffers, [*stage.before, *stage.writers[:-1], loop, *stage.after]
    ), var


def reorder(kernel: Kernel, order: Sequence[Var]) -> Kernel:
    if len(set(order)) < len(order):
        raise ScheduleError(f"the order {_listed(order)} names a loop twice")
    if not order:
        return kernel
    top, *_, bottom = sorted(
        [find_loop(kernel, var) for var in (*order, order[0])], key=lambda p: len(p.path)
    )
    nest = Nest.at(top.stmt, last=bottom.loop.var)
    if not set(order) <= set(nest.vars):
        raise ScheduleError(f"the loops {_listed(order)} are not in one nest with nothing else between them")
    by_var, moving = {loop.var: loop for loop in nest.loops}, iter(order)
    loops = tuple([by_var[next(moving)] if loop.var in order else loop for loop in nest.loops])
    for now_outer, now_inner in itertools.combinations(loops, 2):
        outside = nest.loops[: nest.loops.index(now_inner)]
        if now_outer not in outside:
            fixed = [loop.var for loop in outside + loops[: loops.index(now_outer)]]
            _require_exchangeable(top, now_inner, now_outer, fixed)
    return top.replaced(replace(nest, loops=loops).build())


def _require_exchangeable(top: Place, outer: ir.For, inner: ir.For, fixed: Sequence[Var]) -> None:
    """Iterations that differ in one of the `fixed` loops are put in order by that loop, not by these."""
    a, b = outer.var, inner.var
    if a in inner.extent.uses:
        raise ScheduleError(f"{b} cannot go outside {a}: its extent is {inner.extent}")

    def swapped(x: Mapping[Var, Var], y: Mapping[Var, Var]) -> Expr:
        return scalar.all_of([x[a] < y[a], x[b] > y[b], *(x[var].eq(y[var]) for var in fixed)])

    if pair := conflict(top.stmt, top.facts, swapped, folds_commute=True):
        first, second = (f"{'write' if access.writes else 'read'} of {access.element}" for access in pair)
        raise ScheduleError(f"{b} cannot go outside {a}: a {first} must come before a later {second}")


def mark(kernel: Kernel, var: Var, kind: LoopKind) -> Kernel:
    place = find_loop(kernel, var)
    loop = replace(place.loop, kind=kind)
    if problem := loop_problem(loop, place.facts):
        raise ScheduleError(problem)
    return place.replaced(loop)


def _require_plain(loop: ir.For) -> None:
    if loop.kind is not LoopKind.SERIAL:
        raise ScheduleError(
            f"the loop {loop.var} is already {loop.kind.name.lower()}", hint="mark loops last"
        )
    if loop.extent.reads_memory:
        raise ScheduleError(f"the extent of {loop.var}, {loop.extent}, is read from memory")


def _listed(loops: Sequence[Var]) -> str:
    return ", ".join(var.name for var in loops)
