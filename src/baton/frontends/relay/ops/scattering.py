"""Relay's operators that write at positions that a tensor holds. Negative positions count from the end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.dtype import Array, dtype_of
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, between, constant, f32, f64, i32, i64, rejected, sample
from baton.graph.reference import check_indices
from baton.ops.elementwise import as_dtype
from baton.ops.gradients import zeros_like
from baton.ops.masks import as_positions
from baton.ops.scattering import joining_dtype
from baton.scalar import Extent
from baton.tensor import dims, require_one_of, require_shape, same_dtype

_JOIN: dict[str, Any] = {
    "update": lambda _, new: new,
    "add": np.add,
    "mul": np.multiply,
    "min": numerics.minimum,
    "max": numerics.maximum,
}


def _updated(data: Array, updates: Iterable[tuple[Iterable[Any], Any]], mode: str) -> Array:
    """For references: apply each (place, value) in turn."""
    updates = list(updates)
    result = data.astype(joining_dtype(dtype_of(data.dtype), mode, len(updates)).numpy)
    for coordinates, value in updates:
        place = tuple(map(int, coordinates))
        for axis, (i, extent) in enumerate(zip(place, data.shape, strict=False)):
            check_indices(np.array([] if -extent <= i < 0 else [i]), extent, f"the index on axis {axis}")
        result[place] = _JOIN[mode](result[place], np.asarray(value).astype(result.dtype))
    return result.astype(data.dtype)


def _scatter_nd_reference(data: Array, indices: Array, updates: Array, *, mode: str) -> Array:
    return _updated(data, ((indices[:, *i], updates[i]) for i in np.ndindex(*indices.shape[1:])), mode)


@composite(
    reference=_scatter_nd_reference,
    samples=[
        *(sample(f32[3, 2, "n"], between(i64[2, 5], 0, 2), f32[5, "n"], mode=mode) for mode in _JOIN),
        sample(i32[4], between(i32[1, 2, 3], -4, 4), i32[2, 3], mode="add"),
        rejected(f32[3], i64[1, 2], f32[2], mode="mean", match="mode must be"),
    ],
)
def scatter_nd(data: Node, indices: Node, updates: Node, *, mode: str = "update") -> Node:
    """`data` with `updates` in the slices whose coordinates lie along the first axis of `indices`."""
    require_one_of("mode", mode, _JOIN)
    outer = dims(indices, min_rank=1)[1:]
    # The ranks tell how many coordinates there are, even where the extent is not known.
    places = ops.transpose(indices, axes=(*range(1, indices.rank), 0))
    if not isinstance(indices.shape[0], int):
        places = ops.reshape(places, shape=(*outer, data.rank + len(outer) - updates.rank))
    return ops.scatter_nd(data, places, updates, reduction=mode)


def _elements_reference(data: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    def scattered(x: Array, values: Array, mode: str) -> Array:
        a = axis % data.ndim
        return _updated(
            x, (((*i[:a], at, *i[a + 1 :]), values[i]) for i, at in np.ndenumerate(indices)), mode
        )

    if reduction != "mean":
        return scattered(data, updates, reduction)
    old, new = (x.astype(dtype_of(x.dtype).accumulator.numpy) for x in (data, updates))
    totals, counts = scattered(old, new, "add"), scattered(np.ones_like(old), np.ones_like(new), "add")
    return (totals / counts if dtype_of(data.dtype).is_float else totals // counts).astype(data.dtype)


@composite(
    reference=_elements_reference,
    samples=[
        *(sample(f32[3, 2], between(i64[5, 2], -3, 3), f32[5, 2], reduction=r) for r in (*_JOIN, "mean")),
        sample(i32["n", 3], between(i32[2, 4], 0, 3), i32[2, 4], axis=-1, reduction="mean"),
        rejected(f32[3], i64[2], f32[2], reduction="sum", match="reduction must be"),
    ],
)
def scatter_elements(
    data: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "update"
) -> Node:
    """`data` with `updates` where `gather` would read. A "mean" includes the old element, and rounds down."""
    require_one_of("reduction", reduction, (*_JOIN, "mean"))
    if reduction != "mean":
        return ops.scatter_elements(data, indices, updates, axis=axis, reduction=reduction)
    wide = same_dtype(data, updates).accumulator
    values = [as_dtype(x, wide) for x in (data, updates)]
    ones = [ops.broadcast_to(constant(1, wide), shape=x.shape) for x in values]
    totals, counts = (
        ops.scatter_elements(old, indices, new, axis=axis, reduction="add") for old, new in (values, ones)
    )
    return as_dtype((ops.divide if wide.is_float else ops.floor_divide)(totals, counts), data.dtype)


@composite(
    reference=lambda data: _updated(np.zeros_like(data), (([at], i) for i, at in enumerate(data)), "update"),
    samples=[
        sample(np.array([3, 0, 4, 1, 2], np.int32)),
        sample(i64[0]),
        rejected(i32[2, 2], match="rank 1"),
    ],
)
def invert_permutation(data: Node) -> Node:
    """The vector `y` for which `y[data[i]]` is `i`."""
    (count,) = dims(data, rank=1)
    return ops.scatter_elements(zeros_like(data), data, ops.iota(extent=count, dtype=data.dtype), axis=0)


def _segment_sum_reference(data: Array, segment_ids: Array, *, num_segments: int | None) -> Array:
    count = segment_ids.astype(np.int64).max(initial=-1) + 1 if num_segments is None else num_segments
    zeros = np.zeros((count, *data.shape[1:]), data.dtype)
    return _updated(zeros, zip(segment_ids.astype(np.int64)[:, None], data, strict=True), "add")


@composite(
    reference=_segment_sum_reference,
    samples=[
        sample(f32["n", 2], between(i32["n"], 0, 3), num_segments=4),
        sample(i32[4], np.array([0, 0, 1, 3])),
        sample(f64[0, 2], i64[0]),
        rejected(f32[3], i32[2], match="segment_ids has shape"),
    ],
)
def segment_sum(data: Node, segment_ids: Node, *, num_segments: int | None = None) -> Node:
    """Row i is the sum of the rows whose id is i. By default the greatest id has the last row."""
    rows, *rest = dims(data, min_rank=1)
    require_shape(segment_ids, (rows,), "segment_ids")
    ids = ops.unsqueeze(as_positions(segment_ids), axes=(1,))

    def sums(count: Extent) -> Node:
        zeros = ops.broadcast_to(constant(0, data.dtype), shape=(count, *rest))
        return ops.scatter_nd(zeros, ids, data, reduction="add")

    if num_segments is not None:
        return sums(num_segments)
    return ops.with_extents(ops.relu(ops.add(ops.reduce_max(ids, axes=(0,)), 1)), sums)
