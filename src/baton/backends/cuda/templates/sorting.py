"""Sort each row in a block, by a merge sort in which every element of a merged run has a thread.

A thread finds its element by bisection: of the first k of a merged run, so many come from the left run. When
only the first `count` are wanted, as for a top-k, each run keeps no more than that.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from baton import scalar
from baton.backends.cuda.target import WARP, CudaTarget
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.base.dtype import int64
from baton.loops import Builder, LoopKind, Stmt
from baton.loops.verify import MOST_THREADS
from baton.ops.sorting import sort_key
from baton.scalar import Buffer, Expr, Extent
from baton.tensor import axis_of

_LONGEST_FOR_A_THREAD = 16

_MOST_PASSES = 40
"""No tensor has a row as long as two to this power."""

_Runs = tuple[Buffer, Buffer]
"""A row's keys in sorted runs, and the position that each key had."""


def merge_sort(group: Group, target: CudaTarget, precision: str | None) -> Stmt | None:
    """A block sorts a row by merging, with a thread for each element."""
    (call,), (order,) = group.members, group.outputs
    x, element, axis = call.args[0], group.element(call.args[0]), axis_of(call.attrs["axis"], call.rank)
    b, length, count = Builder(), x.shape[axis], order.shape[axis]
    if isinstance(length, int) and length <= _LONGEST_FOR_A_THREAD:
        return None
    threads = min(scalar.ceildiv(max(estimate(length), 1), WARP) * WARP, MOST_THREADS)
    passes = (length - 1).bit_length() if isinstance(length, int) else _MOST_PASSES

    @contextmanager
    def each(extent: Extent) -> Iterator[Expr]:
        with (
            b.loop(threads, "thread", LoopKind.THREADS) as thread,
            b.loop(scalar.ceildiv(extent, threads), "turn") as turn,
            b.when(turn * threads + thread < extent),
        ):
            yield turn * threads + thread

    with b.grid([*x.shape[:axis], *x.shape[axis + 1 :]], kind=LoopKind.PARALLEL) as row:
        first, second = (
            (
                b.allocate("keys", [length], sort_key(element.body).dtype),
                b.allocate("places", [length], int64),
            )
            for _ in range(2)
        )
        with each(length) as i:
            b.store(
                first[0][i], sort_key(element.at([*row[:axis], i, *row[axis:]]), call.attrs["descending"])
            )
            b.store(first[1][i], i)
        # Each turn merges there and back. If one run is left half way, its second pass is a copy.
        with b.loop(scalar.ceildiv(passes, 2), "round") as turn, b.when(_width(2 * turn) < _number(length)):
            for step, (source, merged) in enumerate([(first, second), (second, first)]):
                with each(length) as i:
                    _merge(b, source, merged, i, 2 * turn + step, count)
        with each(count) as i:
            b.store(order[*row[:axis], i, *row[axis:]], first[1][i])
    return b.finish()


def _number(n: Extent) -> Expr:
    return scalar.as_expr(n).cast(int64)


def _width(level: Expr) -> Expr:
    return scalar.const(1, int64) << _number(level)


def _merge(b: Builder, source: _Runs, merged: _Runs, position: Expr, level: Expr, count: Extent) -> None:
    """Store one element of the merger of two runs, each of two to the power `level`. It is stable."""
    keys, width, (length,) = source[0], _width(level), source[0].shape
    k = b.let("k", _number(position) & (2 * width - 1))
    starts = _number(position) - k, _number(position) - k + width

    def place(side: int, i: Expr) -> Expr:
        return scalar.checked(starts[side] + i, length, "a position in a sorted run")

    with b.when(k < _number(count)):
        kept = scalar.minimum(width, _number(count))
        left, right = (
            b.let("size", scalar.maximum(scalar.minimum(kept, _number(length) - x), 0)) for x in starts
        )
        low, high = (
            b.variable("low", scalar.maximum(k - right, 0)),
            b.variable("high", scalar.minimum(k, left)),
        )
        with b.loop(level + 1, "step"), b.when(low < high):
            middle = b.let("middle", (low + high) >> 1)
            is_more = b.let("is_more", keys[place(0, middle)] <= keys[place(1, k - 1 - middle)])
            b.store(low, scalar.select(is_more, middle + 1, low))
            b.store(high, scalar.select(is_more, high, middle))
        if_both = keys[place(0, low)] <= keys[place(1, k - low)]
        from_left = scalar.select((low < left) & (k - low < right), if_both, low < left)
        chosen = b.let("chosen", scalar.select(from_left, low, width + k - low))
        for old, new in zip(source, merged, strict=True):
            b.store(new[position], old[place(0, chosen)])
