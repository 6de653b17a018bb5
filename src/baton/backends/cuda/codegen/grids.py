"""Cut a kernel into launches. One ends before the next begins, which is the only barrier a whole grid has."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from baton import scalar
from baton.backends.lowering import collapsed
from baton.loops import Kernel, LoopKind, Stmt, ir
from baton.loops.verify import MOST_THREADS
from baton.scalar import Buffer, Checked, Const, Expr, Facts, Var

_USUAL_THREADS = 256
_LONGEST_LONE_LOOP = 1024
MOST_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class Block:
    """What each block of one launch does. Every concurrent loop left in `body` is one of threads."""

    number: Var
    count: Expr
    """The number of blocks. It depends only on the kernel's scalars, so the host can work it out."""
    threads: int
    body: Stmt
    facts: Facts
    tasks: Expr | None = None
    """The number of tasks, if each is one thread of the grid. The grid may have more threads than that."""
    turns: tuple[Var, Expr] | None = None
    """If only so many blocks may be launched: the number of each of those, and the limit."""
    heeds_faults: bool = False
    """Whether it leaves at once if an earlier launch has failed."""
    starts_early: bool = False
    """Whether it may be started before the launch before it ends, and so must wait for that itself."""

    def taking_turns(self) -> Block:
        """Return a launch of no more blocks than the limit, each of which loops over the work of several."""
        if self.turns is None:
            return self
        (slot, limit), turn = self.turns, Var("turn")
        body = ir.Let(self.number, turn * limit + slot, self.body)
        loop = ir.For(turn, scalar.as_expr(scalar.ceildiv(self.count - slot, limit)), body)
        # The body relies on there being no more than a grid could have, so more must still be refused.
        count = scalar.select(self.count > MOST_BLOCKS, self.count, scalar.minimum(self.count, limit))
        return replace(self, number=slot, count=count, body=loop, turns=None)


def split_into_grids(kernel: Kernel) -> tuple[list[Block], list[Buffer]]:
    """Return a kernel's launches, and the temporaries that outlive a launch."""
    temporaries: list[Buffer] = []
    return list(_split(kernel.body, scalar.TRUE, kernel.facts, temporaries)), temporaries


def _split(stmt: Stmt, condition: Expr, assumed: Facts, temporaries: list[Buffer]) -> Iterator[Block]:
    facts = assumed.assuming(condition)
    if not _has_grid(stmt):
        if stmt is not ir.NOTHING:
            yield _block(Var("block"), scalar.select(condition, 1, 0), stmt, facts)
        return
    match stmt:
        case ir.For():
            yield _grid(collapsed(stmt, facts), condition, facts)
        case ir.Block(statements):
            for has_grid, run in itertools.groupby(statements, _has_grid):
                for part in run if has_grid else [ir.sequence(run)]:
                    yield from _split(part, condition, assumed, temporaries)
        case ir.If(test, then, otherwise):
            yield from _split(then, condition & test, assumed, temporaries)
            yield from _split(otherwise, condition & ~test, assumed, temporaries)
        case ir.Let(var, value, body):
            yield from _split(ir.substitute(body, {var: value}), condition, assumed, temporaries)
        case ir.Allocate(buffers, body):
            temporaries.extend(buffers)
            yield from _split(body, condition, assumed, temporaries)


def _has_grid(stmt: Stmt) -> bool:
    """Return whether the host can see its way down to a parallel loop. If not, one block does everything."""
    if any(e.reads_memory or any(isinstance(x, Checked) for x in scalar.walk(e)) for e in stmt.exprs):
        return False
    if isinstance(stmt, ir.For):
        return stmt.kind is LoopKind.PARALLEL and _is_for_host(stmt)
    return not isinstance(stmt, ir.While | ir.Intrinsic) and any(map(_has_grid, stmt.children))


def _is_for_host(loop: ir.For) -> bool:
    return not collapsed(loop, Facts()).extent.reads_memory


def _grid(loop: ir.For, condition: Expr, facts: Facts) -> Block:
    tasks = scalar.simplify(scalar.maximum(loop.extent, 0), facts)
    if any(is_concurrent_loop(stmt) for stmt in ir.walk(loop.body)):
        return _block(loop.var, scalar.select(condition, tasks, 0), loop.body, facts)
    # Each task is a thread. Smaller blocks spread a few tasks over more processors.
    threads = 64 if isinstance(tasks, Const) and tasks.value < 64 * _USUAL_THREADS else _USUAL_THREADS
    number, thread, blocks = Var("block"), Var("thread"), scalar.ceildiv(tasks, threads)
    body: Stmt = loop.body if tasks % threads is scalar.as_expr(0) else ir.If(loop.var < tasks, loop.body)
    body = ir.For(
        thread, scalar.as_expr(threads), ir.Let(loop.var, number * threads + thread, body), LoopKind.THREADS
    )
    return replace(_block(number, scalar.select(condition, blocks, 0), body, facts), tasks=tasks)


def _block(number: Var, count: Expr, body: Stmt, facts: Facts) -> Block:
    # CUDA allows no more blocks than this, which lets the number be a 32-bit index.
    facts = facts.assuming(number < min(facts.bounds(count)[1], MOST_BLOCKS))
    body = _with_threads(body, facts, is_inside=False)
    extents = [stmt.extent for stmt in ir.walk(body) if isinstance(stmt, ir.For) and is_concurrent_loop(stmt)]
    threads = [
        int(n) if isinstance(n, Const) and n.value <= MOST_THREADS else _USUAL_THREADS for n in extents
    ]
    return Block(number, count, max([1, *threads]), body, facts)


def lone_loop(kernel: Kernel) -> ir.For | None:
    """Find a long loop that the whole GPU would leave to one thread."""
    return next(_lone_loops(kernel.body, kernel.facts), None)


def _lone_loops(stmt: Stmt, facts: Facts) -> Iterator[ir.For]:
    if isinstance(stmt, ir.For) and not any(map(is_concurrent_loop, ir.walk(stmt))):
        if _iterations(stmt, facts) > _LONGEST_LONE_LOOP:
            yield stmt
    elif not isinstance(stmt, ir.For | ir.While):
        for child in stmt.children:
            yield from _lone_loops(child, facts)


def _iterations(stmt: Stmt, facts: Facts) -> float:
    own = max(facts.bounds(stmt.extent)[1], 1) if isinstance(stmt, ir.For) else 1
    return own * max((_iterations(child, facts) for child in stmt.children), default=1)


def is_concurrent_loop(stmt: Stmt) -> bool:
    """Return whether a statement is a loop whose iterations go to different blocks or threads."""
    return isinstance(stmt, ir.For) and stmt.kind in (LoopKind.PARALLEL, LoopKind.THREADS)


def _with_threads(stmt: Stmt, facts: Facts, is_inside: bool) -> Stmt:
    """Give the block's threads to the outermost concurrent loops, and make those inside them serial."""
    if isinstance(stmt, ir.For) and is_concurrent_loop(stmt):
        stmt = (
            replace(stmt, kind=LoopKind.SERIAL)
            if is_inside
            else replace(collapsed(stmt, facts), kind=LoopKind.THREADS)
        )
        is_inside = True
    return stmt.rebuilt(
        stmt.exprs, tuple([_with_threads(child, facts, is_inside) for child in stmt.children])
    )
