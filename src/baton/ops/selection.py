"""Operators that keep some elements, so that how many they give depends on the data.

Each has a primitive with results of a fixed size, and a composite that counts and so has no padding.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, bool_, float32, int64
from baton.graph import Node, Tuple, between, boolean, f16, f32, i32, i64, items, rejected, sample, symbol, u8
from baton.ops.core import composite, op
from baton.ops.dynamic import with_extents
from baton.ops.edge_values import edges
from baton.ops.elementwise import as_dtype
from baton.ops.indexing import take
from baton.ops.reduction import reduce_sum
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import slice_
from baton.ops.sorting import key_dtype, merge_sort, ranks_reference, sort_key
from baton.scalar import Extent
from baton.tensor import Tensor, axis_of, dims
from baton.tensor.script import allocate, const_range, grid, output, script


@script
def _list_nonzero(x: Tensor, count: Any) -> Any:
    coordinates = output((count, x.rank), int64)
    found = 0
    for point in grid(x.shape):
        if x[point] and found < count:
            for axis in const_range(x.rank):
                coordinates[found, axis] = point[axis]
            found += 1
    for row in range(found, count):
        for axis in range(x.rank):
            coordinates[row, axis] = -1
    return coordinates


def _first_nonzero_reference(x: Array, *, count: int) -> Array:
    return np.concatenate([np.argwhere(x), np.full((count, x.ndim), -1)])[:count]


@op(
    reference=_first_nonzero_reference,
    samples=[
        sample(boolean[3, 4], count=2),
        sample(edges(float32), count=25),
        sample(between(i32["n", 2, 2], 0, 2), count=symbol("n")),
        sample(f16[()], count=1),
        sample(u8[0, 2], count=0),
        rejected(f32[3], count=-1, match="negative extent"),
    ],
)
def first_nonzero(x: Tensor, *, count: Extent) -> Tensor:
    """Return the int64 coordinates [count, rank] of the first elements that are not zero.

    Spare rows are -1.
    """
    coordinates: Tensor = _list_nonzero(x, count)
    return coordinates


@composite(
    reference=np.argwhere,
    samples=[
        sample(boolean["n", 3]),
        sample(edges(float32)),
        sample(np.zeros((2, 2), np.int32)),
        sample(f32[()]),
        sample(i64[2, 0]),
    ],
)
def nonzero(x: Node) -> Node:
    """Return the int64 coordinates [?, rank] of the elements that are not zero, in row-major order."""
    mask = as_dtype(x, bool_)
    count = reshape(reduce_sum(as_dtype(mask, int64), axes=range(x.rank)), shape=(1,))
    return with_extents(count, lambda n: first_nonzero(mask, count=n))


@script
def _group_rows(x: Tensor, in_order: bool) -> Any:
    n, width = x.shape
    keys, places = allocate((2, n), key_dtype(x)), allocate((2, n), int64)
    for i in range(n):
        places[0, i] = i
    # The sort is stable, so sorting by each column, the last first, sorts the rows.
    for column in range(width - 1, -1, -1):
        for i in range(n):
            keys[0, i] = sort_key(x[places[0, i], column])
        merge_sort(keys, places, n)

    leaders, leader = allocate((n,), int64), 0
    for i in range(n):
        row, differs = places[0, i], i == 0
        for column in range(width):
            differs = differs | (sort_key(x[row, column]) != sort_key(x[leader, column]))
        leader = row if differs else leader
        leaders[row] = leader

    firsts, groups, sizes = output((n,), int64), output((n,), int64), output((n,), int64)
    count = output((1,), int64)
    count[0] = 0
    for i in range(n):
        firsts[i] = sizes[i] = 0
    for i in range(n):
        row = places[0, i] if in_order else i
        if leaders[row] == row:
            firsts[count[0]], groups[row] = row, count[0]
            count[0] += 1
        groups[row] = groups[leaders[row]]
        sizes[groups[row]] += 1
    return firsts, groups, sizes, count


def _groups_reference(x: Array, in_order: bool) -> tuple[Array, Array, Array]:
    rows = [tuple(row.flat) for row in ranks_reference(x)]
    distinct = sorted(set(rows)) if in_order else dict.fromkeys(rows)
    numbers = {row: number for number, row in enumerate(distinct)}
    groups = np.array([numbers[row] for row in rows], np.int64)
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    return firsts, groups, sizes


def group_rows_reference(x: Array, *, in_order: bool) -> list[Array]:
    parts = _groups_reference(x, in_order)
    return [*(np.pad(part, (0, len(x) - len(part))) for part in parts), np.array([len(parts[0])])]


@op(
    reference=group_rows_reference,
    samples=[
        sample(np.tile(edges(float32), 2)[:, None]),
        sample(between(i32[19, 2], 0, 3), in_order=False),
        sample(boolean["n", "m"]),
        sample(f32[3, 0]),
        sample(f16[0, 2]),
        rejected(f32[3], match="rank 2"),
    ],
)
def group_rows(x: Tensor, *, in_order: bool = True) -> tuple[Tensor, ...]:
    """Number the distinct rows of a matrix `in_order`, or else as they first appear. NaN equals NaN.

    The int64 results are each group's first row, each row's group, each group's size, and the number of
    groups, of shape [1]. The first and the third are padded with zeros to the number of rows.
    """
    dims(x, rank=2)
    return tuple(_group_rows(x, in_order))


def _unique_reference(x: Array, *, axis: int, in_order: bool) -> tuple[Array, ...]:
    firsts, groups, sizes = _groups_reference(np.moveaxis(x, axis, 0), in_order)
    return x.take(firsts, axis), firsts, groups, sizes


@composite(
    reference=_unique_reference,
    samples=[
        sample(np.tile(edges(float32), 2)),
        sample(between(i64["n"], 0, 3), in_order=False),
        sample(between(u8[2, 9, 1], 0, 2), axis=-2),
        sample(f32[0]),
        rejected(f32[()], match="no axis 0"),
    ],
)
def unique(x: Node, *, axis: int = 0, in_order: bool = True) -> Node:
    """Return the distinct slices along `axis`, their first positions, the inverse indices and the counts.

    They are `in_order`, or else in the order in which they first appear. NaN equals NaN.
    """
    axis = axis_of(axis, x.rank)
    slices = transpose(x, axes=(axis, *range(axis), *range(axis + 1, x.rank)))
    rows = reshape(slices, shape=(x.shape[axis], scalar.volume(slices.shape[1:])))
    firsts, groups, sizes, count = items(group_rows(rows, in_order=in_order))

    def trimmed(n: Extent) -> Node:
        kept, counts = (slice_(part, starts=(0,), sizes=(n,), steps=(1,)) for part in (firsts, sizes))
        return Tuple((take(x, kept, axis=axis), kept, groups, counts))

    return with_extents(count, trimmed)
