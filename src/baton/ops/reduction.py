"""Operators that fold whole axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, dtype_of, float32, float64, int8, int32, int64, uint8, uint64
from baton.graph import Fusion, Node, between, bf16, boolean, f16, f32, f64, i32, i64, rejected, sample, u8
from baton.ops.binary import divide, divide_reference, equal, multiply
from baton.ops.core import composite, op
from baton.ops.creation import extent_as_value
from baton.ops.edge_values import edge_pairs, edges
from baton.ops.elementwise import NUMBERS, as_dtype, where
from baton.ops.shape import broadcast_to, reshape
from baton.scalar import Expr, Reducer
from baton.tensor import (
    Tensor,
    axes_of,
    axis_of,
    compute,
    max_over,
    min_over,
    product_over,
    reduce_over,
    reducer,
    require,
    same_dtype,
    sum_over,
)

T = TypeVar("T")


def _without(values: Sequence[T], axes: Sequence[int]) -> list[T]:
    return [value for axis, value in enumerate(values) if axis not in axes]


def _fold_axes(x: Tensor, axes: Sequence[int], keepdims: bool, fold: Callable[..., Expr]) -> Tensor:
    """Each result is `fold(extents, read)`, where `read` takes a position on the folded axes."""
    folded = sorted(axes_of(axes, x.rank))

    def element(*point: Expr) -> Expr:
        def read(*inner: Expr) -> Expr:
            source = _without(point, folded if keepdims else ())
            for axis, i in zip(folded, inner, strict=True):
                source.insert(axis, i)
            return x[source]

        return fold([x.shape[axis] for axis in folded], read) if folded else read()

    kept = [1 if axis in folded else n for axis, n in enumerate(x.shape)]
    return compute(kept if keepdims else _without(kept, folded), element)


def _for_products(dtype: DType) -> DType:
    """A float32 product of some of the factors easily overflows where that of all does not."""
    return float64 if dtype.is_float else dtype.accumulator


def _accumulating(fold: Callable[..., Expr], dtype: DType, wide: DType) -> Callable[..., Expr]:
    return lambda extents, read: fold(extents, lambda *r: read(*r).cast(wide)).cast(dtype)


def _sum_reference(x: Array, *, axes: tuple[int, ...], keepdims: bool) -> Array:
    return numerics.total(x, axes, keepdims).astype(x.dtype) if axes else x


def _product_reference(x: Array, *, axes: tuple[int, ...], keepdims: bool) -> Array:
    wide = _for_products(dtype_of(x.dtype)).numpy
    return np.asarray(x.prod(axes, wide, keepdims=keepdims)).astype(x.dtype) if axes else x


def _unfolded(y: Node, x: Node, axes: Sequence[int]) -> Node:
    """Something of the result's shape, repeated to that of the operand."""
    folded = axes_of(axes, x.rank)
    kept = [1 if axis in folded else n for axis, n in enumerate(x.shape)]
    return broadcast_to(reshape(y, shape=kept), shape=x.shape)


def _product_gradient(g: Node, y: Node, x: Node, *, axes: tuple[int, ...], keepdims: bool) -> list[Node]:
    """The product of the other elements, an axis at a time. Dividing by this one would be wrong at a zero."""
    g = _unfolded(g, x, axes)
    for axis in axes:
        for reverse in (False, True):
            g = multiply(g, ops.cumulative_product(x, axis=axis, exclusive=True, reverse=reverse))
        x = reduce_product(x, axes=(axis,), keepdims=True)
    return [g]


def _extreme_gradient(g: Node, y: Node, x: Node, *, axes: tuple[int, ...], keepdims: bool) -> list[Node]:
    """Equal elements share it."""
    wins = equal(x, _unfolded(y, x, axes))
    winners = reduce_sum(as_dtype(wins, g.dtype), axes=axes, keepdims=keepdims)
    # An empty reduction has no winner, and dividing by none would put NaN in the second derivative.
    return [where(wins, _unfolded(divide(g, ops.maximum(winners, 1)), x, axes), 0)]


_SHAPES = [
    sample(f32[3, 37], axes=(-1,)),
    sample(f32[3, 19], axes=(0,), keepdims=True),
    sample(f32["n", 2, "m"], axes=(2, 0)),
    sample(f64[2, 3, 4], axes=(0, 1, 2)),
    sample(f32[2, 0], axes=(1,)),
    sample(f32[0, 3], axes=(1,), keepdims=True),
    sample(f32[()], axes=()),
    sample(bf16[2, 5], axes=(1,)),
    sample(np.stack(edge_pairs(float32), 1), axes=(1,)),
    sample(edges(float32), axes=(0,)),
    rejected(f32[2, 3], axes=(2,), match="no axis 2"),
    rejected(f32[2, 3], axes=(1, -1), match="twice"),
]
_SAMPLES = [
    *_SHAPES,
    sample(edges(int32), axes=(0,)),
    sample(u8[2, 19], axes=(1,)),
    sample(i64[0, 2], axes=(0,)),
]
_BOOLEANS = [sample(boolean[19, 2], axes=(1,)), sample(boolean[2, 0], axes=(1,))]
_LONG_HALVES = sample(np.ones(2100, np.float16), axes=(0,))


@op(
    fusion=Fusion.REDUCTION,
    reference=_sum_reference,
    gradient=lambda g, y, x, axes, keepdims: [_unfolded(g, x, axes)],
    samples=[*_SAMPLES, _LONG_HALVES, rejected(boolean[3], axes=(0,), match="not bool")],
)
def reduce_sum(x: Tensor, *, axes: tuple[int, ...], keepdims: bool = False) -> Tensor:
    """Return the sum over `axes`, which with `keepdims` remain with extent 1. Of no elements it is 0."""
    dtype = same_dtype(x, kinds=NUMBERS)
    return _fold_axes(x, axes, keepdims, _accumulating(sum_over, dtype, dtype.accumulator))


@op(
    fusion=Fusion.REDUCTION,
    accuracy=Accuracy.RELATIVE,
    reference=_product_reference,
    gradient=_product_gradient,
    samples=[*_SAMPLES, sample(np.array([1e3, 1e3, 1e-3], np.float16), axes=(0,))],
)
def reduce_product(x: Tensor, *, axes: tuple[int, ...], keepdims: bool = False) -> Tensor:
    """Return the product over `axes`, which with `keepdims` remain with extent 1. Of no elements it is 1."""
    dtype = same_dtype(x, kinds=NUMBERS)
    return _fold_axes(x, axes, keepdims, _accumulating(product_over, dtype, _for_products(dtype)))


@op(
    fusion=Fusion.REDUCTION,
    accuracy=Accuracy.EXACT,
    reference=lambda x, axes, keepdims: x.max(axes, keepdims=keepdims, initial=dtype_of(x.dtype).lowest),
    gradient=_extreme_gradient,
    samples=[*_SAMPLES, *_BOOLEANS],
)
def reduce_max(x: Tensor, *, axes: tuple[int, ...], keepdims: bool = False) -> Tensor:
    """Return the greatest over `axes`, or NaN if any is.

    Of no elements, the dtype's lowest; of booleans, "any".
    """
    return _fold_axes(x, axes, keepdims, max_over)


@op(
    fusion=Fusion.REDUCTION,
    accuracy=Accuracy.EXACT,
    reference=lambda x, axes, keepdims: x.min(axes, keepdims=keepdims, initial=dtype_of(x.dtype).highest),
    gradient=_extreme_gradient,
    samples=[*_SAMPLES, *_BOOLEANS],
)
def reduce_min(x: Tensor, *, axes: tuple[int, ...], keepdims: bool = False) -> Tensor:
    """Return the least over `axes`, or NaN if any is.

    Of no elements, the dtype's highest; of booleans, "all".
    """
    return _fold_axes(x, axes, keepdims, min_over)


def averaging_dtype(dtype: DType) -> DType:
    """The type to take a mean in. A narrow one could hold neither the total nor the count."""
    return dtype.accumulator if dtype.is_float else int64 if dtype.is_signed else uint64


def _mean_reference(x: Array, *, axes: tuple[int, ...], keepdims: bool) -> Array:
    wide = averaging_dtype(dtype_of(x.dtype)).numpy
    count = np.array(math.prod(x.shape[axis] for axis in axes), wide)
    return np.asarray(divide_reference(numerics.total(x.astype(wide), axes, keepdims), count)).astype(x.dtype)


@composite(
    reference=_mean_reference,
    samples=[
        *_SHAPES,
        sample(between(f16[300], 300, 400), axes=(0,)),  # The total is too large for float16.
        sample(between(u8[300], 100, 256), axes=(0,)),
        sample(i32[4, "n"], axes=(1,), keepdims=True),
        sample(i32[2, 0], axes=(1,)),
    ],
)
def reduce_mean(x: Node, *, axes: tuple[int, ...], keepdims: bool = False) -> Node:
    """Return the mean over `axes`. That of integers is summed in 64 bits and rounded towards zero."""
    wide = averaging_dtype(same_dtype(x, kinds=NUMBERS))
    total = reduce_sum(as_dtype(x, wide), axes=axes, keepdims=keepdims)
    count = scalar.volume(x.shape[axis] for axis in axes)
    return as_dtype(divide(total, extent_as_value(count, wide)), x.dtype)


@functools.cache
def _best_position(name: str, dtype: DType, last: bool) -> Reducer:
    """Keep the better of two (value, position) pairs. Their order is total, so any grouping agrees."""

    def combine(totals: Sequence[Expr], items: Sequence[Expr]) -> list[Expr]:
        (best, best_at), (value, at) = totals, items
        better, tied = value > best if name == "argmax" else value < best, value.eq(best)
        if dtype.is_float:
            better |= value.ne(value) & best.eq(best)
            tied |= value.ne(value) & best.ne(best)
        wins = better | (tied & (at > best_at if last else at < best_at))
        return [scalar.select(wins, value, best), scalar.select(wins, at, best_at)]

    worst = scalar.const(dtype.lowest if name == "argmax" else dtype.highest, dtype)
    return reducer(name, combine, [worst, scalar.const(int64.lowest if last else int64.highest, int64)])


def _find_best(name: str, x: Tensor, axis: int, keepdims: bool, last: bool) -> Tensor:
    require(x.shape[axis_of(axis, x.rank)] > 0, f"axis {axis} is empty, so there is no position to give")
    how = _best_position(name, x.dtype, last)
    return _fold_axes(
        x,
        [axis],
        keepdims,
        lambda extents, read: reduce_over(how, extents, lambda r: (read(r), r.cast(int64)))[1],
    )


def _position_reference(find: Callable[..., Array]) -> Callable[..., Array]:
    def reference(x: Array, *, axis: int, keepdims: bool, last: bool) -> Array:
        x = x.astype(dtype_of(x.dtype).accumulator.numpy, copy=False)
        found = find(np.flip(x, axis) if last else x, axis, keepdims=keepdims)
        return np.asarray(x.shape[axis] - 1 - found if last else found, np.int64)

    return reference


_POSITION_SAMPLES = [
    *(
        sample(x, axis=-1, last=last)
        for x in (
            np.stack(edge_pairs(float32), 1),
            np.tile(edges(float32)[::-1], 2),
            edges(int8),
            boolean[3, 4],
        )
        for last in (False, True)
    ),
    sample(f32[3, 37], axis=1, keepdims=True),
    sample(f16["n", "m"], axis=0),
    sample(np.stack(edge_pairs(uint8)), axis=0),
    sample(f64[0, 3], axis=1),
    rejected(f32[3, 0], axis=1, match="empty"),
    rejected(f32[()], axis=0, match="no axis 0"),
]


@op(fusion=Fusion.REDUCTION, reference=_position_reference(np.argmax), samples=_POSITION_SAMPLES)
def argmax(x: Tensor, *, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    """Return the int64 position of the first, or the `last`, greatest element on `axis`.

    NaN beats any number.
    """
    return _find_best("argmax", x, axis, keepdims, last)


@op(fusion=Fusion.REDUCTION, reference=_position_reference(np.argmin), samples=_POSITION_SAMPLES)
def argmin(x: Tensor, *, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    """Return the int64 position of the first, or the `last`, least element on `axis`.

    NaN beats any number.
    """
    return _find_best("argmin", x, axis, keepdims, last)
