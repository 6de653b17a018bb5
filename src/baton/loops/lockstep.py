"""Make plain loops of threads that wait for each other.

On a GPU the threads of a block run side by side, and meet at barriers. In the loop IR, a loop of threads ends
before the next statement begins. So each such loop is cut at its barriers (loop fission), the control flow
round a barrier moves outside the loop, and what a thread holds across one gets a copy for each thread.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from baton import scalar
from baton.base.dtype import bool_, index, int64
from baton.base.errors import UnsupportedError
from baton.loops import ir
from baton.loops.dependence import conflict
from baton.loops.ir import LoopKind, Stmt
from baton.loops.schedule.places import guarded
from baton.scalar import Buffer, Expr, Facts, Var

_Path = tuple[tuple[Stmt, int], ...]
"""The statements round one, from the outermost loop of threads on, each with which child leads to it."""


@dataclass(frozen=True)
class Exchanges:
    """Finds where one of the `threads` may touch an element of a `shared` buffer that another writes."""

    threads: Collection[Var]
    shared: Collection[Buffer]
    facts: Facts

    def with_barriers(self, stmt: Stmt, path: _Path = ()) -> Stmt:
        """Separate each such pair of accesses by a barrier, unless one statement makes both."""
        if isinstance(stmt, ir.Block):
            children = [self.with_barriers(child, path) for child in stmt.children]
            return self._separated(children, path) if self._happens(stmt, path) else ir.sequence(children)
        is_thread = isinstance(stmt, ir.For) and stmt.var in self.threads
        is_on_path = (path or is_thread) and not isinstance(stmt, ir.Allocate)
        children = [
            self.with_barriers(child, (*path, (stmt, position)) if is_on_path else path)
            for position, child in enumerate(stmt.children)
        ]
        if children and self._happens(stmt, path):
            has_two_sides = isinstance(stmt, ir.If) and stmt.otherwise is not ir.NOTHING
            if has_two_sides or any(not e.uses.isdisjoint(self.shared) for e in stmt.exprs):
                children = [ir.sequence([ir.Barrier(), child]) for child in children]
            if isinstance(stmt, ir.For | ir.While) and not is_thread:
                children = [ir.sequence([*children, ir.Barrier()])]
        return stmt.rebuilt(stmt.exprs, tuple(children))

    def _separated(self, statements: list[Stmt], path: _Path) -> Stmt:
        done: list[Stmt] = []
        recent: list[Stmt] = []
        for stmt in statements:
            if recent and self._happens(ir.sequence([*recent, stmt]), path):
                done, recent = [*done, *recent, ir.Barrier()], []
            recent.append(stmt)
        return ir.sequence([*done, *recent])

    def _happens(self, stmt: Stmt, path: _Path) -> bool:
        """Whether it does within `stmt`, in one iteration of the other loops on the path."""
        if not path or ir.written(stmt).isdisjoint(self.shared):
            return False
        for outer, taken in reversed(path):
            children = [stmt if position == taken else ir.NOTHING for position in range(len(outer.children))]
            stmt = outer.rebuilt(outer.exprs, tuple(children))
        loops = [outer.var for outer, _ in path if isinstance(outer, ir.For)]
        threads, others = ([x for x in loops if (x in self.threads) == wanted] for wanted in (True, False))
        found = conflict(
            ir.Allocate(tuple(ir.written(stmt).difference(self.shared)), stmt),
            self.facts,
            lambda a, b: (
                functools.reduce(Expr.__or__, [a[x] < b[x] for x in threads])
                & scalar.all_of(a[x].eq(b[x]) for x in others)
            ),
        )
        return found is not None


def has_barrier(root: Stmt) -> bool:
    return any(isinstance(stmt, ir.Barrier) for stmt in ir.walk(root))


class Fission:
    """Cuts one loop of threads. The barriers stay between the pieces, to cut the loops round it too."""

    def __init__(self, loop: ir.For) -> None:
        self._loop, self._thread = loop, loop.var
        self.pieces: list[Var] = []
        """The variables of the loops that take its place."""

    def cut(self, stmt: Stmt, active: Expr = scalar.TRUE) -> Stmt:
        """The loops that run `stmt` for each thread of which `active` holds."""
        if not has_barrier(stmt):
            return self._each(stmt, active)
        match stmt:
            case ir.Block(statements):
                runs = [(waits, list(run)) for waits, run in itertools.groupby(statements, has_barrier)]
                parts = [part for waits, run in runs for part in (run if waits else [ir.sequence(run)])]
                return ir.sequence(self.cut(part, active) for part in parts)
            case ir.Allocate(buffers, body):
                wide = {old: one_for_each_thread(old, self._loop.extent, self._loop) for old in buffers}
                body = ir.replace_buffers(body, wide, lambda _, indices: (self._thread, *indices))
                return replace(stmt, buffers=tuple(wide.values()), body=self.cut(body, active))
            case ir.Let() | ir.If() | ir.For() | ir.While() if self._is_uniform(stmt.exprs[0], active):
                if isinstance(stmt, ir.For) and stmt.kind.is_concurrent:
                    stmt = replace(stmt, kind=LoopKind.SERIAL)
                return stmt.rebuilt(stmt.exprs, tuple([self.cut(child, active) for child in stmt.children]))
            case ir.Let(var, value, body):
                return self._keeping(value, active, lambda x: self.cut(ir.substitute(body, {var: x}), active))
            case ir.If(test, then, otherwise):
                return self._keeping(
                    test,
                    active,
                    lambda x: ir.sequence([self.cut(then, active & x), self.cut(otherwise, active & ~x)]),
                )
            case ir.For(_, extent):
                return self._keeping(extent, active, functools.partial(self._to_the_longest, stmt, active))
            case ir.While():
                return self._until_all_stop(stmt, active)
        return stmt

    def _each(self, stmt: Stmt, active: Expr = scalar.TRUE) -> Stmt:
        if stmt is ir.NOTHING:
            return stmt
        self.pieces.append(var := self._thread.copy())
        return replace(self._loop, var=var, body=ir.substitute(guarded([active], stmt), {self._thread: var}))

    def _is_uniform(self, e: Expr, active: Expr) -> bool:
        """Whether it can be evaluated once for all threads. A load may be in bounds only for the active."""
        return self._thread not in e.uses and (
            _is_timeless(e) or (active is scalar.TRUE and not _calls_out(e))
        )

    def _keeping(self, value: Expr, active: Expr, use: Callable[[Expr], Stmt]) -> Stmt:
        """Give `use` an expression that has each thread's present `value`, whatever is stored later."""
        if _is_timeless(value):
            return use(value)
        is_index, half = value.dtype is index, scalar.LARGEST_EXTENT // 2
        kept = Buffer("kept", [self._loop.extent], int64 if is_index else value.dtype)[self._thread]
        saving = self._each(
            ir.Store(kept, scalar.select(active, value, scalar.const(0, value.dtype)).cast(kept.dtype))
        )
        # Data becomes an index only through a check, which passes nothing negative.
        restored = scalar.checked(kept + half, 2 * half, "an index") - half if is_index else kept
        return ir.Allocate((kept.buffer,), ir.sequence([saving, use(restored)]))

    def _to_the_longest(self, loop: ir.For, active: Expr, extent: Expr) -> Stmt:
        """The threads differ in how many iterations they make, so some sit the last ones out."""
        most, count = Buffer("most", (), int64)[()], Var("count")
        steps = replace(
            loop, extent=count, body=self.cut(loop.body, active & (loop.var < extent)), kind=LoopKind.SERIAL
        )
        statements = [
            ir.Store(most, scalar.const(0, int64)),
            self._each(ir.Store(most, scalar.maximum(most, extent)), active),
            ir.Let(count, scalar.checked(most, scalar.LARGEST_EXTENT, "the length of a loop"), steps),
        ]
        return ir.Allocate((most.buffer,), ir.sequence(statements))

    def _until_all_stop(self, loop: ir.While, active: Expr) -> Stmt:
        going, some = Buffer("going", [self._loop.extent], bool_)[self._thread], Buffer("some", (), bool_)[()]

        def testing(earlier: Expr) -> list[Stmt]:
            tests = self._each(ir.Store(going, scalar.select(earlier, loop.condition, False)))
            return [tests, ir.Store(some, scalar.FALSE), self._each(ir.Store(some, some | going))]

        turns = replace(loop, condition=some, body=ir.sequence([self.cut(loop.body, going), *testing(going)]))
        return ir.Allocate((going.buffer, some.buffer), ir.sequence([*testing(active), turns]))


def one_for_each_thread(buffer: Buffer, threads: Expr, loop: ir.For) -> Buffer:
    """A buffer with one more axis in front, to stand for each thread's own `buffer`."""
    if loop.var in scalar.variables(*buffer.shape):
        problem = f"{buffer.name} must outlast a barrier, so its shape cannot differ from thread to thread"
        raise UnsupportedError(problem, span=loop.span)
    for call in ir.calls(loop):
        if buffer in call.buffers:
            problem = f"{call.name} cannot take {buffer.name}, a thread's own that outlasts a barrier"
            raise UnsupportedError(problem, span=call.span, hint="pass a copy")
    return Buffer(buffer.name, [threads, *buffer.shape], buffer.dtype)


def _calls_out(e: Expr) -> bool:
    return any(isinstance(part, scalar.Foreign) for part in scalar.walk(e))


def _is_timeless(e: Expr) -> bool:
    """Whether it has the same value, and no effect, whenever it is evaluated."""
    return not e.reads_memory and not any(
        isinstance(x, scalar.Foreign | scalar.Checked) for x in scalar.walk(e)
    )
