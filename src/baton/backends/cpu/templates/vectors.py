"""Vector loops over any extent, and reductions that use whole vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from baton import scalar
from baton.backends.axes import is_long, is_short, merge_last_axes
from baton.backends.compensation import Runs, carry, compensated_sum, is_long_sum
from baton.backends.cpu.target import CpuTarget
from baton.loops import Builder, LoopKind
from baton.scalar import Buffer, Expr, Extent, Load, Reduce

CHAINS = 4
"""The number of vector accumulators. With one, each addition would wait for the one before."""

_MOST_PLAIN_ADDITIONS = 64
"""A longer chain of additions is compensated. NumPy's pairwise summation stops halving at about this too."""


def fold_in_order(b: Builder, e: Reduce) -> Sequence[Expr]:
    """Emit a reduction with one accumulator, or one in each lane of the vector loop around it."""
    extents = list(map(scalar.as_extent, e.extents))
    if not is_long_sum(e, scalar.volume(extents), _MOST_PLAIN_ADDITIONS):
        return Builder.fold(b, e, LoopKind.UNROLLED if _is_worth_unrolling(e) else LoopKind.SERIAL)
    return [compensated_sum(b, e, _MOST_PLAIN_ADDITIONS)]


def _is_worth_unrolling(e: Reduce) -> bool:
    """Unrolling folds away a window's tests of its padding. A plain loop of long steps gains nothing."""
    loads = sum(isinstance(x, Load) for x in scalar.walk(*e.values))
    return is_short(e) and (len(e.axes) > 1 or loads < 4)


class VectorBuilder(Builder):
    """A builder with vector loops, which also vectorises long reductions."""

    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target
        self._in_vector = False

    def lanes_for(self, *values: Expr) -> int:
        dtypes = {e.dtype for e in scalar.walk(*values) if e.dtype.kind != "index"}
        return min(map(self.target.lanes, dtypes))

    def vector(self, lanes: int, body: Callable[[Expr], None]) -> None:
        self._in_vector = True
        with self.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
            body(lane)
        self._in_vector = False

    def vectors(self, extent: Extent, lanes: int, body: Callable[[Expr], None]) -> None:
        """Emit `body(i)` for each i below `extent`, `lanes` at a time."""
        whole, left_over = extent // lanes, extent % lanes

        def masked(lane: Expr) -> None:
            with self.when(whole * lanes + lane < extent):
                body(whole * lanes + lane)

        if whole != 0:
            with self.loop(whole, "vector") as step:
                self.vector(lanes, lambda lane: body(step * lanes + lane))
        if not isinstance(left_over := scalar.as_extent(left_over), int):
            with self.when(left_over > 0):
                self.vector(lanes, masked)
        elif left_over:
            self.vector(left_over, lambda lane: body(whole * lanes + lane))

    def fold(self, e: Reduce, kind: LoopKind = LoopKind.SERIAL) -> Sequence[Expr]:
        return self._fold_by_vectors(e) if is_long(e) and not self._in_vector else fold_in_order(self, e)

    def _fold_by_vectors(self, e: Reduce) -> Sequence[Expr]:
        """Emit a reduction with an accumulator in each lane. Those are combined in halves at the end."""
        axes, extents, values = merge_last_axes(e.axes, e.extents, e.values)
        length, lanes = scalar.as_extent(extents[-1]), self.lanes_for(*values)
        if isinstance(length, int):
            lanes = min(
                lanes * CHAINS if length >= 2 * CHAINS * lanes else lanes, 1 << length.bit_length() - 1
            )
        accumulators = [self.allocate(e.reducer.name, [lanes], value.dtype) for value in values]

        def combine(lane: Expr, items: Iterable[Expr]) -> None:
            self.accumulate([accumulator[lane] for accumulator in accumulators], list(items), e.reducer)

        def start(lane: Expr) -> None:
            for accumulator, identity in zip(accumulators, e.reducer.identity, strict=True):
                self.store(accumulator[lane], identity)

        def carry_each() -> None:
            self.vector(lanes, lambda lane: carry(self, accumulators[0][lane], carried[lane]))

        self.vector(lanes, start)
        turns = [*map(scalar.as_extent, extents[:-1]), scalar.as_extent(length // lanes)]
        if is_compensated := is_long_sum(e, scalar.volume(turns), _MOST_PLAIN_ADDITIONS):
            carried = self.allocate("carried", [lanes], e.dtype)
            self.vector(lanes, lambda lane: self.store(carried[lane], 0))
        runs = Runs(turns, _MOST_PLAIN_ADDITIONS, carry_each if is_compensated else None)
        with runs.loops(self, count=len(turns) - 1) as outer:

            def items(i: Expr) -> list[Expr]:
                i = self.let("position", i)
                return [scalar.substitute(x, dict(zip(axes, (*outer, i), strict=True))) for x in values]

            def last_items(lane: Expr) -> list[Expr]:
                i = length // lanes * lanes + lane
                return [
                    scalar.select(i < length, *pair)
                    for pair in zip(items(i), e.reducer.identity, strict=True)
                ]

            with runs.loops(self, outer) as (*_, step):
                self.vector(lanes, lambda lane: combine(lane, items(step * lanes + lane)))
            with self.when(scalar.as_expr(length % lanes) > 0):
                self.vector(lanes, lambda lane: combine(lane, last_items(lane)))
        if is_compensated:
            self.vector(lanes, lambda lane: combine(lane, [carried[lane]]))
        while lanes := lanes // 2:
            self.vector(lanes, lambda lane: combine(lane, [x[lane + lanes] for x in accumulators]))
        return [x[0] for x in accumulators]

    def either(self, condition: Expr | bool, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Write both sides of a choice, or only the one that is known to be taken."""
        if (test := scalar.as_condition(condition)) in (scalar.TRUE, scalar.FALSE):
            with self.scope():
                (then if test is scalar.TRUE else otherwise)()
            return
        with self.when(test):
            then()
        with self.otherwise():
            otherwise()

    def fold_neighbours(self, x: Buffer, run: int, join: Callable[[Expr, Expr], Expr]) -> Buffer:
        """Join each `run` neighbours of a vector, where `run` is a power of two, and return the results.

        Halving the whole vector keeps every lane busy. Folding one run at a time would not.
        """
        for _ in range(run.bit_length() - 1):
            x, longer = self.allocate("halved", [x.shape[0] // 2], x.dtype), x

            def halve(i: Expr, x: Buffer = x, longer: Buffer = longer) -> None:
                self.store(x[i], join(longer[2 * i], longer[2 * i + 1]))

            self.vectors(x.shape[0], self.target.lanes(x.dtype), halve)
        return x


def larger(a: Expr, b: Expr) -> Expr:
    """Return the maximum in one instruction. If either is NaN, it is `b`."""
    return scalar.select(b < a, a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    return scalar.select(a < b, a, b)
