"""Relay's operators that read a tensor at positions that another holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, int64
from baton.frontends.builders import flattened
from baton.frontends.relay.ops.arguments import entries
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, between, f32, i8, i32, i64, items, rejected, sample
from baton.graph.reference import check_indices
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import as_positions
from baton.tensor import axis_of, broadcast_shapes, dims, require, require_equal, require_one_of


def _checked(indices: Array, extent: int, axis: int) -> Array:
    """For references. Relay leaves a negative index undefined; here it counts from the end."""
    check_indices(indices[(indices < -extent) | (indices >= extent)], extent, f"the index on axis {axis}")
    return indices.astype(np.int64)


def _moved(x: Node, source: range, destination: int) -> Node:
    """`x` with a run of its axes moved to start at `destination`."""
    order = [axis for axis in range(x.rank) if axis not in source]
    order[destination:destination] = source
    return x if order == sorted(order) else ops.transpose(x, axes=order)


def _take_reference(data: Array, indices: Array, *, axis: int | None, batch_dims: int, mode: Any) -> Array:
    data, axis = (data.ravel(), 0) if axis is None else (data, axis % data.ndim)
    batch_dims += indices.ndim * (batch_dims < 0)
    result = np.empty((*data.shape[:axis], *indices.shape[batch_dims:], *data.shape[axis + 1 :]), data.dtype)
    if result.size and (mode == "fast" or not data.shape[axis]):
        indices, mode = _checked(indices, data.shape[axis], axis), "wrap"
    indices = indices.astype(np.int64)
    if result.size and mode == "wrap":  # NumPy would wrap by subtracting the extent over and over.
        indices = np.asarray(indices % data.shape[axis])
    for item in np.ndindex(*data.shape[:batch_dims]) if result.size else ():
        result[item] = np.take(data[item], indices[item], axis - batch_dims, mode=mode)
    return result


@composite(
    reference=_take_reference,
    samples=[
        sample(f32[2, 3], i32[4]),
        sample(f32["n", 3], i64[2, 4], axis=0, mode="wrap"),
        sample(f32[3], np.array([2**63 - 1, -(2**63), -4]), mode="wrap"),
        sample(i32[2, 300], i8[5], axis=-1),
        sample(f32[4, 2], np.array(3), axis=0, mode="fast"),
        sample(f32[2, 3, 4, 2], i32[2, 5, 3], axis=2, batch_dims=1),
        sample(f32[2, 4], i32[2, 3], axis=1, batch_dims=-1),
        sample(f32[2, 4], i32[2], axis=1, batch_dims=1),
        rejected(f32[2, 4], i32[2, 3], axis=0, batch_dims=1, match="batch_dims"),
        rejected(f32[3], f32[2], match="kind int or uint"),
        rejected(f32[3], i32[2], mode="raise", match="mode must be"),
    ],
)
def take(
    data: Node, indices: Node, *, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Node:
    """Slices along `axis`, or elements of the flattened tensor. "clip" sends a negative index to 0."""
    require_one_of("mode", mode, ("clip", "wrap", "fast"))
    data, axis = (flattened(data), 0) if axis is None else (data, axis_of(axis, data.rank))
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    require(
        0 <= batch <= min(axis, indices.rank), f"batch_dims {batch_dims} is beyond the axis or the indices"
    )
    chosen, extent = as_positions(indices), data.shape[axis]
    if mode == "clip":
        chosen = ops.clip(chosen, 0, extent_as_value(extent - 1, int64))
    elif mode == "wrap":
        chosen = ops.floor_mod(chosen, extent_as_value(extent, int64))
    if not batch:
        return ops.take(data, chosen, axis=axis)
    coordinates = ops.unsqueeze(chosen, axes=(-1,))
    taken = ops.gather_nd(_moved(data, range(axis, axis + 1), batch), coordinates, batch_dims=batch)
    return _moved(taken, range(batch, indices.rank), axis)


@composite(
    reference=lambda data, indices, axis: np.take_along_axis(
        data, _checked(indices, data.shape[axis], axis), axis
    ),
    samples=[
        sample(f32["n", 3], between(i32["n", 5], 0, 3), axis=-1),
        rejected(f32[3, 3], i32[2, 3], axis=1, match="differ on axis 0"),
    ],
)
def gather(data: Node, indices: Node, *, axis: int) -> Node:
    """For each element of `indices`, that of `data` at the same place but at the given position on `axis`."""
    for other, (a, b) in enumerate(zip(data.shape, dims(indices, rank=data.rank), strict=True)):
        if other != axis_of(axis, data.rank):
            require_equal(a, b, f"data and indices differ on axis {other}: {a} against {b}")
    return ops.take_along(data, indices, axis=axis)


def _index_reference(data: Array, coordinates: Any, batch_dims: int = 0) -> Array:
    checked = [_checked(x, data.shape[axis], axis) for axis, x in enumerate(coordinates, batch_dims)]
    batch = np.indices(np.shape(coordinates[0]))[:batch_dims]
    return np.asarray(data[*batch, *checked])


@composite(
    reference=lambda data, indices, batch_dims, index_rank: _index_reference(data, indices, batch_dims),
    samples=[
        sample(f32[3, 4, "n"], between(i32[2, 5], 0, 3)),
        sample(f32[2, 3, 4], between(i64[1, 2, 5], 0, 3), batch_dims=1, index_rank=1),
        sample(i32[3, 4], np.array([2, 1])),
        rejected(f32[3, 4], i32["n", 2], match="give index_rank"),
        rejected(f32[3], i32[2, 4], match="1 to 1 coordinates"),
    ],
)
def gather_nd(data: Node, indices: Node, *, batch_dims: int = 0, index_rank: int | None = None) -> Node:
    """The slices whose coordinates lie along the first axis of `indices`, which has extent `index_rank`."""
    depth, *outer = dims(indices, min_rank=1)
    if not isinstance(depth, int):
        message = "the number of coordinates is not known"
        require(index_rank is not None and index_rank > 0, f"{message}, so give index_rank")
        indices = ops.reshape(indices, shape=(index_rank, *outer))
    return ops.gather_nd(data, _moved(indices, range(1), len(outer)), batch_dims=batch_dims)


@composite(
    reference=lambda inputs: _index_reference(inputs[0], [x.astype(np.int64) for x in inputs[1:]]),
    samples=[
        sample((f32[3, 4, 2], between(i64["n", 1], 0, 3), between(i32[2], 0, 4))),
        sample((i32[3, 2], np.array(1))),
        rejected((f32[3, 3], i64[2], i64[3]), match="do not broadcast"),
        rejected((f32[3],), match="at least one"),
    ],
)
def adv_index(inputs: Node) -> Node:
    """For the tuple `(x, i, j, ...)`, NumPy's `x[i, j, ...]`."""
    require(len(items(inputs)) > 1, "there must be a tensor and at least one index")
    data, *indices = items(inputs)
    shape = broadcast_shapes(*(x.shape for x in indices))
    columns = [ops.unsqueeze(ops.broadcast_to(as_positions(x), shape=shape), axes=(-1,)) for x in indices]
    return ops.gather_nd(data, ops.concatenate(*columns, axis=-1))


def _unravel_reference(indices: Array, shape: Array) -> Array:
    rest, rows = indices.astype(np.int64), []
    for extent in shape.astype(np.int64)[::-1]:
        rest, row = np.divmod(rest, extent)
        rows.append(row)
    return np.array(rows[::-1]).astype(indices.dtype)


@composite(
    reference=_unravel_reference,
    samples=[
        sample(between(i32["n"], 0, 42), np.array([7, 3, 2], np.int32)),
        sample(np.array(22), np.array([7, 6])),
        rejected(i32[2], i32["n"], match="must be known"),
    ],
)
def unravel_index(indices: Node, shape: Node) -> Node:
    """The coordinates, along a new first axis, of row-major positions in `shape`."""
    rest, rows = ops.unsqueeze(as_positions(indices), axes=(0,)), []
    for extent in reversed(entries(shape, "the shape")):
        rows.append(ops.floor_mod(rest, extent))
        rest = ops.floor_divide(rest, extent)
    return as_dtype(ops.concatenate(*reversed(rows), axis=0), indices.dtype)
