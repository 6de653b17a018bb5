"""Reading a tensor at positions that another tensor holds. Negative positions count from the end."""

from __future__ import annotations

import math

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, int64
from baton.base.errors import ShapeError
from baton.graph import Fusion, Node, between, boolean, f16, f32, i8, i32, i64, rejected, sample, u8
from baton.graph.reference import check_indices
from baton.ops.core import op
from baton.ops.elementwise import INTEGERS
from baton.ops.gradients import zeros_like
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, axis_of, compute, dims, require, require_equal, same_dtype, show


def _describe(axis: int) -> str:
    return f"the index on axis {axis}"


def _position(given: Expr, extent: Extent, axis: int) -> Expr:
    if given.dtype.is_signed:
        given = given.cast(int64)
        # An index that is too negative stays as it is, so that the error shows what the user gave.
        given = scalar.select((given < 0) & (given >= -extent), given + extent, given)
    return scalar.checked(given, extent, _describe(axis))


def _positions_reference(given: Array, extent: int, axis: int) -> Array:
    check_indices(given[(given < -extent) | (given >= extent)], extent, _describe(axis))
    return given.astype(np.int64)


def _take_reference(x: Array, indices: Array, *, axis: int) -> Array:
    axis %= x.ndim
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not math.prod(shape):  # Nothing is read, so nothing is checked.
        return np.empty(shape, x.dtype)
    return np.take(x, _positions_reference(indices, x.shape[axis], axis), axis)


def _take_gradient(g: Node, y: Node, x: Node, indices: Node, *, axis: int) -> list[Node | None]:
    axis = axis_of(axis, x.rank)
    places = ops.broadcast_to(ops.unsqueeze(indices, axes=(-1,)), shape=(*x.shape[:axis], *indices.shape, 1))
    return [ops.scatter_nd(zeros_like(x), places, g, batch_dims=axis, reduction="add"), None]


@op(
    fusion=Fusion.MOVEMENT,
    reference=_take_reference,
    gradient=_take_gradient,
    samples=[
        sample(f32[5, 19], between(i64[2, 2], -5, 5), axis=0),
        sample(f32[2, 7], between(i32[19], -7, 7), axis=-1),
        sample(f16["n", 2], between(i64["m"], -5, 5), axis=0),
        sample(i64[4], np.array(-4), axis=0),
        sample(u8[200], between(i8[5], -128, 128), axis=0),
        sample(boolean[2, 200, 2], between(u8[3], 120, 200), axis=1),
        sample(f32[0, 3], i64[0], axis=0),
        sample(f32[3, 0], np.array([7]), axis=0),
        rejected(f32[3], f32[2], axis=0, match="kind int or uint"),
        rejected(f32[()], i64[2], axis=0, match="no axis 0"),
    ],
)
def take(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """Return the slices of `x` along `axis` that `indices` name. The axes of `indices` replace `axis`."""
    same_dtype(indices, kinds=INTEGERS)
    axis = axis_of(axis, x.rank)
    end = axis + indices.rank

    def element(*point: Expr) -> Expr:
        return x[*point[:axis], _position(indices[point[axis:end]], x.shape[axis], axis), *point[end:]]

    return compute((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), element)


def _take_along_reference(x: Array, indices: Array, *, axis: int) -> Array:
    axis %= x.ndim
    corner = x[*(slice(None if other == axis else n) for other, n in enumerate(indices.shape))]
    return np.take_along_axis(corner, _positions_reference(indices, x.shape[axis], axis), axis)


@op(
    fusion=Fusion.MOVEMENT,
    reference=_take_along_reference,
    gradient=lambda g, y, x, at, axis: [
        ops.scatter_elements(zeros_like(x), at, g, axis=axis, reduction="add"),
        None,
    ],
    samples=[
        sample(f32[2, 5], between(i64[2, 19], -5, 5), axis=-1),
        sample(i32[3, 20], between(i32[2, 19], -3, 3), axis=0),
        sample(f16["n", "m"], between(u8["n", 2], 0, 5), axis=1),
        sample(boolean[3, 2], i64[0, 2], axis=0),
        rejected(f32[3, 2], i64[3], axis=0, match="rank 2"),
        rejected(f32[3, 2], i64[3, 4], axis=0, match="longer than x"),
    ],
)
def take_along(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """For each element of `indices`, that of `x` at the same place but at the given position on `axis`."""
    same_dtype(indices, kinds=INTEGERS)
    axis = axis_of(axis, x.rank)
    for other, (count, extent) in enumerate(zip(dims(indices, rank=x.rank), x.shape, strict=True)):
        message = f"indices {show(indices.shape)} is longer than x {show(x.shape)} on axis {other}"
        require(other == axis or count <= extent, message)

    def element(*point: Expr) -> Expr:
        return x[*point[:axis], _position(indices[point], x.shape[axis], axis), *point[axis + 1 :]]

    return compute(indices.shape, element)


def _gather_nd_reference(x: Array, indices: Array, *, batch_dims: int) -> Array:
    *outer, depth = indices.shape
    shape = (*outer, *x.shape[batch_dims + depth :])
    if not math.prod(shape):
        return np.empty(shape, x.dtype)
    coordinates = [
        _positions_reference(indices[..., k], x.shape[batch_dims + k], batch_dims + k) for k in range(depth)
    ]
    return np.asarray(x[*np.indices(outer)[:batch_dims], *coordinates])


@op(
    fusion=Fusion.MOVEMENT,
    reference=_gather_nd_reference,
    gradient=lambda g, y, x, at, **attrs: [
        ops.scatter_nd(zeros_like(x), at, g, reduction="add", **attrs),
        None,
    ],
    samples=[
        sample(f32[3, 4, 19], between(i64[2, 2], -3, 3)),
        sample(i32[3, 4], between(i32[19, 2], -3, 3)),
        sample(f16["n", "m", 2], between(i64["n", 2, 1], -5, 5), batch_dims=1),
        sample(boolean[2, 3], np.array([1, -1])),
        sample(f32[3, 2], i64[0, 1]),
        rejected(f32[3, 2], i64[4, 3], match="1 to 2 coordinates"),
        rejected(f32[3, 2], i64[4, "n"], match="1 to 2 coordinates"),
        rejected(f32[3, 2], i64[4, 1], batch_dims=1, match="batch axis 0"),
        rejected(f32[3, 2], i64[1], batch_dims=1, match="batch_dims"),
    ],
)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Return the slices of `x` whose coordinates lie along the last axis of `indices`.

    The first `batch_dims` axes of the two run together, and the coordinates are for the axes after those.
    """
    same_dtype(indices, kinds=INTEGERS)
    *outer, depth = dims(indices, min_rank=1)
    require(
        0 <= batch_dims < min(x.rank, indices.rank),
        f"batch_dims is {batch_dims}, but must be below both ranks",
    )
    if not isinstance(depth, int) or not 1 <= depth <= x.rank - batch_dims:
        raise ShapeError(
            f"the last axis of indices must hold 1 to {x.rank - batch_dims} coordinates, not {depth}"
        )
    for axis in range(batch_dims):
        message = f"batch axis {axis} has extent {x.shape[axis]} in x but {outer[axis]} in indices"
        require_equal(x.shape[axis], outer[axis], message)
    addressed = range(batch_dims, batch_dims + depth)

    def element(*point: Expr) -> Expr:
        which, within = point[: len(outer)], point[len(outer) :]
        coordinates = [_position(indices[*which, k], x.shape[axis], axis) for k, axis in enumerate(addressed)]
        return x[*which[:batch_dims], *coordinates, *within]

    return compute((*outer, *x.shape[addressed.stop :]), element)
