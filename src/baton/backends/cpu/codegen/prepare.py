"""Bring a kernel to the form that LLVM IR is written from."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from baton import scalar
from baton.backends.cpu.codegen.dots import as_dot, as_paired
from baton.backends.cpu.codegen.legalize import LEGALIZE
from baton.backends.cpu.target import CpuTarget
from baton.backends.lowering import Instructions, flatten_buffers, guarded, lower
from baton.loops import Kernel, LoopKind, Stmt, ir
from baton.scalar import Expr, Op, Prim, Var, normal


def prepare(kernel: Kernel, target: CpuTarget, thorough: bool) -> Kernel:
    """Add a kernel's bounds checks, flatten its buffers, and select the CPU's instructions."""

    def select(stmt: Stmt) -> Stmt | None:
        return as_dot(stmt, target) or as_paired(stmt, target) if _is_vector(stmt) else None

    def improve(stmt: Stmt) -> Stmt:
        if isinstance(stmt, ir.Intrinsic):
            return stmt.body
        return _unmask_full_vectors(stmt) if _is_vector(stmt) else stmt

    kernel = flatten_buffers(guarded(kernel, thorough))
    instructions = Instructions(lambda e: LEGALIZE.rewrite(e, target), select, improve)
    return replace(kernel, body=lower(kernel.body, kernel.facts, instructions))


def _is_vector(stmt: Stmt) -> TypeGuard[ir.For]:
    return isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED


def _unmask_full_vectors(loop: ir.For) -> Stmt:
    """Add an unmasked copy of a guarded vector loop, for when every lane is active.

    Only a loop's last vector needs its mask, and without AVX-512 a masked access is slow.
    """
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
    """Return whether a test that holds in two lanes holds in all those between."""
    if lane not in test.uses:
        return True
    if not (isinstance(test, Prim) and test.op in (Op.LT, Op.LE) and test.args[0].dtype is lane.dtype):
        return False
    return not any(lane in part.uses for part in normal.take_multiples(test.args[0] - test.args[1], lane))
