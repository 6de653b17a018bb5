"""Give what a script reads before it writes the value that it would have in Python.

There a tensor starts as zeros, and a name that one branch assigns keeps its value from the iteration before.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from baton import scalar
from baton.loops import Builder, LoopKind, Stmt, ir
from baton.scalar import Buffer, Expr, Load, Var


def initialised(body: Stmt, outputs: Sequence[Buffer], variables: Collection[Buffer]) -> Stmt:
    carried: list[Buffer] = []
    # On a GPU, a serial loop would leave all the filling to one thread.
    has_threads = any(isinstance(x, ir.For) and x.kind is LoopKind.THREADS for x in ir.walk(body))
    kind = LoopKind.PARALLEL if has_threads else LoopKind.SERIAL
    return _zeroed(outputs, _holding(carried, _initialise(body, variables, carried)), kind)


def _initialise(stmt: Stmt, variables: Collection[Buffer], carried: list[Buffer]) -> Stmt:
    """Variables that must outlive an iteration go to `carried`."""
    if isinstance(stmt, ir.For) and stmt.kind.is_concurrent:
        own: list[Buffer] = []
        return replace(stmt, body=_holding(own, _initialise(stmt.body, variables, own)))
    children = tuple([_initialise(child, variables, carried) for child in stmt.children])
    if not isinstance(stmt, ir.Allocate):
        return stmt.rebuilt(stmt.exprs, children)
    carried += [b for b in stmt.buffers if b in variables and _fills(stmt.body, b, {}) is False]
    used = set(ir.free(stmt.body)).difference(carried)
    kept = tuple([b for b in stmt.buffers if b in used])
    body = _zeroed([b for b in kept if b not in variables], children[0])
    return replace(stmt, buffers=kept, body=body) if kept else body


def _holding(buffers: Sequence[Buffer], body: Stmt) -> Stmt:
    return ir.Allocate(tuple(buffers), _zeroed(buffers, body)) if buffers else body


def _zeroed(buffers: Sequence[Buffer], body: Stmt, kind: LoopKind = LoopKind.SERIAL) -> Stmt:
    b = Builder()
    for buffer in buffers:
        if not _fills(body, buffer, {}):
            with b.grid(buffer.shape, ["zeroed"] * buffer.rank, kind) as point:
                b.store(buffer[point], 0)
    return ir.sequence([b.finish(), body])


def _fills(stmt: Stmt, buffer: Buffer, loops: Mapping[Var, Expr]) -> bool | None:
    """True if each element is stored before it is read; False if one may be read first; else None."""
    if isinstance(stmt, ir.Store) and stmt.target.buffer is buffer:
        point = stmt.target.indices
        covers = len(set(point)) == len(point) == len(loops) and all(
            isinstance(i, Var) and loops.get(i) is scalar.as_expr(n)
            for i, n in zip(point, buffer.shape, strict=True)
        )
        return False if any(buffer in e.uses for e in (stmt.value, *point)) else covers or None
    if any(buffer in e.uses for e in stmt.exprs):
        return False
    inner = {**loops, stmt.var: stmt.extent} if isinstance(stmt, ir.For) else loops
    verdicts = (_fills(child, buffer, inner) for child in stmt.children)
    if isinstance(stmt, ir.If | ir.While):
        both = list(verdicts)
        if False in both or (True in both and buffer.rank and not _stays_in_place(stmt, buffer)):
            return False
        return both == [True, True] or None
    verdict = next((each for each in verdicts if each is not None), None)
    # A later statement of the loop could read an element that a later iteration stores.
    return verdict and (not isinstance(stmt, ir.For) or _stays_in_place(stmt, buffer))


def _stays_in_place(stmt: Stmt, buffer: Buffer) -> bool:
    parts = scalar.walk(*(e for each in ir.walk(stmt) for e in each.exprs))
    return len({e for e in parts if isinstance(e, Load) and e.buffer is buffer}) == 1
