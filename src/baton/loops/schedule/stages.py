"""Primitives that change where a buffer is computed: inline, compute-at and shrink."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from baton import scalar
from baton.base.errors import ScheduleError
from baton.loops import ir
from baton.loops.bounds import guard_reads
from baton.loops.dependence import accesses
from baton.loops.ir import Kernel, LoopKind, Stmt
from baton.loops.schedule.places import (
    Nest,
    Scope,
    Stage,
    find,
    find_loop,
    guarded,
    require_elementwise_use,
    shares_between_iterations,
    statements_of,
)
from baton.loops.schedule.regions import region
from baton.scalar import Buffer, Expr, Extent, Facts, Load, Var

_LARGEST_TILE = 1 << 16


def inline(kernel: Kernel, buffer: Buffer) -> Kernel:
    stage = _movable(kernel, buffer)
    nest = Nest.at(stage.body)
    stores = {s.target.buffer: s for s in statements_of(nest.body) if isinstance(s, ir.Store)}
    if len(stores) < len(statements_of(nest.body)) or not ir.read(nest.body).isdisjoint(stores):
        raise ScheduleError(f"{buffer.name} is not one plain assignment; a reduction cannot be inlined")
    indices = stores[buffer].target.indices
    axes = [i for i in indices if isinstance(i, Var)]
    is_alike = all(store.target.indices == indices for store in stores.values())
    if not is_alike or len(axes) < buffer.rank or sorted(axes, key=id) != sorted(nest.vars, key=id):
        raise ScheduleError(
            f"{buffer.name} does not have one loop for each axis", hint="inline before splitting"
        )

    # A copy may read elements that were never written, and for those the formula may be out of bounds.
    extents = dict(zip(axes, map(scalar.as_expr, buffer.shape), strict=True))
    short = [loop.var < loop.extent for loop in nest.loops if loop.extent is not extents[loop.var]]
    is_written = scalar.all_of([*short, *nest.guards])

    def expand(e: Expr) -> Expr:
        if isinstance(e, Load) and e.buffer in stores:
            value = scalar.select(is_written, stores[e.buffer].value, scalar.const(0, e.dtype))
            return scalar.substitute(value, dict(zip(axes, e.indices, strict=True)))
        return e

    readers = [ir.map_exprs(stmt, lambda e: scalar.transform(e, expand)) for stmt in stage.after]
    return stage.scope.replaced(
        [b for b in stage.scope.buffers if b not in stores], [*stage.before, *readers]
    )


def _movable(kernel: Kernel, buffer: Buffer) -> Stage:
    """Once a buffer is gone or smaller nothing would notice a read beyond it, so reads are checked now."""
    stage = Stage.of(kernel, buffer)
    stage.require_movable()
    outputs, facts = set(stage.outputs), stage.scope.place.facts
    after = [guard_reads(stmt, facts, outputs) for stmt in stage.after]
    return Stage.of(
        stage.scope.replaced(stage.scope.buffers, [*stage.before, *stage.writers, *after]), buffer
    )


def compute_at(kernel: Kernel, buffer: Buffer, var: Var) -> Kernel:
    stage = _movable(kernel, buffer)
    target, outputs = find_loop(stage.scope.place.kernel, var), stage.outputs
    reads = [access for access in accesses(target.loop.body) if access.element.buffer in outputs]
    elsewhere = [a for stmt in stage.after for a in accesses(stmt) if a.element.buffer in outputs]
    if not reads or not set(target.path) & set(stage.after):
        raise ScheduleError(f"the loop {var} does not use the finished {buffer.name}")
    if len(elsewhere) > len(reads):
        raise ScheduleError(f"{buffer.name} is also read outside the loop {var}")

    inside, axis_of = target.child(target.loop.body), _axis_loops(stage)
    facts, scope = inside.facts, Scope.at(inside)
    parts = region(reads, buffer.shape, facts)
    producer = _restrict(stage.body, {axis: parts[n] for axis, n in axis_of.items()}, facts)
    return _localized(scope, outputs, parts, (producer, *scope.statements), stage.writers)


def shrink(kernel: Kernel, buffer: Buffer, owners: Collection[Var] = ()) -> Kernel:
    """The iterations of a loop among `owners` are known to have a buffer each, so that needs no proof."""
    stage = Stage.of(kernel, buffer)
    require_elementwise_use(kernel.body, buffer)
    if buffer not in stage.scope.buffers:
        raise ScheduleError(f"{buffer.name} is a parameter, so all of it must be stored")
    paths = [a.path for a in accesses(stage.scope.place.stmt) if a.element.buffer is buffer]
    shared = [level[0] for level in zip(*paths, strict=False) if len(set(level)) == 1]
    home = None
    # One turn of a `while` may leave values for the next.
    outside = itertools.takewhile(lambda stmt: not isinstance(stmt, ir.While), shared)
    for place in (find_loop(kernel, stmt.var) for stmt in outside if isinstance(stmt, ir.For)):
        is_shared = place.loop.var not in owners and shares_between_iterations(place, buffer)
        if is_shared or place.loop.kind is LoopKind.VECTORIZED:
            break
        home = place.child(place.loop.body)
    if home is None:
        raise ScheduleError(f"no loop keeps its part of {buffer.name} to itself")
    scope = Scope.at(home)
    statements = [guard_reads(stmt, home.facts, {buffer}) for stmt in scope.statements]
    uses = [a for stmt in statements for a in accesses(stmt) if a.element.buffer is buffer]
    return _localized(scope, [buffer], region(uses, buffer.shape, home.facts), statements, ())


def _localized(
    scope: Scope,
    buffers: Sequence[Buffer],
    parts: Sequence[tuple[Expr, Expr]],
    statements: Iterable[Stmt],
    dropped: Collection[Stmt],
) -> Kernel:
    """Give `scope` these statements, and its own part of each buffer. The old home loses `dropped`."""
    shape = [_capacity(count, scope.place.facts) for _, count in parts]
    local = {buffer: Buffer(buffer.name, shape, buffer.dtype) for buffer in buffers}

    def shifted(_: Buffer, indices: Sequence[Expr]) -> list[Expr]:
        return [i - start for i, (start, _) in zip(indices, parts, strict=True)]

    moved = [ir.replace_buffers(stmt, local, shifted) for stmt in statements]
    kernel = scope.replaced((*local.values(), *scope.buffers), moved)
    home = Scope.at(
        find(kernel, lambda stmt: isinstance(stmt, ir.Allocate) and buffers[0] in stmt.buffers)[0]
    )
    return home.replaced(
        [b for b in home.buffers if b not in local], [stmt for stmt in home.statements if stmt not in dropped]
    )


def _capacity(count: Expr, facts: Facts) -> Extent:
    """A constant if there is one, since a buffer of constant size can live on the stack or in registers."""
    most = facts.bounds(count)[1]
    if most == math.inf and not facts.prove(count <= (most := _LARGEST_TILE)):
        return count
    # Bounds take each term alone, so they miss that `(i + 2) // 4 - i // 4` is small.
    return bisect.bisect_left(range(int(most)), True, key=lambda size: facts.prove(count <= size))


def _axis_loops(stage: Stage) -> dict[Var, int]:
    """The axis that each of a stage's loops runs over, given that its elements are computed independently."""
    outputs = stage.outputs
    uses = [access for access in accesses(stage.body) if access.element.buffer in outputs]
    axis_of: dict[Var, int] = {}
    for access in uses:
        own = {loop.var for loop in access.loops}
        for axis, i in enumerate(access.element.indices):
            if not isinstance(i, Var) or i not in own or axis_of.setdefault(i, axis) != axis:
                problem = f"{access.element} is not indexed by one loop of its own for each axis"
                raise ScheduleError(problem, hint="use compute_at before splitting or fusing its loops")
    for access in uses:
        loops = [loop for loop in access.loops if loop.var in axis_of]
        carries = any(ir.written(loop) - {*outputs, *ir.allocated(loop)} for loop in loops)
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
