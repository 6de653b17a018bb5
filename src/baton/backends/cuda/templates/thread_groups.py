"""Reduce rows cooperatively. A group of threads does its row's reductions together, then divides the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from baton import scalar
from baton.backends.axes import is_long
from baton.backends.compensation import carry, is_long_sum
from baton.backends.cuda.target import WARP
from baton.loops import Builder, LoopKind
from baton.scalar import Expr, Extent, Load, Reduce, Var

_MOST_UNROLLED = 64

MOST_PLAIN_TERMS = 64
"""A thread compensates a sum of more terms than this."""


@dataclass(frozen=True)
class ThreadGroup:
    """The neighbouring threads of a block that work on one row."""

    thread: Var
    threads: int
    """The number of threads in the whole block."""
    size: int
    """The number of threads that share a row, which is a power of two."""
    lanes: int = 1
    """The most neighbouring elements that a thread takes at a time."""

    @property
    def number(self) -> Expr:
        return self.thread // self.size

    @property
    def member(self) -> Expr:
        return self.thread % self.size


def through_rows(
    b: Builder,
    thread_group: ThreadGroup,
    has_row: Expr,
    stores: Sequence[tuple[Load, Expr, Mapping[Var, Extent]]],
) -> None:
    """Emit each store at every point of its loops, with the row's reductions done cooperatively first.

    The stores refer to their row through `thread_group.number`.
    """
    values = [value for _, value, _ in stores]
    while (fold := _next_fold(values, {axis for _, _, loops in stores for axis in loops})) is not None:
        parts = [
            Reduce(fold.reducer, fold.axes, fold.extents, fold.values, n) for n in range(len(fold.values))
        ]
        folded = dict[Expr, Expr](zip(parts, _fold(b, thread_group, has_row, fold), strict=True))
        values = [scalar.transform(value, lambda e, folded=folded: folded.get(e, e)) for value in values]  # type: ignore[misc]
    with _each_thread(b, thread_group), b.when(has_row):
        for (target, _, loops), value in zip(stores, values, strict=True):
            lanes = _lanes_along(thread_group, loops)
            with (
                _distributed(b, thread_group, loops, lanes) as at_lane,
                b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
            ):
                b.store(target.buffer[[at_lane(i, lane) for i in target.indices]], at_lane(value, lane))


def _next_fold(values: Sequence[Expr], inner: set[Var]) -> Reduce | None:
    """Return the innermost long reduction that has one value for a whole row."""
    folds = [e for e in scalar.walk_unconditional(*values) if isinstance(e, Reduce)]
    varying = inner.union(*(fold.axes for fold in folds))
    return next((fold for fold in folds if is_long(fold) and varying.isdisjoint(fold.uses)), None)


def _each_thread(b: Builder, thread_group: ThreadGroup) -> AbstractContextManager[Var]:
    return b.loop(thread_group.threads, thread_group.thread, LoopKind.THREADS)


def _lanes_along(thread_group: ThreadGroup, loops: Mapping[Var, Extent]) -> int:
    last = [1, *loops.values()][-1]
    return next(n for n in (8, 4, 2, 1) if n <= thread_group.lanes and scalar.as_extent(last % n) == 0)


@contextmanager
def _distributed(
    b: Builder, thread_group: ThreadGroup, loops: Mapping[Var, Extent], lanes: int
) -> Iterator[Callable[[Expr, Expr], Expr]]:
    """Divide the points of `loops` among a thread group, in vectors of `lanes`.

    Neighbouring threads take neighbouring vectors, so that their accesses coalesce. It yields a function that
    gives an expression at one lane of the thread's vector.
    """
    extents = [*loops.values()]
    extents[-1:] = [n // lanes for n in extents[-1:]]
    count = scalar.volume(extents)
    turns = scalar.ceildiv(count, thread_group.size)
    is_short = isinstance(turns, int) and turns * lanes <= _MOST_UNROLLED

    def at_lane(e: Expr, lane: Expr) -> Expr:
        point = [*scalar.unravel(position, extents)]
        point[-1:] = [vector * lanes + lane for vector in point[-1:]]
        return scalar.substitute(e, dict(zip(loops, point, strict=True)))

    with (
        b.when(scalar.all_of(n > 0 for n in loops.values())),
        b.loop(turns, "turn", LoopKind.UNROLLED if is_short else LoopKind.SERIAL) as turn,
    ):
        position = b.let("position", turn * thread_group.size + thread_group.member)
        with b.when(position < count):
            yield at_lane


def _fold_share(b: Builder, thread_group: ThreadGroup, fold: Reduce, accumulators: Sequence[Load]) -> None:
    """Fold one thread's share of the points into `accumulators`."""
    loops = dict(zip(fold.axes, map(scalar.as_extent, fold.extents), strict=True))
    terms = scalar.ceildiv(scalar.volume(loops.values()), thread_group.size)
    # The thread is waiting for memory, so it has the time to compensate the addition of every vector.
    is_compensated = is_long_sum(fold, terms, MOST_PLAIN_TERMS)
    recent = [b.variable("recent", *fold.reducer.identity)] if is_compensated else accumulators
    lanes = _lanes_along(thread_group, loops) if len(fold.values) == 1 else 1
    with _distributed(b, thread_group, loops, lanes) as at_lane:
        if lanes == 1:
            b.accumulate(recent, [at_lane(x, scalar.as_expr(0)) for x in fold.values], fold.reducer)
        else:
            items = b.allocate("items", [lanes], fold.dtype)
            with b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
                b.store(items[lane], at_lane(fold.values[0], lane))
            with b.loop(lanes, "lane", LoopKind.UNROLLED) as lane:
                b.accumulate(recent, [items[lane]], fold.reducer)
        if is_compensated:
            carry(b, recent[0], accumulators[0])


def _fold(b: Builder, thread_group: ThreadGroup, has_row: Expr, fold: Reduce) -> list[Expr]:
    t, how, lanes = thread_group.thread, fold.reducer, min(thread_group.size, WARP)
    own, others, accumulators = (
        [b.allocate(name, [thread_group.threads], x.dtype) for x in fold.values]
        for name in (how.name, "other", "accumulator")
    )

    def copy(targets: Sequence[Load], values: Sequence[Expr]) -> None:
        for target, value in zip(targets, values, strict=True):
            b.store(target, value)

    def mine(buffers: Sequence[scalar.Buffer], owner: Expr = t) -> list[Load]:
        return [buffer[owner] for buffer in buffers]

    with _each_thread(b, thread_group):
        copy(mine(own), how.identity)
        with b.when(has_row):
            _fold_share(b, thread_group, fold, mine(own))
    for step in reversed(range(lanes.bit_length() - 1)):
        with _each_thread(b, thread_group):
            copy(mine(others), mine(own, t // lanes * lanes + (t + (1 << step)) % lanes))
        with _each_thread(b, thread_group):
            b.accumulate(mine(own), mine(others), how)
    if thread_group.size <= WARP:
        # Each lane has added in an order of its own, so all take the first one's rounding.
        with _each_thread(b, thread_group):
            copy(mine(accumulators), mine(own, t // lanes * lanes))
        return [*mine(accumulators)]
    of_warps = [b.allocate("of_warps", [thread_group.threads // WARP], x.dtype) for x in fold.values]
    with _each_thread(b, thread_group), b.when((t % WARP).eq(0)):
        copy(mine(of_warps, t // WARP), mine(own))
    with _each_thread(b, thread_group):
        copy(mine(accumulators), how.identity)
        with b.loop(thread_group.size // WARP, "warp", LoopKind.UNROLLED) as warp:
            b.accumulate(
                mine(accumulators),
                mine(of_warps, thread_group.number * (thread_group.size // WARP) + warp),
                how,
            )
    return [*mine(accumulators)]
