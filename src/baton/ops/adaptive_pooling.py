"""Pooling [n, c, *image] to a size. Bin i of m, on an axis of n, is i n / m to (i + 1) n / m, widened."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from baton import scalar
from baton.base import numerics
from baton.base.dtype import Array, dtype_of, int64
from baton.graph import Node, Operator, between, constant, f16, f32, i32, rejected, sample, u8
from baton.ops.binary import add, divide, divide_reference, floor_divide, less, minimum, multiply, subtract
from baton.ops.core import composite
from baton.ops.creation import extent_as_value, iota
from baton.ops.elementwise import NUMBERS, as_dtype, where
from baton.ops.indexing import take
from baton.ops.pooling import average_pool, max_pool
from baton.ops.reduction import averaging_dtype, reduce_max, reduce_mean, reduce_sum
from baton.ops.shape import reshape
from baton.scalar import Extent
from baton.tensor import dims, require, same_dtype, show

_SAMPLES = [
    sample(f32[1, 2, 5, 7], sizes=(3, 4)),
    sample(f32["n", 1, "h", "w"], sizes=(2, 9)),
    sample(f32[1, 2, 4, 6], sizes=(2, 2)),
    sample(f16[1, 2, "h", 3], sizes=(1, 1)),
    sample(i32[1, 1, 3, 4, 5], sizes=(2, 3, 2)),
    sample(between(u8[1, 1, 7], 100, 256), sizes=(2,)),
    rejected(f32[1, 2, 4], sizes=(2, 2), match="rank 4"),
    rejected(f32[1, 2, 4], sizes=(0,), match="must be positive"),
]


def _by_bins(x: Array, sizes: Sequence[int], fold: Callable[..., Array]) -> Array:
    for axis, size in enumerate(sizes, 2):
        n = x.shape[axis]
        bins = [range(i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
        x = np.stack([fold(x.take(members, axis), axis) for members in bins], axis)
    return x


def _average_reference(x: Array, *, sizes: tuple[int, ...]) -> Array:
    wide = averaging_dtype(dtype_of(x.dtype)).numpy
    totals, counts = (
        _by_bins(y, sizes, lambda members, axis: numerics.total(members, [axis]))
        for y in (x.astype(wide), np.ones((1, 1, *x.shape[2:]), wide))
    )
    return divide_reference(totals, counts).astype(x.dtype)


def _with_equal_bins(x: Node, sizes: Sequence[Extent], reduce: Operator, pool: Operator) -> Node | None:
    """The result by a simpler operator, if the bins are known to tile the image."""
    image = dims(x, rank=2 + len(sizes))[2:]
    message = f"the extents must be positive to pool {show(image)} to {show(sizes)}"
    require(scalar.all_of(n > 0 for n in (*image, *sizes)), message)
    if all(size == 1 for size in sizes):
        return reduce(x, axes=range(2, x.rank), keepdims=True)
    window = [scalar.as_extent(n // size) for n, size in zip(image, sizes, strict=True)]
    tiles = all(isinstance(k, int) and k * size == n for k, size, n in zip(window, sizes, image, strict=True))
    return pool(x, size=window, strides=window) if tiles else None


def bins_along(x: Node, axis: int, size: Extent) -> tuple[Node, Node]:
    """`x` with [member, bin] for `axis`, and which members are real. The others repeat the last."""
    n, m = extent_as_value(x.shape[axis], int64), extent_as_value(size, int64)
    scaled = multiply(iota(extent=size, dtype=int64), n)
    first, end = floor_divide(scaled, m), floor_divide(add(scaled, subtract(add(n, m), 1)), m)
    widest = scalar.ceildiv(x.shape[axis], size) + 1
    positions = add(reshape(iota(extent=widest, dtype=int64), shape=(widest, 1)), first)
    is_real = reshape(less(positions, end), shape=positions.shape + (1,) * (x.rank - 1 - axis))
    return take(x, minimum(positions, subtract(end, 1)), axis=axis), is_real


@composite(reference=lambda x, sizes: _by_bins(x, sizes, np.max), samples=_SAMPLES)
def adaptive_max_pool(x: Node, *, sizes: tuple[Extent, ...]) -> Node:
    """Return the greatest of each of `sizes` bins, which cover the image and may overlap."""
    if simple := _with_equal_bins(x, sizes, reduce_max, max_pool):
        return simple
    for axis, size in enumerate(sizes, 2):
        x = reduce_max(bins_along(x, axis, size)[0], axes=(axis,))
    return x


@composite(reference=_average_reference, samples=_SAMPLES)
def adaptive_average_pool(x: Node, *, sizes: tuple[Extent, ...]) -> Node:
    """Return the mean of each of `sizes` bins, which cover the image and may overlap."""
    if simple := _with_equal_bins(x, sizes, reduce_mean, average_pool):
        return simple
    wide = averaging_dtype(same_dtype(x, kinds=NUMBERS))
    totals = as_dtype(x, wide)
    counts: Node = constant(1, wide)
    for axis, size in enumerate(sizes, 2):
        members, is_real = bins_along(totals, axis, size)
        totals = reduce_sum(where(is_real, members, 0), axes=(axis,))
        counts = multiply(counts, reduce_sum(as_dtype(is_real, wide), axes=(0,)))
    return as_dtype(divide(totals, counts), x.dtype)
