"""Vector loops over any extent, and reductions that use whole vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from baton import scalar
from baton.backends.cpu.target import CpuTarget
from baton.loops import Builder, LoopKind
from baton.scalar import Expr, Extent, Load, Reduce, Var, normal

CHAINS = 4
"""Vectors of running totals. With one, each addition would wait for the one before."""

_LONGEST_UNROLLED = 49
_SHORTEST_VECTORIZED = 8


class VectorBuilder(Builder):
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
        """`body(i)` for each i below `extent`, `lanes` at a time."""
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
        if not self._in_vector and is_long(e):
            return self._fold_by_vectors(e)
        return super().fold(e, LoopKind.UNROLLED if is_short(e) else kind)

    def _fold_by_vectors(self, e: Reduce) -> Sequence[Expr]:
        """Each lane has its own total, and those are folded in halves at the end."""
        axes, extents, values = merge_last_axes(e.axes, e.extents, e.values)
        length, lanes = scalar.as_extent(extents[-1]), self.lanes_for(*values)
        if isinstance(length, int):
            lanes = min(
                lanes * CHAINS if length >= 2 * CHAINS * lanes else lanes, 1 << length.bit_length() - 1
            )
        totals = [self.allocate(e.reducer.name, [lanes], value.dtype) for value in values]

        def combine(lane: Expr, items: Iterable[Expr]) -> None:
            self.accumulate([total[lane] for total in totals], list(items), e.reducer)

        def start(lane: Expr) -> None:
            for total, identity in zip(totals, e.reducer.identity, strict=True):
                self.store(total[lane], identity)

        self.vector(lanes, start)
        with self.grid(extents[:-1], ["r"] * len(axes[:-1])) as outer:

            def items(i: Expr) -> list[Expr]:
                i = self.let("position", i)
                return [scalar.substitute(x, dict(zip(axes, (*outer, i), strict=True))) for x in values]

            def last_items(lane: Expr) -> list[Expr]:
                i = length // lanes * lanes + lane
                return [
                    scalar.select(i < length, *pair)
                    for pair in zip(items(i), e.reducer.identity, strict=True)
                ]

            with self.loop(length // lanes, "vector") as step:
                self.vector(lanes, lambda lane: combine(lane, items(step * lanes + lane)))
            with self.when(scalar.as_expr(length % lanes) > 0):
                self.vector(lanes, lambda lane: combine(lane, last_items(lane)))
        while lanes := lanes // 2:
            self.vector(lanes, lambda lane: combine(lane, [total[lane + lanes] for total in totals]))
        return [total[0] for total in totals]


def is_short(e: Reduce) -> bool:
    count = scalar.volume(e.extents)
    return isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED


def is_long(e: Reduce) -> bool:
    """Whether its innermost loop could fill a vector."""
    if not e.axes:
        return False
    length = scalar.as_extent(merge_last_axes(e.axes, e.extents, e.values)[1][-1])
    return not isinstance(length, int) or length >= _SHORTEST_VECTORIZED


def is_contiguous(values: Iterable[Expr], axis: Var) -> bool:
    """Whether each load in `values` reads the same element, or the next, when `axis` steps by one."""
    for e in scalar.walk(*values):
        if isinstance(e, Load) and axis in e.uses:
            stride, rest = normal.take_multiples(scalar.ravel(e.indices, e.buffer.shape), axis)
            if stride is not scalar.as_expr(1) or axis in rest.uses:
                return False
    return True


def merge_last_axes(
    axes: Sequence[Var], extents: Sequence[Extent], values: Sequence[Expr]
) -> tuple[list[Var], list[Extent], list[Expr]]:
    """Make one axis of as many of the last as every load steps through as one."""
    first = len(axes) - 1
    while first > 0 and _are_adjacent(axes[first - 1], axes[first], extents[first], values):
        first -= 1
    if first >= len(axes) - 1:
        return list(axes), list(extents), list(values)
    merged = Var("_".join(axis.name for axis in axes[first:]))
    # The quotients and remainders cancel once the buffers are flattened.
    parts = dict(zip(axes[first:], scalar.unravel(merged, extents[first:]), strict=True))
    values = [scalar.substitute(value, parts) for value in values]
    return [*axes[:first], merged], [*extents[:first], scalar.volume(extents[first:])], values


def _are_adjacent(outer: Var, inner: Var, extent: Extent, values: Sequence[Expr]) -> bool:
    def hide(e: Expr) -> Expr:
        if not (isinstance(e, Load) and outer in e.indices and inner in e.indices):
            return e
        a, b = e.indices.index(outer), e.indices.index(inner)
        if a > b or scalar.volume(e.buffer.shape[a + 1 : b + 1]) != scalar.as_extent(extent):
            return e
        return e.buffer[[0 if axis in (a, b) else i for axis, i in enumerate(e.indices)]]

    return all(scalar.transform(value, hide).uses.isdisjoint((outer, inner)) for value in values)
