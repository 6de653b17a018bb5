"""Reading a tensor between its elements, which resizing and sampling share.

Positions and weights are small tables in the graph, so they fold to constants where the extents are known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.dtype import Array, DType, dtype_of, float64, int64
from baton.graph import Fusion, Node, between, f32, f64, i32, i64, rejected, sample
from baton.graph.reference import check_indices
from baton.ops.activations import clip
from baton.ops.binary import add, bitwise_and, divide, greater_equal, less_equal, multiply, subtract
from baton.ops.core import op
from baton.ops.creation import extent_as_value, iota
from baton.ops.elementwise import FLOATS, INTEGERS, as_dtype, where
from baton.ops.gradients import shaped_like, sum_to, zeros_like
from baton.ops.reduction import reduce_sum
from baton.ops.shape import broadcast_to, reshape, unsqueeze
from baton.ops.unary import floor, rint
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, axis_of, compute, dims, require, require_shape, same_dtype, sum_over

_RADIUS = {"linear": 1, "cubic": 2}
MODES = ("nearest", *_RADIUS)
_GRID = 2.0**20


def weighted(values: Array, weights: Array) -> Array:
    """For references: the products, but 0 for a weight of 0 even if the value is not finite."""
    return np.where(weights == 0, 0, values * weights)


def _weighted_take_reference(
    x: Array, positions: Array, weights: Array, *, axis: int, reads_zeros: bool
) -> Array:
    axis %= x.ndim
    *batch, count, taps = positions.shape
    total = np.zeros((*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype)
    table = (*batch, *[1] * (axis - len(batch)), count, *[1] * (x.ndim - 1 - axis))
    for tap in range(taps if total.size else 0):
        is_read = positions[..., tap] >= 0 if reads_zeros else weights[..., tap] != 0
        check_indices(positions[..., tap][is_read], x.shape[axis], "the position")
        if not is_read.any():
            continue
        values = np.take_along_axis(x, np.where(is_read, positions[..., tap], 0).reshape(table), axis)
        total += np.where(is_read.reshape(table), values * weights[..., tap].reshape(table), 0)
    return total


def _weighted_take_gradient(
    g: Node, y: Node, x: Node, positions: Node, weights: Node, *, axis: int, reads_zeros: bool
) -> list[Node | None]:
    axis, (*batch, count, taps) = axis_of(axis, x.rank), positions.shape
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    table = (*x.shape[: len(batch)], *[1] * (axis - len(batch)), count * taps, *[1] * len(after))
    # Everything is laid out with an element for each tap of each result.
    terms = (*before, count * taps, *after)
    g = reshape(
        broadcast_to(unsqueeze(g, axes=(axis + 1,)), shape=(*before, count, taps, *after)), shape=terms
    )
    places = broadcast_to(reshape(positions, shape=table), shape=terms)
    g = where(greater_equal(places, 0), g, 0) if reads_zeros else g
    shares = multiply(g, reshape(weights, shape=table))
    of_x = ops.scatter_elements(zeros_like(x), places, shares, axis=axis, reduction="add")
    of_weights = sum_to(multiply(g, ops.take_along(x, places, axis=axis)), table)
    return [of_x, None, shaped_like(of_weights, weights)]


@op(
    fusion=Fusion.CONTRACTION,
    reference=_weighted_take_reference,
    gradient=_weighted_take_gradient,
    samples=[
        sample(f32[2, 5, 19], between(i64[3, 2], 0, 5), f32[3, 2], axis=1),
        sample(f64["n", 2, "m"], between(i32["n", 19, 4], 0, 5), f64["n", 19, 4], axis=-1),
        sample(np.array([np.inf, 2]), np.array([[0, 1]]), np.array([[0.0, 1.0]]), axis=0),
        sample(
            np.array([np.inf, 2]), np.array([[0, 1], [-1, 1]]), np.eye(2)[[1, 1]], axis=0, reads_zeros=True
        ),
        rejected(f32[5], i64[3, 2], f32[3, 1], axis=0, match="weights has shape"),
        rejected(f32[2, 5], i64[2, 3, 2], f32[2, 3, 2], axis=0, match="batch axes"),
    ],
)
def weighted_take(
    x: Tensor, positions: Tensor, weights: Tensor, *, axis: int, reads_zeros: bool = False
) -> Tensor:
    """Return weighted sums of the slices of `x` along `axis`, by the tables [*batch, results, taps].

    The batch axes run with the first axes of `x`. A tap of weight 0 is not read, and adds nothing.
    With `reads_zeros` it is read, so that it passes a NaN on, and a tap at a negative position is not.
    """
    same_dtype(positions, kinds=INTEGERS)
    same_dtype(x, weights, kinds=FLOATS)
    axis, (*batch, count, taps) = axis_of(axis, x.rank), dims(positions, min_rank=2)
    require(len(batch) <= axis, f"the {len(batch)} batch axes must come before axis {axis}")
    require_shape(positions, (*x.shape[: len(batch)], count, taps), "positions")
    require_shape(weights, positions.shape, "weights")

    def element(*point: Expr) -> Expr:
        def term(tap: Expr) -> Expr:
            entry = (*point[: len(batch)], point[axis], tap)
            position = scalar.checked(positions[entry], x.shape[axis], "the position")
            value = x[*point[:axis], position, *point[axis + 1 :]]
            is_absent = positions[entry] < 0 if reads_zeros else weights[entry].eq(0)
            return scalar.select(is_absent, 0, value * weights[entry])

        return sum_over(taps, term)

    return compute((*x.shape[:axis], count, *x.shape[axis + 1 :]), element)


def blending_dtype(dtype: DType) -> DType:
    """The float type to interpolate in."""
    return dtype.accumulator if dtype.is_float else float64


def rounded_to(x: Node, dtype: DType, rounding: Callable[[Node], Node] = rint) -> Node:
    """Ties are common between integer pixels. A fine grid comes first, so that no stray bit decides one."""
    if x.dtype.is_float and not dtype.is_float:
        x = rounding(multiply(rint(multiply(as_dtype(x, float64), _GRID)), 1 / _GRID))
    return as_dtype(x, dtype)


def rounded_reference(x: Array, dtype: DType, rounding: Callable[[Array], Array] = np.rint) -> Array:
    if dtype_of(x.dtype).is_float and not dtype.is_float:
        x = rounding(np.rint(x.astype(np.float64) * _GRID) / _GRID)
    return numerics.convert(np.asarray(x), dtype)


def is_within(positions: Node, extent: Extent) -> Node:
    last = extent_as_value(extent - 1, positions.dtype)
    return bitwise_and(greater_equal(positions, 0), less_equal(positions, last))


def nearest_inside(positions: Node, extent: Extent) -> Node:
    """Whole-numbered float positions as indices, of which those outside move to the edge."""
    return clip(as_dtype(positions, int64), 0, extent_as_value(extent - 1, int64))


@dataclass(frozen=True)
class Taps:
    """The whole-numbered positions [..., taps] around some coordinates on one axis, and their weights."""

    positions: Node
    weights: Node

    @staticmethod
    def around(
        coordinates: Node, mode: str, cubic_a: float = -0.75, stretch: Node | None = None, limit: Extent = 1
    ) -> Taps:
        """`stretch`, which is at most `limit`, widens the filter."""
        radius, centres = _RADIUS[mode] * limit, unsqueeze(coordinates, axes=(-1,))
        offsets = subtract(
            iota(extent=2 * radius, dtype=centres.dtype), extent_as_value(radius - 1, centres.dtype)
        )
        positions = add(floor(centres), offsets)
        # By `abs` and `minimum`, the gradient at a whole-numbered coordinate would be that of neither side.
        distance = where(less_equal(offsets, 0), subtract(centres, positions), subtract(positions, centres))
        distance = divide(distance, stretch) if stretch else distance
        distance = where(ops.greater(distance, _RADIUS[mode]), _RADIUS[mode], distance)
        return Taps(positions, subtract(1, distance) if mode == "linear" else _cubic(distance, cubic_a))

    def within(self, extent: Extent) -> Taps:
        return Taps(self.positions, where(is_within(self.positions, extent), self.weights, 0))

    def normalized(self) -> Taps:
        return Taps(self.positions, divide(self.weights, reduce_sum(self.weights, axes=(-1,), keepdims=True)))

    def blend(self, x: Node, axis: int, reads_zeros: Expr = scalar.FALSE) -> Node:
        """Interpolate along `axis` of `x`, whose edges are repeated.

        Taps of weight 0 are read only if `reads_zeros`, which is a condition on extents.
        """
        indices, weights = nearest_inside(self.positions, x.shape[axis]), as_dtype(self.weights, x.dtype)
        if not isinstance(reads_zeros, scalar.Const):
            least = extent_as_value(scalar.select(reads_zeros, scalar.as_expr(0), 1), int64)
            indices = where(ops.less(as_dtype(ops.not_equal(weights, 0), int64), least), -1, indices)
        return weighted_take(x, indices, weights, axis=axis, reads_zeros=reads_zeros is not scalar.FALSE)


def _cubic(d: Node, a: float) -> Node:
    """Keys' filter, factored so that it is exactly 0 at the distances 1 and 2."""
    near = subtract(multiply(subtract(multiply(d, a + 2), 1), d), 1)
    far = multiply(multiply(subtract(d, 2), subtract(d, 2)), a)
    return multiply(subtract(d, 1), where(less_equal(d, 1), near, far))


def taps_reference(
    coordinates: Array, mode: str, a: float = -0.75, stretch: float = 1
) -> Iterator[tuple[Array, Array]]:
    """For references: the positions and the weights of each tap."""
    radius = math.ceil(_RADIUS[mode] * stretch)
    for offset in range(1 - radius, radius + 1):
        positions = np.floor(coordinates) + offset
        d = np.abs(positions - coordinates) / stretch
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        yield (
            positions,
            np.where(d >= _RADIUS[mode], 0, 1 - d if mode == "linear" else np.where(d < 1, near, far)),
        )


def inside_reference(positions: Array, extent: int) -> tuple[Array, Array]:
    """For references: `nearest_inside` and `is_within`."""
    return np.clip(numerics.convert(positions, int64), 0, extent - 1), (positions >= 0) & (
        positions <= extent - 1
    )
