"""Primitives that change where a buffer is computed: inline and compute-at."""

from __future__ import annotations

import bisect
import math
from dataclasses import replace

from baton import scalar
from baton.base.errors import ScheduleError
from baton.loops import ir
from baton.loops.dependence import accesses
from baton.loops.ir import Kernel, Stmt
from baton.loops.schedule.places import Nest, Scope, Stage, find_loop, guarded
from baton.loops.schedule.regions import region
from baton.scalar import Buffer, Expr, Extent, Facts, Load, Var

_LARGEST_TILE = 1 << 16


def inline(kernel: Kernel, buffer: Buffer) -> Kernel:
    stage = Stage.of(kernel, buffer)
    stage.require_movable()
    nest = Nest.at(stage.body)
    store = nest.body
    if not isinstance(store, ir.Store) or buffer in store.value.uses:
        raise ScheduleError(f"{buffer.name} is not one plain assignment; a reduction cannot be inlined")
    axes = [i for i in store.target.indices if isinstance(i, Var)]
    if len(axes) < buffer.rank or sorted(axes, key=id) != sorted(nest.vars, key=id):
        raise ScheduleError(
            f"{buffer.name} does not have one loop for each axis", hint="inline before splitting"
        )

    def expand(e: Expr) -> Expr:
        if isinstance(e, Load) and e.buffer is buffer:
            return scalar.substitute(store.value, dict(zip(axes, e.indices, strict=True)))
        return e

    readers = [ir.map_exprs(stmt, lambda e: scalar.transform(e, expand)) for stmt in stage.after]
    return stage.scope.replaced(
        [b for b in stage.scope.buffers if b is not buffer], [*stage.before, *readers]
    )


def compute_at(kernel: Kernel, buffer: Buffer, var: Var) -> Kernel:
    stage, target = Stage.of(kernel, buffer), find_loop(kernel, var)
    stage.require_movable()
    reads = [access for access in accesses(target.loop.body) if access.element.buffer is buffer]
    elsewhere = [a for stmt in stage.after for a in accesses(stmt) if a.element.buffer is buffer]
    if not reads or not set(target.path) & set(stage.after):
        raise ScheduleError(f"the loop {var} does not use the finished {buffer.name}")
    if len(elsewhere) > len(reads):
        raise ScheduleError(f"{buffer.name} is also read outside the loop {var}")

    inside = target.child(target.loop.body)
    facts = inside.facts
    parts = region(reads, buffer.shape, facts)
    local = Buffer(buffer.name, [_capacity(count, facts) for _, count in parts], buffer.dtype)

    def shifted(stmt: Stmt) -> Stmt:
        return ir.replace_buffers(
            stmt, {buffer: local}, lambda _, i: [x - start for x, (start, _) in zip(i, parts, strict=True)]
        )

    producer = _restrict(stage.body, {axis: parts[n] for axis, n in _axis_loops(stage).items()}, facts)
    scope = Scope.at(inside)
    moved = Stage.of(
        scope.replaced((local, *scope.buffers), map(shifted, (producer, *scope.statements))), buffer
    )
    remaining = [b for b in moved.scope.buffers if b is not buffer]
    return moved.scope.replaced(remaining, moved.before + moved.after)


def _capacity(count: Expr, facts: Facts) -> Extent:
    """A constant if there is one, since a buffer of constant size can live on the stack or in registers."""
    most = facts.bounds(count)[1]
    if most == math.inf and not facts.prove(count <= (most := _LARGEST_TILE)):
        return count
    # Bounds take each term alone, so they miss that `(i + 2) // 4 - i // 4` is small.
    return bisect.bisect_left(range(int(most)), True, key=lambda size: facts.prove(count <= size))


def _axis_loops(stage: Stage) -> dict[Var, int]:
    """The axis that each of a stage's loops runs over, given that its elements are computed independently."""
    uses = [access for access in accesses(stage.body) if access.element.buffer is stage.buffer]
    axis_of: dict[Var, int] = {}
    for access in uses:
        own = {loop.var for loop in access.loops}
        for axis, i in enumerate(access.element.indices):
            if not isinstance(i, Var) or i not in own or axis_of.setdefault(i, axis) != axis:
                problem = f"{access.element} is not indexed by one loop of its own for each axis"
                raise ScheduleError(problem, hint="use compute_at before splitting or fusing its loops")
    for access in uses:
        loops = [loop for loop in access.loops if loop.var in axis_of]
        carries = any(ir.written(loop) - {stage.buffer, *ir.allocated(loop)} for loop in loops)
        if carries or len(loops) > stage.buffer.rank:
            raise ScheduleError(f"the elements of {stage.buffer.name} are computed from one another")
    return axis_of


def _restrict(stmt: Stmt, parts: dict[Var, tuple[Expr, Expr]], facts: Facts) -> Stmt:
    """Make each loop in `parts` run over its (start, count) alone, never leaving its old range."""
    if not (isinstance(stmt, ir.For) and stmt.var in parts):
        return stmt.rebuilt(stmt.exprs, tuple([_restrict(child, parts, facts) for child in stmt.children]))
    start, count = parts[stmt.var]
    position = start + stmt.var
    body = ir.substitute(_restrict(stmt.body, parts, facts), {stmt.var: position})
    inside = facts.within(stmt.var, count)
    tests = [test for test in (position >= 0, position < stmt.extent) if not inside.prove(test)]
    return replace(stmt, extent=count, body=guarded(tests, body))
