"""Cumulative sums, with a thread for each row, or a block for each where the rows are few and long."""

from __future__ import annotations

from baton import scalar
from baton.backends.cuda.target import CudaTarget
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.base.dtype import float64
from baton.loops import Builder, LoopKind, Stmt
from baton.scalar import Expr, Extent, Load
from baton.tensor import axis_of

_THREADS = 256
_LONGEST_FOR_A_THREAD = 64


def prefix_sums(group: Group, target: CudaTarget, precision: str | None) -> Stmt | None:
    """Each thread of a block sums a stretch of a row, and then scans it from the total of those before."""
    (call,), (y,) = group.members, group.outputs
    x, element, axis = call.args[0], group.element(call.args[0]), axis_of(call.attrs["axis"], call.rank)
    if x.dtype is float64:  # It has no wider type to run in, so its definition compensates each step.
        return None
    b, length, rows = Builder(), x.shape[axis], [*x.shape[:axis], *x.shape[axis + 1 :]]
    zero = scalar.const(0, float64 if x.dtype.is_float else x.dtype)

    def run(total: Load, start: Extent, count: Extent, stores: bool) -> None:
        with b.loop(count, "i") as i, b.when(start + i < length):
            point = (*row[:axis], length - 1 - start - i if call.attrs["reverse"] else start + i, *row[axis:])
            before: Expr = b.let("before", total)
            b.store(total, before + element.at(point).cast(zero.dtype))
            if stores:
                b.store(y[point], (before if call.attrs["exclusive"] else total).cast(y.dtype))

    with b.grid(rows, kind=LoopKind.PARALLEL) as row:
        if (
            estimate(length) <= _LONGEST_FOR_A_THREAD
            or estimate(scalar.volume(rows)) >= 64 * target.processors
        ):
            run(b.variable("total", zero), 0, length, stores=True)
        else:
            stretch, totals = scalar.ceildiv(length, _THREADS), b.allocate("totals", [_THREADS], zero.dtype)
            with b.loop(_THREADS, "thread", LoopKind.THREADS) as thread:
                run(total := b.variable("total", zero), thread * stretch, stretch, stores=False)
                b.store(totals[thread], total)
            with b.loop(_THREADS, "thread", LoopKind.THREADS) as thread:
                total = b.variable("total", zero)
                with b.loop(thread, "earlier") as earlier:
                    b.add_to(total, totals[earlier])
                run(total, thread * stretch, stretch, stores=True)
    return b.finish()
