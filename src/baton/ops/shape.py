"""Operators that rearrange elements without looking at them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from baton import scalar
from baton.graph import Fusion, boolean, f32, i64, rejected, sample, symbol
from baton.ops.core import op
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, axes_of, compute, require, require_equal, show


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, shape: x.reshape(shape),
    samples=[
        sample(f32[2, 3, 4], shape=(4, 6)),
        sample(i64["n", 6, 1], shape=(symbol("n"), 2, 3)),
        sample(f32["n", "m", 4], shape=(symbol("n") * symbol("m") * 2, 2)),
        sample(boolean[1, 1], shape=()),
        sample(f32[0, 3], shape=(5, 0)),
        rejected(f32[2, 3], shape=(4, 2), match="6 elements"),
    ],
)
def reshape(x: Tensor, *, shape: tuple[Extent, ...]) -> Tensor:
    """The same elements, in row-major order, in another shape. Every extent is spelled out."""
    count, wanted = scalar.volume(x.shape), scalar.volume(shape)
    require_equal(count, wanted, f"{show(x.shape)} has {count} elements but {show(shape)} has {wanted}")

    def element(*point: Expr) -> Expr:
        source: list[Expr] = []
        for old, new in matching_axes(x.shape, shape):
            source += scalar.unravel(scalar.ravel(point[new], shape[new]), x.shape[old])
        return x[source]

    return compute(shape, element)


def matching_axes(old: Sequence[Extent], new: Sequence[Extent]) -> list[tuple[slice, slice]]:
    """Cut two shapes into runs of equal volume, so that indices mix only where they must."""
    runs, i, j = [], 0, 0
    for old_end in range(1, len(old)):
        volume = scalar.volume(old[i:old_end])
        new_end = next((end for end in range(j, len(new) + 1) if scalar.volume(new[j:end]) == volume), None)
        if new_end is not None:
            runs.append((slice(i, old_end), slice(j, new_end)))
            i, j = old_end, new_end
    return [*runs, (slice(i, len(old)), slice(j, len(new)))]


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, axes: np.transpose(x, axes),
    samples=[
        sample(f32[2, 3, 20], axes=(2, 0, 1)),
        sample(i64["n", 3], axes=(-1, 0)),
        sample(f32[()], axes=()),
        rejected(f32[2, 3], axes=(0,), match="permutation"),
        rejected(f32[2, 3], axes=(1, 1), match="twice"),
    ],
)
def transpose(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """Axis i of the result is axis `axes[i]` of `x`."""
    require(len(axes) == x.rank, f"{list(axes)} is not a permutation of {x.rank} axes")
    order = axes_of(axes, x.rank)
    return compute([x.shape[a] for a in order], lambda *i: x[[i[order.index(a)] for a in range(x.rank)]])


def pick_piece(position: Expr, starts: Sequence[Extent], read: Callable[[int], Expr]) -> Expr:
    """`read(k)` for the last piece k that starts at or before `position`, found by bisection."""

    def search(low: int, high: int) -> Expr:
        if high - low == 1:
            return read(low)
        middle = (low + high) // 2
        return scalar.select(position < starts[middle], search(low, middle), search(middle, high))

    return search(0, len(starts))
