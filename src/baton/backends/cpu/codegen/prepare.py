"""The last loop passes. They leave flat buffers, checked accesses, and only operations that LLVM has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from baton import scalar
from baton.backends.cpu.codegen.dots import as_dot, as_paired
from baton.backends.cpu.codegen.legalize import LEGALIZE
from baton.backends.cpu.target import CpuTarget
from baton.base.errors import VerifyError
from baton.base.rewrite import RuleSet
from baton.loops import Builder, Kernel, LoopKind, Stmt, ir, verify
from baton.loops.bounds import guard_accesses
from baton.loops.simplify import is_pure_index, simplify, simplify_stmt
from baton.scalar import Buffer, Expr, Facts, Op, Prim, Var, normal
from baton.scalar.simplify import facts_of_operand, join_quotient_and_remainder

_JOIN = RuleSet[Expr, Facts]([join_quotient_and_remainder], facts_of_operand)


def prepare(kernel: Kernel, target: CpuTarget, thorough: bool) -> Kernel:
    # LLVM ends the process on some bad input, so scopes and types are checked even when not `thorough`.
    verify(kernel, accesses=False, races=False)
    # Without a loop, as in a segment's prologue, the proofs would cost far more than they could save.
    has_loops = any(isinstance(stmt, ir.For | ir.While) for stmt in ir.walk(kernel.body))
    guarded = guard_accesses(simplify(kernel) if has_loops else kernel)
    if thorough:
        _verify_either(guarded, kernel)
    kernel = _flatten_buffers(guarded)
    return replace(kernel, body=_lower(kernel.body, kernel.facts, target))


def _verify_either(guarded: Kernel, written: Kernel) -> None:
    """Simplifying may spell one extent two ways in two branches, which hides that they do not race."""
    try:
        verify(guarded)
    except VerifyError:
        verify(guarded, races=False)
        verify(written, accesses=False)


def _flatten_buffers(kernel: Kernel) -> Kernel:
    flat = {old: Buffer(old.name, [scalar.volume(old.shape)], old.dtype) for old in kernel.buffers}
    for old in ir.allocated(kernel.body):
        extents = [scalar.simplify(scalar.maximum(extent, 0)) for extent in old.shape]
        flat[old] = Buffer(old.name, [scalar.volume(extents)], old.dtype)
    body = ir.replace_buffers(kernel.body, flat, _position)
    params = [flat[buffer] for buffer in kernel.buffers]
    return replace(kernel, params=(*params, *kernel.scalars), body=body)


def _position(buffer: Buffer, indices: Sequence[Expr]) -> list[Expr]:
    not_empty = Facts().assuming(*(extent > 0 for extent in buffer.shape))
    return [_JOIN.rewrite(scalar.ravel(indices, buffer.shape), not_empty)]


def _lower(stmt: Stmt, facts: Facts, target: CpuTarget) -> Stmt:
    if isinstance(stmt, ir.Let) and is_pure_index(stmt.value) and not _is_quotient(stmt.value):
        body = ir.substitute(stmt.body, {stmt.var: stmt.value})
        # A quotient that flattening did not cancel may be the same in every lane, which spares a gather.
        return _lower(simplify_stmt(body, facts) if _divides(stmt.body, stmt.var) else body, facts, target)
    is_vector = isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED
    if isinstance(stmt, ir.For) and is_vector and (step := as_dot(stmt, target) or as_paired(stmt, target)):
        return step
    if isinstance(stmt, ir.Accumulate):
        stmt = _as_stores(stmt)
    elif _is_parallel(stmt) and _is_parallel(stmt.children[0]):
        stmt = _collapsed(stmt, facts)
    elif isinstance(stmt, ir.Allocate):
        stmt = _with_legal_sizes(stmt, target)
    exprs = [LEGALIZE.rewrite(e, target) for e in stmt.exprs]
    children = [_lower(child, stmt.facts_of_child(i, facts), target) for i, child in enumerate(stmt.children)]
    stmt = stmt.rebuilt(tuple(exprs), tuple(children))
    return (
        _unmask_full_vectors(stmt) if isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED else stmt
    )


def _with_legal_sizes(allocation: ir.Allocate, target: CpuTarget) -> Stmt:
    """A buffer's extent is computed too, but is not among its statement's expressions."""
    resized = {
        old: Buffer(old.name, [size], old.dtype)
        for old in allocation.buffers
        if isinstance(extent := old.shape[0], Expr)
        and (size := LEGALIZE.rewrite(extent, target)) is not extent
    }
    return ir.replace_buffers(allocation, resized) if resized else allocation


def _is_quotient(e: Expr) -> bool:
    """A name keeps a division out of the loops below it. Anything else is better seen in the addresses."""
    return e.head in (Op.FLOORDIV, Op.FLOORMOD)


def _divides(body: Stmt, var: Var) -> bool:
    exprs = [e for stmt in ir.walk(body) for e in stmt.exprs if var in e.uses]
    return any(_is_quotient(e) and var in e.uses for e in scalar.walk(*exprs))


def _is_parallel(stmt: Stmt) -> TypeGuard[ir.For]:
    return isinstance(stmt, ir.For) and stmt.kind is LoopKind.PARALLEL


def _collapsed(outermost: ir.For, facts: Facts) -> Stmt:
    """One parallel loop over the points of several."""
    loops = [outermost]
    while _is_parallel(inner := loops[-1].body) and inner.extent.uses.isdisjoint(loop.var for loop in loops):
        loops.append(inner)
    extents = [scalar.simplify(scalar.maximum(loop.extent, 0), facts) for loop in loops]
    builder = Builder()
    with builder.loop(scalar.volume(extents), "task", LoopKind.PARALLEL) as task:
        for loop, position in zip(loops, scalar.unravel(task, extents), strict=True):
            builder.let(loop.var, position)
        builder.emit(loops[-1].body)
    return builder.finish()


def _as_stores(fold: ir.Accumulate) -> Stmt:
    match fold.results:
        case (Prim(Op.ADD, (total, Prim(Op.MUL, (a, b)))),) if total.dtype.is_float:
            # Only sums fuse their multiplications: elsewhere the result would depend on what was inlined.
            return ir.Store(fold.targets[0], scalar.apply(Op.FMA, a, b, total), span=fold.span)
    builder = Builder()
    results = [builder.let("total", result) for result in fold.results]
    for target, result in zip(fold.targets, results, strict=True):
        builder.store(target, result)
    return builder.finish()


def _unmask_full_vectors(loop: ir.For) -> Stmt:
    """Only a loop's last vector needs its mask, and without AVX-512 a masked access is slow."""
    guard = loop.body
    if not isinstance(guard, ir.If) or guard.condition.reads_memory:
        return loop
    if not all(_is_convex(test, loop.var) for test in scalar.conjuncts(guard.condition)):
        return loop
    ends = scalar.all_of(
        scalar.substitute(guard.condition, {loop.var: lane}) for lane in (0, loop.extent - 1)
    )
    return loop if ends is scalar.FALSE else ir.If(ends, replace(loop, body=guard.then), loop, span=loop.span)


def _is_convex(test: Expr, lane: Var) -> bool:
    """Whether a test that holds in two lanes holds in all those between."""
    if lane not in test.uses:
        return True
    if not (isinstance(test, Prim) and test.op in (Op.LT, Op.LE) and test.args[0].dtype is lane.dtype):
        return False
    return not any(lane in part.uses for part in normal.take_multiples(test.args[0] - test.args[1], lane))
