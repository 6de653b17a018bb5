"""Estimate a parallel loop's work when it runs, so that a small one is not shared out among threads.

Templates make that choice for loops of known extents. A model with symbolic extents is often called on both a
long sequence and a single token, so its kernels make it on each call.
"""

from __future__ import annotations

from baton import scalar
from baton.loops import LoopKind, Stmt, ir
from baton.scalar import Checked, Expr, Extent, Facts, Var

FEWEST_SHARED_STORES = 1 << 11
"""Stores of a vector each. Fewer are done before another core could fetch its share of the data."""

_LARGEST_BOUND = 1 << 16


def is_worth_sharing(loop: ir.For) -> Expr:
    """Return a condition that can be tested before `loop`. It is true wherever the work is not known."""
    inner = {stmt.var for stmt in ir.walk(loop) if isinstance(stmt, ir.For | ir.Let)}
    stores = _stores(loop, inner)
    return stores >= FEWEST_SHARED_STORES if isinstance(stores, Expr) and stores.uses else scalar.TRUE


def _stores(stmt: Stmt, inner: set[Var]) -> Extent | None:
    """Return at most how many stores a statement does, or None if that cannot be said beforehand."""
    if isinstance(stmt, ir.While | ir.Call):
        return None
    counts = [_stores(child, inner) for child in stmt.children]
    known = [count for count in counts if count is not None]
    if len(known) < len(counts):
        return None
    count = sum(known) + isinstance(stmt, ir.Store)
    if not isinstance(stmt, ir.For) or stmt.kind is LoopKind.VECTORIZED:
        return count
    extent = stmt.extent
    if extent.uses & inner or extent.reads_memory or any(isinstance(e, Checked) for e in scalar.walk(extent)):
        most = Facts().bounds(extent)[1]
        return count * int(most) if most <= _LARGEST_BOUND else None
    return count * scalar.as_extent(extent)
