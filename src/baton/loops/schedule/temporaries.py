"""Primitives that add a buffer: read and write caches, and partial totals of a reduction."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from baton import scalar
from baton.base.errors import ScheduleError
from baton.loops import ir
from baton.loops.builder import Builder
from baton.loops.ir import Kernel, Stmt
from baton.loops.schedule.places import (
    Nest,
    Scope,
    Stage,
    fills,
    find_loop,
    guarded,
    is_nest_level,
    statements_of,
)
from baton.scalar import Buffer, Expr, Load, Var


def cache_read(kernel: Kernel, buffer: Buffer, readers: Sequence[Buffer]) -> tuple[Kernel, Buffer]:
    stages = [Stage.of(kernel, reader) for reader in readers]
    if not stages or any(stage.scope.place.stmt is not stages[0].scope.place.stmt for stage in stages):
        raise ScheduleError(f"the readers of {buffer.name} must be computed in one scope")
    for stage in stages:
        if buffer not in ir.read(stage.body) or buffer not in ir.free(stage.body):
            raise ScheduleError(f"{stage.buffer.name} is not computed from {buffer.name}")
    first = min(stages, key=lambda stage: len(stage.before))
    rest, reading = first.writers + first.after, {stmt for stage in stages for stmt in stage.writers}
    if buffer in ir.written(ir.sequence(rest)):
        raise ScheduleError(f"{buffer.name} is written after its copy would be made")
    cache = Buffer(f"{buffer.name}_cache", buffer.shape, buffer.dtype)
    redirected = [ir.replace_buffers(stmt, {buffer: cache}) if stmt in reading else stmt for stmt in rest]
    return first.scope.replaced(
        (*first.scope.buffers, cache), [*first.before, _copy([buffer], [cache]), *redirected]
    ), cache


def cache_write(
    kernel: Kernel, buffers: Sequence[Buffer], whole: Container[Buffer]
) -> tuple[Kernel, list[Buffer]]:
    """`whole` has the buffers that are known to be written in full."""
    stage = Stage.of(kernel, buffers[0])
    for buffer in buffers:
        if Stage.of(kernel, buffer).writers != stage.writers or buffer.shape != stage.buffer.shape:
            raise ScheduleError(f"{buffer.name} is not computed together with {stage.buffer.name}")
        if buffer not in whole and not fills(stage.writers[0], buffer):
            problem = (
                f"{buffer.name} is not plainly written in full, so copying it back could overwrite the rest"
            )
            raise ScheduleError(problem, hint="use cache_write before moving its loops")
    caches = [Buffer(f"{buffer.name}_local", buffer.shape, buffer.dtype) for buffer in buffers]
    redirected = ir.replace_buffers(stage.body, dict(zip(buffers, caches, strict=True)))
    statements = [*stage.before, redirected, _copy(caches, buffers), *stage.after]
    return stage.scope.replaced((*stage.scope.buffers, *caches), statements), caches


def _copy(sources: Sequence[Buffer], targets: Sequence[Buffer]) -> Stmt:
    b = Builder()
    with b.grid(targets[0].shape, [f"ax{axis}" for axis in range(targets[0].rank)]) as point:
        for source, target in zip(sources, targets, strict=True):
            b.store(target[point], source[point])
    return b.finish()


def rfactor(kernel: Kernel, var: Var, axis: int) -> tuple[Kernel, tuple[Buffer, ...]]:
    top = find_loop(kernel, var)
    factor = top.loop.extent
    while top.parent and is_nest_level(top.parent.stmt):
        top = top.parent
    nest = Nest.at(top.stmt)
    fold = nest.body
    if not isinstance(fold, ir.Accumulate) or any(var in target.uses for target in fold.targets):
        raise ScheduleError(f"{var} is not a loop of a plain reduction")
    if not factor.uses.isdisjoint(nest.vars):
        raise ScheduleError(f"the extent of {var}, {factor}, depends on another loop of the reduction")
    first = fold.targets[0]
    if any(t.indices != first.indices or t.buffer.shape != first.buffer.shape for t in fold.targets):
        raise ScheduleError(f"the totals of the reduction over {var} are not indexed alike")
    if ir.read(fold) & ir.written(fold):
        raise ScheduleError(f"the reduction over {var} reads its own total")

    # The partial totals have the axes that the nest moves along, and the factored loop's.
    moving = [n for n, i in enumerate(first.indices) if i.reads_memory or not i.uses.isdisjoint(nest.vars)]
    extents = [first.buffer.shape[n] for n in moving]
    rank = len(moving) + 1
    if not -rank <= axis < rank:
        raise ScheduleError(f"there is no axis {axis} in the partial totals, which have rank {rank}")
    axis %= rank
    shape = [*extents[:axis], factor, *extents[axis:]]
    partials = tuple(
        [Buffer(f"{target.buffer.name}_partial", shape, target.dtype) for target in fold.targets]
    )

    def cells(point: Sequence[Expr], part: Expr) -> tuple[Load, ...]:
        return tuple([partial[(*point[:axis], part, *point[axis:])] for partial in partials])

    b = Builder()
    with b.grid(shape) as point:
        for partial, identity in zip(partials, fold.reducer.identity, strict=True):
            b.store(partial[point], identity)
    b.emit(replace(nest, body=replace(fold, targets=cells([first.indices[n] for n in moving], var))).build())
    # A condition in the nest, such as the tail of a split, may be what kept the other indices in bounds.
    fixed = {n: i for n, i in enumerate(first.indices) if n not in moving}
    tests = scalar.conjuncts(scalar.in_range(fixed.values(), [first.buffer.shape[n] for n in fixed]))
    in_bounds = [test for test in tests if not top.facts.prove(test)]
    with (
        b.scope(lambda body: guarded(in_bounds, body)),
        b.grid(extents) as point,
        b.loop(factor, var.name) as part,
    ):
        position = dict(enumerate(first.indices)) | dict(zip(moving, point, strict=True))
        totals = [target.buffer[list(position.values())] for target in fold.targets]
        b.accumulate(totals, cells(point, part), fold.reducer, fold.from_reduction)
    scope, (*factored, final) = Scope.around(top), statements_of(b.finish())
    at = scope.statements.index(top.stmt)
    # The totals' initial nest stays beside their last, so that the two can be moved as one stage.
    start = at - 1 if at and ir.written(scope.statements[at - 1]) == ir.written(fold) else at
    statements = [*scope.statements[:start], *factored, *scope.statements[start:at], final]
    return scope.replaced(scope.buffers + partials, [*statements, *scope.statements[at + 1 :]]), partials
