"""A thread for each element of a result, or for each few neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from baton import scalar
from baton.backends.axes import fewest_axes, is_contiguous, is_short
from baton.backends.compensation import compensated_sum, is_long_sum
from baton.backends.cuda.templates.thread_groups import MOST_PLAIN_TERMS
from baton.backends.groups import reductions_in
from baton.backends.typical import estimate
from baton.loops import Builder, LoopKind
from baton.runtime.cuda.arrays import VECTOR_BYTES
from baton.scalar import Buffer, Expr, Extent, Load, Reduce, Var

_FEWEST_POOLED_BY_VECTORS = 1 << 16
"""With fewer results, the GPU needs a thread for each of them more than it needs wide loads."""

_TRANSPOSED_TILE = (16, 2)
"""In a transpose, a warp takes so many neighbours of the operand by so many vectors of the result."""


class ThreadBuilder(Builder):
    """Compensates a long sum that one thread does by itself."""

    def fold(self, e: Reduce, kind: LoopKind = LoopKind.SERIAL) -> Sequence[Expr]:
        if is_long_sum(e, scalar.volume(list(map(scalar.as_extent, e.extents))), MOST_PLAIN_TERMS):
            return [compensated_sum(self, e, MOST_PLAIN_TERMS)]
        return super().fold(e, kind)


def each_element(b: Builder, target: Load, value: Expr, loops: Mapping[Var, Extent]) -> None:
    """Store `value` to `target` with a thread for each point of `loops`, or for each few neighbours."""
    axes, extents, exprs = fewest_axes(loops, [target, value])
    is_vector = axes and (not reductions_in(value) or _folds_by_vectors(exprs[1], axes[-1], extents))
    lanes = lanes_for(extents[-1], target.dtype.size) if is_vector else 1
    *outer, last = extents or [1]

    def at_lane(lane: Expr) -> dict[Var, Expr]:
        return dict(zip(axes, [*point, b.let("position", vector * lanes + lane)], strict=False))

    with (
        b.when(scalar.all_of(n > 0 for n in loops.values())),
        _threads(b, [*outer, last // lanes], _transposed_axis(exprs[1], axes, extents)) as (*point, vector),
    ):
        folds = reductions_in(exprs[1]) if lanes > 1 else []
        totals: dict[Expr, Buffer] = {fold: _fold_lanes(b, fold, lanes, at_lane) for fold in folds}
        with b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
            at, element = (
                at_lane(lane),
                scalar.transform(exprs[1], lambda e: totals[e][lane] if e in totals else e),
            )
            place = scalar.substitute(exprs[0], at)
            assert isinstance(place, Load)
            b.store(place, scalar.substitute(element, at))


def _transposed_axis(value: Expr, axes: Sequence[Var], extents: Sequence[Extent]) -> int | None:
    """Return the axis along which `value` reads memory in order, if it is not the last, as in a transpose."""
    loads = [e for e in scalar.walk(value) if isinstance(e, Load) and len(axes) > 1 and axes[-1] in e.uses]
    strided = [e for e in loads if not is_contiguous([e], axes[-1])] if not reductions_in(value) else []
    for position, (axis, extent) in enumerate(zip(axes[:-1], extents, strict=False)):
        is_wide = estimate(extent) >= _TRANSPOSED_TILE[0]
        if is_wide and any(axis in e.uses and is_contiguous([e], axis) for e in strided):
            return position
    return None


@contextmanager
def _threads(b: Builder, extents: Sequence[Extent], transposed: int | None) -> Iterator[Sequence[Expr]]:
    """Open parallel loops. Neighbouring threads go along the last, and along any `transposed` one."""
    if transposed is None:
        with b.grid(extents, kind=LoopKind.PARALLEL) as point:
            yield point
        return
    sizes = {
        transposed: _TRANSPOSED_TILE[0],
        len(extents) - 1: 1 if extents[-1] == 1 else _TRANSPOSED_TILE[1],
    }
    tiles = [scalar.ceildiv(n, sizes.get(axis, 1)) for axis, n in enumerate(extents)]
    with b.grid([*tiles, *sizes.values()], kind=LoopKind.PARALLEL) as loops:
        tiled: list[Expr] = [*loops[: len(extents)]]
        for (axis, size), within in zip(sizes.items(), loops[len(extents) :], strict=True):
            tiled[axis] = tiled[axis] * size + within
        with b.when(scalar.all_of(tiled[axis] < extents[axis] for axis in sizes)):
            yield tiled


def _folds_by_vectors(value: Expr, axis: Var, extents: Sequence[Extent]) -> bool:
    """Return whether `value` has only short windows, as a pool does, which a vector can fold."""
    sure, folds = set(scalar.walk_unconditional(value)), reductions_in(value)
    return estimate(scalar.volume(extents)) >= _FEWEST_POOLED_BY_VECTORS and all(
        fold in sure
        and is_short(fold)
        and len(fold.values) == 1
        and not reductions_in(fold.values[0])
        and any(
            isinstance(e, Load) and axis in e.uses and is_contiguous([e], axis) for e in scalar.walk(fold)
        )
        for fold in folds
    )


def _fold_lanes(b: Builder, fold: Reduce, lanes: int, at_lane: Callable[[Expr], dict[Var, Expr]]) -> Buffer:
    """Emit a short reduction for each lane of a vector. `at_lane` gives the point of one of them."""
    totals = b.allocate(fold.reducer.name, [lanes], fold.dtype)
    with b.loop(lanes, "lane", LoopKind.UNROLLED) as lane:
        b.store(totals[lane], fold.reducer.identity[0])
    with (
        b.grid(list(map(scalar.as_extent, fold.extents)), kind=LoopKind.UNROLLED) as window,
        b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
    ):
        at = at_lane(lane) | dict(zip(fold.axes, window, strict=True))
        b.accumulate([totals[lane]], [scalar.substitute(fold.values[0], at)], fold.reducer)
    return totals


def lanes_for(extent: Extent, size: int) -> int:
    """Return the most elements of `size` bytes that one instruction moves, and that divide `extent`."""
    return next(n for n in (8, 4, 2, 1) if n * size <= VECTOR_BYTES and scalar.as_extent(extent % n) == 0)
