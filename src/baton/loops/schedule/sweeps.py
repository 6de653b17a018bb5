"""Primitives that put other work inside the loops that compute a buffer.

They need those loops to reach each element once. That is plain to see before the loops are split or fused,
and hard to prove afterwards, so `Schedule` looks early and remembers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from baton import scalar
from baton.base.errors import ScheduleError
from baton.loops import ir
from baton.loops.dependence import accesses, conflict
from baton.loops.ir import Kernel, LoopKind, Stmt
from baton.loops.schedule.places import (
    Nest,
    Place,
    Scope,
    Stage,
    fills,
    find,
    find_loop,
    is_nest_level,
    shares_between_iterations,
    statements_of,
)
from baton.scalar import Buffer, Expr, Load, Var, normal


@dataclass(frozen=True)
class Sweep:
    """The last statement that writes a buffer, and what encloses it in the buffer's own scope."""

    stage: Stage
    place: Place

    @staticmethod
    def of(kernel: Kernel, buffer: Buffer, *, initial: bool = False) -> Sweep:
        stage = Stage.of(kernel, buffer)
        writes = find(kernel, lambda stmt: any(target.buffer is buffer for target in stmt.writes))
        if not writes:
            raise ScheduleError(f"{buffer.name} is computed by a call, not by loops")
        return Sweep(stage, writes[0 if initial else -1])

    @property
    def target(self) -> Load:
        return next(target for target in self.place.stmt.writes if target.buffer is self.stage.buffer)

    @property
    def path(self) -> tuple[Stmt, ...]:
        return self.place.path[len(self.stage.scope.place.path) - 1 : -1]

    @property
    def loops(self) -> list[ir.For]:
        return [stmt for stmt in self.path if isinstance(stmt, ir.For)]

    def is_spatial(self, loop: ir.For) -> bool:
        """Whether the loop moves from element to element, as a reduction's loop does not."""
        return loop.var in self.target.uses

    def spatial_nest(self, levels: Sequence[Stmt], body: Stmt) -> Nest:
        """Of these levels of the path, the loops and conditions that pick the element."""
        loops = [stmt for stmt in levels if isinstance(stmt, ir.For)]
        others = [loop.var for loop in loops if not self.is_spatial(loop)]
        tests = [t for stmt in levels if isinstance(stmt, ir.If) for t in scalar.conjuncts(stmt.condition)]
        guards = [test for test in tests if test.uses.isdisjoint(others)]
        return Nest(tuple(filter(self.is_spatial, loops)), tuple(guards), body)

    @property
    def is_plain(self) -> bool:
        """Whether the buffer is filled, then perhaps updated, with one loop over each whole axis."""
        buffer = self.stage.buffer
        writes = [s for s in ir.walk(self.stage.body) if any(target.buffer is buffer for target in s.writes)]
        nest = self.spatial_nest(self.path, ir.NOTHING)
        return (
            len(writes) <= 2
            and fills(self.stage.writers[0], buffer)
            and all(is_nest_level(s) or isinstance(s, ir.Block | ir.Allocate) for s in self.path)
            and nest.covers(self.target)
        )

    def around(self, var: Var) -> int:
        """How many levels of the path are outside the loop."""
        for depth, stmt in enumerate(self.path):
            if isinstance(stmt, ir.For) and stmt.var is var:
                return depth
        raise ScheduleError(f"{var} is not one of the loops that compute {self.stage.buffer.name}")

    def require_finished_within(self, depth: int) -> None:
        for loop in self.path[:depth]:
            if (
                isinstance(loop, ir.For)
                and not self.is_spatial(loop)
                and loop.extent is not scalar.as_expr(1)
            ):
                raise ScheduleError(f"{self.stage.buffer.name} is reduced over {loop.var}, which is outside")


def initialize_at(kernel: Kernel, buffer: Buffer, var: Var | None) -> Kernel:
    sweep = Sweep.of(kernel, buffer)
    stage, (first, *rest) = sweep.stage, sweep.stage.writers
    start = Nest.at(first)
    stores = [stmt for stmt in statements_of(start.body) if isinstance(stmt, ir.Store)]
    if first in sweep.path or not stores or len(stores) < len(statements_of(start.body)):
        raise ScheduleError(f"{buffer.name} is not a reduction with an initial nest of its own")
    axes = [i for i in stores[0].target.indices if isinstance(i, Var)]
    if len(axes) < buffer.rank or set(start.vars) - set(axes):
        raise ScheduleError(f"the initial nest of {buffer.name} has been reshaped")
    if ir.written(first) != {target.buffer for target in sweep.place.stmt.writes} or any(
        ir.read(first) & ir.written(stmt) or (stmt not in sweep.path and ir.written(first) & ir.read(stmt))
        for stmt in rest
    ):
        raise ScheduleError(f"the initial value of {buffer.name} is needed where it is")
    reducing = [loop for loop in sweep.loops if not sweep.is_spatial(loop)]
    if var is None and not reducing:
        raise ScheduleError(f"{buffer.name} has no reduction loop")
    depth = sweep.around(reducing[0].var if var is None else var)
    sweep.require_finished_within(depth)
    place = Place(kernel, sweep.place.path[: len(stage.scope.place.path) + depth])
    _require_unread_before(place, sweep)

    initial = ir.substitute(start.body, dict(zip(axes, sweep.target.indices, strict=True)))
    nest = _renamed(sweep.spatial_nest(sweep.path[depth:], initial))
    moved = Stage.of(place.replaced(ir.sequence([nest.build(), place.stmt])), buffer)
    return moved.scope.replaced(moved.scope.buffers, moved.before + moved.writers[1:] + moved.after)


def _require_unread_before(place: Place, sweep: Sweep) -> None:
    """Other stages may read the totals in these loops, but only those that `place` has started by then."""
    buffer, root = sweep.stage.buffer, sweep.stage.writers[-1]
    order = {stmt: position for position, stmt in enumerate(ir.walk(root))}
    uses = [access for access in accesses(root) if access.element.buffer is buffer]
    reads = [a for a in uses if a.stmt is not sweep.place.stmt or a.element is not sweep.target]
    around = find(place.kernel, lambda stmt: stmt in sweep.loops and stmt in place.path[:-1])
    if reads and (
        any(order[read.stmt] < order[place.stmt] for read in reads)
        or any(shares_between_iterations(loop, buffer) for loop in around)
    ):
        raise ScheduleError(f"an element of {buffer.name} may be read before it would have its first value")


def _renamed(nest: Nest) -> Nest:
    """A loop is known by its variable, so a copy needs its own."""
    fresh = {var: var.copy() for var in nest.vars}
    loops = [
        replace(loop, var=fresh[loop.var], extent=scalar.substitute(loop.extent, fresh))
        for loop in nest.loops
    ]
    guards = [scalar.substitute(test, fresh) for test in nest.guards]
    return Nest(tuple(loops), tuple(guards), ir.substitute(nest.body, fresh))


@dataclass(frozen=True)
class _Reader:
    """A later stage that reads each element of a buffer in iterations of its own, in any order."""

    stage: Stage
    element: Load
    rest: Stmt
    """What it does for one element."""

    @staticmethod
    def of(kernel: Kernel, consumer: Buffer, producer: Stage) -> _Reader:
        stage, name = Stage.of(kernel, consumer), producer.buffer.name
        if not set(stage.writers) <= set(producer.after):
            raise ScheduleError(f"{consumer.name} is not computed after {name}, in the same scope")
        nest = Nest.at(stage.writers[-1])
        reads = {a.element for a in accesses(stage.body) if a.element.buffer is producer.buffer}
        element = next(iter(reads), None)
        own = replace(
            nest, loops=tuple([x for x in nest.loops if element is not None and x.var in element.uses])
        )
        if element is None or len(reads) > 1 or not own.covers(element):
            raise ScheduleError(f"{consumer.name} does not read {name} with one whole loop for each axis")
        if conflict(
            stage.writers[-1],
            stage.scope.place.facts,
            lambda a, b: ~scalar.all_of(a[var].eq(b[var]) for var in nest.vars),
            folds_commute=True,
        ):
            raise ScheduleError(f"the elements of {consumer.name} are computed from one another")
        others = tuple([loop for loop in nest.loops if loop not in own.loops])
        return _Reader(stage, element, replace(nest, loops=others).build())

    def at(self, indices: Sequence[Expr]) -> Stmt:
        axes = [i for i in self.element.indices if isinstance(i, Var)]
        return ir.substitute(self.rest, dict(zip(axes, indices, strict=True)))

    def require_hoistable(self, producer: Stage) -> None:
        """Refuse unless it may pass every statement from the producer's on."""
        passed = ir.sequence(self.stage.before[len(producer.before) :])
        mine = self.stage.body
        needed = (ir.read(mine) - {producer.buffer}) & ir.written(passed)
        needed |= ir.written(mine) & (ir.read(passed) | ir.written(passed))
        if needed:
            raise ScheduleError(
                f"{self.stage.buffer.name} must stay after the loops that use {needed.pop().name}"
            )


def producer_in(kernel: Kernel, consumer: Buffer, var: Var | None) -> Buffer:
    """The buffer that `consumer` is computed from: the last in the loop, or the last of all."""
    region = kernel.body if var is None else find_loop(kernel, var).stmt
    read = ir.read(Stage.of(kernel, consumer).writers[-1]) - {consumer}
    found = [target.buffer for stmt in ir.walk(region) for target in stmt.writes if target.buffer in read]
    if not found:
        where = "" if var is None else f" in the loop {var}"
        raise ScheduleError(f"{consumer.name} reads nothing that is computed{where}")
    return found[-1]


def consume_at(kernel: Kernel, consumer: Buffer, producer: Buffer, var: Var) -> Kernel:
    sweep = Sweep.of(kernel, producer)
    reader, depth = _Reader.of(kernel, consumer, sweep.stage), sweep.around(var) + 1
    reader.require_hoistable(sweep.stage)
    sweep.require_finished_within(depth)
    nest = sweep.spatial_nest(sweep.path[depth:], reader.at(sweep.target.indices))
    body = Place(kernel, sweep.place.path[: len(sweep.stage.scope.place.path) + depth])
    inner = Scope.at(body)
    added = _one_loop_an_axis(nest, sweep.target, body.facts)
    grown = Stage.of(inner.replaced(inner.buffers, [*inner.statements, added]), producer)
    later = [stmt for stmt in grown.after if consumer not in ir.written(stmt)]
    # The reader's own initial nest, if it has one, goes before it.
    return grown.scope.replaced(
        grown.scope.buffers, [*grown.before, *reader.stage.writers[:-1], *grown.writers, *later]
    )


def _one_loop_an_axis(nest: Nest, target: Load, facts: scalar.Facts) -> Stmt:
    """The nest in the order of the buffer's axes, with the loops of each axis joined again."""
    runs = [[loop for loop in nest.loops if loop.var in i.uses] for i in target.indices]
    is_separable = sum(map(len, runs)) == len(nest.loops)
    if not is_separable or not all(loop.extent.uses.isdisjoint(nest.vars) for loop in nest.loops):
        return _renamed(
            replace(nest, loops=tuple([replace(x, kind=LoopKind.SERIAL) for x in nest.loops]))
        ).build()
    loops, digits = list[ir.For](), dict[Var, Expr]()
    for position, run in zip(target.indices, runs, strict=True):
        weights = normal.split(position)[0]
        run.sort(key=lambda loop: -weights.get(loop.var, 0))
        if run:
            joined, extents = Var(f"ax{len(loops)}"), [loop.extent for loop in run]
            loops.append(ir.For(joined, scalar.as_expr(scalar.volume(extents)), ir.NOTHING))
            digits.update(zip([loop.var for loop in run], scalar.unravel(joined, extents), strict=True))
    body = ir.substitute(replace(nest, loops=()).build(), digits)
    return Nest(tuple(loops), (), ir.map_exprs(body, lambda e: scalar.simplify(e, facts))).build()


def absorb(kernel: Kernel, consumer: Buffer, producer: Buffer) -> Kernel:
    sweep = Sweep.of(kernel, producer)
    stage, store = sweep.stage, sweep.place.stmt
    reader = _Reader.of(kernel, consumer, stage)
    reader.require_hoistable(stage)
    final = reader.at(sweep.target.indices)
    if not isinstance(store, ir.Store) or producer in ir.read(stage.body) or not isinstance(final, ir.Store):
        raise ScheduleError(f"{producer.name} and {consumer.name} must both be plain assignments")
    later = [stmt for stmt in stage.after if stmt not in reader.stage.writers]
    if producer not in stage.scope.buffers or producer in ir.free(ir.sequence(later)):
        raise ScheduleError(f"{producer.name} is needed by more than {consumer.name}")
    value = scalar.transform(final.value, lambda e: store.value if e is sweep.target else e)
    changed = sweep.place.replaced(replace(final, value=value))
    joined = Scope.at(find(changed, lambda s: isinstance(s, ir.Allocate) and producer in s.buffers)[0])
    kept = [stmt for stmt in joined.statements if producer not in ir.read(stmt)]
    return joined.replaced([buffer for buffer in joined.buffers if buffer is not producer], kept)
