"""Finding a loop or a stage in a kernel, and putting something else in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from baton import scalar
from baton.base.errors import ScheduleError
from baton.base.node import post_order
from baton.base.span import here
from baton.loops import ir
from baton.loops.dependence import overwritten, race
from baton.loops.ir import Kernel, Stmt
from baton.scalar import Buffer, Expr, Facts, Load, Var

_ALWAYS_RUN = (ir.Allocate, ir.Block, ir.Let)


@dataclass(frozen=True)
class Place:
    """A statement, with the statements that enclose it."""

    kernel: Kernel
    path: tuple[Stmt, ...]

    @property
    def stmt(self) -> Stmt:
        return self.path[-1]

    @property
    def loop(self) -> ir.For:
        assert isinstance(self.stmt, ir.For)
        return self.stmt

    @property
    def parent(self) -> Place | None:
        return Place(self.kernel, self.path[:-1]) if len(self.path) > 1 else None

    def child(self, stmt: Stmt) -> Place:
        return Place(self.kernel, (*self.path, stmt))

    @property
    def facts(self) -> Facts:
        facts = self.kernel.facts
        for outer, inner in zip(self.path, self.path[1:], strict=False):
            facts = outer.facts_of_child(outer.children.index(inner), facts)
        return facts

    def replaced(self, new: Stmt) -> Kernel:
        for outer, old in reversed(list(zip(self.path, self.path[1:], strict=False))):
            new = outer.rebuilt(
                outer.exprs, tuple([new if child is old else child for child in outer.children])
            )
        return replace(self.kernel, body=new)


def find(kernel: Kernel, wanted: Callable[[Stmt], bool]) -> list[Place]:
    found, pending = [], [Place(kernel, (kernel.body,))]
    while pending:
        place = pending.pop()
        if wanted(place.stmt):
            found.append(place)
        pending += map(place.child, reversed(place.stmt.children))
    return found


def find_loop(kernel: Kernel, var: Var) -> Place:
    found = find(kernel, lambda stmt: isinstance(stmt, ir.For) and stmt.var is var)
    if not found:
        raise ScheduleError(
            f"there is no loop {var}", span=here(), hint="splitting or fusing replaces a loop by new ones"
        )
    if len(found) > 1:
        raise ScheduleError(f"{len(found)} loops share the variable {var}", span=here())
    return found[0]


@dataclass(frozen=True)
class Nest:
    """Loops with nothing between them but conditions on indices, which can sink to the innermost."""

    loops: tuple[ir.For, ...]
    guards: tuple[Expr, ...]
    body: Stmt

    @staticmethod
    def at(stmt: Stmt, last: Var | None = None) -> Nest:
        """The nest that starts at `stmt` and goes as deep as it can, or down to the loop `last`."""
        loops: list[ir.For] = []
        guards: list[Expr] = []
        while is_nest_level(stmt) and not (loops and loops[-1].var is last):
            if isinstance(stmt, ir.For):
                loops.append(stmt)
            else:
                guards.append(stmt.exprs[0])
            stmt = stmt.children[0]
        return Nest(tuple(loops), tuple(guards), stmt)

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    def covers(self, element: Load) -> bool:
        """Whether each loop runs over one whole axis of `element`, and each axis has a loop."""
        extents: dict[Expr, Expr] = {loop.var: loop.extent for loop in self.loops}
        found = [extents.pop(i, None) for i in element.indices]
        return found == list(map(scalar.as_expr, element.buffer.shape)) and not extents and not self.guards

    def build(self) -> Stmt:
        stmt = guarded(self.guards, self.body)
        for loop in reversed(self.loops):
            stmt = replace(loop, body=stmt)
        return stmt


def is_nest_level(stmt: Stmt) -> bool:
    plain = isinstance(stmt, ir.For) or (isinstance(stmt, ir.If) and stmt.otherwise is ir.NOTHING)
    return plain and not stmt.exprs[0].reads_memory


def statements_of(stmt: Stmt) -> tuple[Stmt, ...]:
    return stmt.statements if isinstance(stmt, ir.Block) else (stmt,)


def fills(stmt: Stmt, buffer: Buffer) -> bool:
    """Whether `stmt` stores to every element of `buffer` without reading it."""
    nest = Nest.at(stmt)
    certain = post_order([nest.body], lambda s: s.children if isinstance(s, _ALWAYS_RUN) else ())
    targets = [s.target for s in certain if isinstance(s, ir.Store) and s.target.buffer is buffer]
    return any(map(nest.covers, targets)) and buffer not in ir.read(stmt)


def guarded(conditions: Iterable[Expr], body: Stmt) -> Stmt:
    test = scalar.all_of(conditions)
    return body if test is scalar.TRUE else ir.If(test, body, span=body.span)


@dataclass(frozen=True)
class Scope:
    """Statements that run one after another, and the buffers allocated for them."""

    place: Place
    buffers: tuple[Buffer, ...]
    statements: tuple[Stmt, ...]

    @staticmethod
    def at(place: Place) -> Scope:
        stmt = place.stmt
        buffers, body = (stmt.buffers, stmt.body) if isinstance(stmt, ir.Allocate) else ((), stmt)
        return Scope(place, buffers, statements_of(body))

    @staticmethod
    def around(place: Place) -> Scope:
        for kind in (ir.Block, ir.Allocate):
            if place.parent and isinstance(place.parent.stmt, kind):
                place = place.parent
        return Scope.at(place)

    def replaced(self, buffers: Sequence[Buffer], statements: Iterable[Stmt]) -> Kernel:
        return self.place.replaced(scoped(buffers, statements))


def scoped(buffers: Sequence[Buffer], statements: Iterable[Stmt]) -> Stmt:
    body = ir.sequence(statements)
    return ir.Allocate(tuple(buffers), body) if buffers else body


@dataclass(frozen=True)
class Stage:
    """The run of statements that computes a buffer, in the scope where the buffer lives."""

    buffer: Buffer
    scope: Scope
    before: tuple[Stmt, ...]
    writers: tuple[Stmt, ...]
    after: tuple[Stmt, ...]

    @staticmethod
    def of(kernel: Kernel, buffer: Buffer) -> Stage:
        homes = find(kernel, lambda stmt: isinstance(stmt, ir.Allocate) and buffer in stmt.buffers)
        scope = Scope.at(homes[0] if homes else Place(kernel, (kernel.body,)))
        writing = [i for i, stmt in enumerate(scope.statements) if buffer in ir.written(stmt)]
        if not writing:
            raise ScheduleError(f"nothing in {kernel.name} computes {buffer.name}", span=here())
        first, end, statements = writing[0], writing[-1] + 1, scope.statements
        return Stage(buffer, scope, statements[:first], statements[first:end], statements[end:])

    @property
    def body(self) -> Stmt:
        return ir.sequence(self.writers)

    @property
    def outputs(self) -> list[Buffer]:
        """The buffer, and those that are computed together with it, as the parts of one reduction are."""
        written = ir.written(self.body)
        return [x for x in ir.free(self.body) if isinstance(x, Buffer) and x in written]

    def require_movable(self) -> None:
        """Refuse unless computing the buffers later, and again, would give the same values."""
        name = self.buffer.name
        for output in self.outputs:
            if output is not self.buffer and (
                output not in self.scope.buffers or output.shape != self.buffer.shape
            ):
                raise ScheduleError(f"{name} is computed together with {output.name}")
            if output not in self.scope.buffers:
                raise ScheduleError(
                    f"{name} is a parameter, so all of it must be stored", hint="cache_write it first"
                )
            if output is not self.buffer and output in ir.written(ir.sequence(self.before + self.after)):
                raise ScheduleError(f"{name} is computed together with part of {output.name}")
            require_elementwise_use(self.scope.place.stmt, output)
        if changed := overwritten(self.body, ir.sequence(self.after), self.scope.place.facts):
            raise ScheduleError(f"{name} is computed from {changed.name}, which is overwritten afterwards")


def require_elementwise_use(root: Stmt, buffer: Buffer) -> None:
    for stmt in ir.walk(root):
        if isinstance(stmt, ir.Prefetch) and stmt.buffer is buffer:
            raise ScheduleError(f"{buffer.name} is prefetched, so it must stay where it is")
        if isinstance(stmt, ir.Call) and buffer in stmt.arguments:
            raise ScheduleError(f"{buffer.name} is passed whole to {stmt.name}, so it must stay where it is")


def shares_between_iterations(place: Place, buffer: Buffer) -> bool:
    """Whether an element of `buffer` that one iteration of the loop writes may be touched by another."""
    others = tuple(ir.written(place.stmt) - {buffer})
    return race(replace(place.loop, body=ir.Allocate(others, place.loop.body)), place.facts) is not None
