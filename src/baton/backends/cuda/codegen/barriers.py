"""Put a barrier wherever one of a block's threads may touch what another wrote, or write what it read.

Between its loops of threads, every thread of a block follows the control flow, and the first does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from baton.backends.cuda.codegen.grids import is_concurrent_loop
from baton.loops import Stmt, ir
from baton.scalar import Buffer, Expr


@dataclass(frozen=True)
class _Effects:
    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()

    @staticmethod
    def of(stmt: Stmt) -> _Effects:
        return _Effects(frozenset(ir.read(stmt)), frozenset(ir.written(stmt)))

    @staticmethod
    def of_reading(exprs: Iterable[Expr]) -> _Effects:
        return _Effects(frozenset([x for e in exprs for x in e.uses if isinstance(x, Buffer)]))

    def __or__(self, other: _Effects) -> _Effects:
        return _Effects(self.reads | other.reads, self.writes | other.writes)


def is_collective(stmt: Stmt) -> bool:
    """Return whether every thread of the block must run a statement."""
    return any(is_concurrent_loop(inner) or isinstance(inner, ir.Barrier) for inner in ir.walk(stmt))


def with_barriers(body: Stmt, overlap: Callable[[Buffer, Buffer], bool]) -> Stmt:
    """Insert the barriers that a block's body needs.

    `overlap` says whether different threads may reach the same memory through two buffers.
    """
    return _Placer(overlap).visit(body, _Effects())[0] if is_collective(body) else body


@dataclass(frozen=True)
class _Placer:
    overlap: Callable[[Buffer, Buffer], bool]

    def _collide(self, a: _Effects, b: _Effects) -> bool:
        sides = [(a.writes, b.reads | b.writes), (b.writes, a.reads)]
        return any(self.overlap(x, y) for written, touched in sides for x in written for y in touched)

    def _after(self, recent: _Effects, own: _Effects) -> tuple[list[Stmt], _Effects]:
        return ([ir.Barrier()], own) if self._collide(recent, own) else ([], recent | own)

    def visit(self, stmt: Stmt, recent: _Effects) -> tuple[Stmt, _Effects]:
        """Return `stmt` with barriers, and the accesses since the last of them.

        `recent` has those before it.
        """
        if isinstance(stmt, ir.Barrier):
            return stmt, recent if stmt.pending else _Effects()
        if is_concurrent_loop(stmt) or not is_collective(stmt) or _has_own_barrier(stmt):
            before, recent = self._after(recent, _Effects.of(stmt))
            return ir.sequence([*before, stmt]), recent
        if isinstance(stmt, ir.Block):
            parts = []
            for child in _with_lone_runs_joined(stmt):
                part, recent = self.visit(child, recent)
                parts.append(part)
            return ir.sequence(parts), recent
        test = _Effects.of_reading(stmt.exprs)
        before, recent = self._after(recent, test)
        if isinstance(stmt, ir.For | ir.While):
            body, at_end = self.visit(stmt.body, recent)
            if self._collide(at_end, _Effects.of(stmt)):
                body, at_end = ir.sequence([body, ir.Barrier()]), _Effects()
            return ir.sequence([*before, replace(stmt, body=body)]), recent | at_end | test
        children, ends = zip(*[self.visit(child, recent) for child in stmt.children], strict=True)
        return ir.sequence([*before, stmt.rebuilt(stmt.exprs, children)]), ends[0] | ends[-1]


def _has_own_barrier(stmt: Stmt) -> bool:
    return isinstance(stmt, ir.For) and any(isinstance(child, ir.Barrier) for child in stmt.body.children)


def _with_lone_runs_joined(block: ir.Block) -> list[Stmt]:
    """Join neighbouring statements that one thread runs, since they need no barriers between them."""
    runs: list[Stmt] = []
    for child in block.statements:
        if runs and not is_collective(child) and not is_collective(runs[-1]):
            child = ir.sequence([runs.pop(), child])
        runs.append(child)
    return runs
