"""Where a thread may give up: at a check of its own, or because another has failed."""

from __future__ import annotations

from dataclasses import replace

from baton import scalar
from baton.base.dtype import index
from baton.loops import Kernel, Stmt, ir
from baton.scalar import Checked

_MARK = "heed_faults"


def heeding_faults(kernel: Kernel) -> Kernel:
    """Mark a kernel that must do nothing if an earlier one has failed. A CPU would not call it."""
    return replace(kernel, body=ir.sequence([ir.Intrinsic(_MARK, (), ir.NOTHING), kernel.body]))


def heeds_faults(kernel: Kernel) -> bool:
    return any(isinstance(stmt, ir.Intrinsic) and stmt.name == _MARK for stmt in ir.walk(kernel.body))


def has_checks(body: Stmt) -> bool:
    return any(
        isinstance(stmt, ir.Assert) or any(isinstance(e, Checked) for e in scalar.walk(*stmt.exprs))
        for stmt in ir.walk(body)
    )


def follows_data(body: Stmt) -> bool:
    """Return whether a loop or an index in `body` depends on data.

    A thread that failed has left its results unwritten, and a loop that they bound might never end.
    """
    return any(map(_is_bounded_by_data, ir.walk(body)))


def _is_bounded_by_data(stmt: Stmt) -> bool:
    if isinstance(stmt, ir.For):
        return stmt.extent.reads_memory
    is_index = isinstance(stmt, ir.Let) and stmt.var.dtype is index and stmt.value.reads_memory
    return is_index or isinstance(stmt, ir.While)
