"""Relay's operators that fold axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.dtype import Array, dtype_of, float32, int32
from baton.frontends.relay.ops.arguments import as_tuple, fields_of
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, between, boolean, f16, f32, i32, rejected, sample, tensor_type
from baton.graph.attrs import NO_ATTRS
from baton.graph.reference import apply_operator
from baton.graph.samples import Sample
from baton.ops.contraction import einsum_reference
from baton.ops.creation import extent_as_value
from baton.ops.edge_values import edge_pairs
from baton.ops.elementwise import ANYTHING, NUMBERS, as_dtype, in_float64, wide_floats
from baton.ops.gradients import sum_to
from baton.ops.shape import require_broadcast
from baton.scalar import Extent
from baton.tensor import axes_of, same_dtype

Axis = int | tuple[int, ...] | None


def reduced_axes(rank: int, axis: Axis, exclude: bool = False) -> tuple[int, ...]:
    """None is every axis, even with `exclude`."""
    named = axes_of(as_tuple(axis), rank)
    return tuple([a for a in range(rank) if axis is None or (a in named) != bool(exclude)])


def _over_axes(fold: Callable[..., Any]) -> Callable[..., Any]:
    """For references: a NumPy reduction, taking Relay's attributes."""

    def reference(data: Array, *, axis: Axis, keepdims: bool, exclude: bool = False, **attrs: Any) -> Any:
        return fold(data, reduced_axes(data.ndim, axis, exclude), keepdims=bool(keepdims), **attrs)

    return reference


def _samples(dtype: str = "float32") -> list[Sample]:
    x = tensor_type([2, "n", 3], dtype)
    return [
        sample(x),
        sample(x, axis=-1, keepdims=1),
        sample(x, axis=(2, 0)),
        sample(x, axis=(0,), exclude=True, keepdims=True),
        sample(x, exclude=True),
        sample(x, axis=()),
        rejected(x, axis=3, match="no axis 3"),
    ]


def _reduction(
    name: str, core: Operator, fold: Callable[..., Any], doc: str, kinds: str = NUMBERS
) -> Operator:
    def definition(data: Node, *, axis: Axis = None, keepdims: bool = False, exclude: bool = False) -> Node:
        same_dtype(data, kinds=kinds)
        return core(data, axes=reduced_axes(data.rank, axis, exclude), keepdims=bool(keepdims))

    definition.__doc__ = f"{doc} over `axis`, or with `exclude` over the other axes."
    samples = (
        [*_samples("bool"), rejected(f32[2], match="kind bool")]
        if kinds == "bool"
        else [*_samples(), sample(i32[4, 3], axis=1), sample(f32[2, 0], axis=1)]
    )
    return composite(name=name, reference=_over_axes(fold), samples=samples)(definition)


def _like(core: Operator) -> Callable[..., Any]:
    """The core's reference settles what NumPy does differently: narrow floats, integers and empty axes."""
    reference = core.reference
    assert reference is not None
    return lambda x, axes, keepdims: reference(x, axes=axes, keepdims=keepdims)


_reduction("sum", ops.reduce_sum, _like(ops.reduce_sum), "The sum")
_reduction("prod", ops.reduce_product, _like(ops.reduce_product), "The product")
_reduction("max", ops.reduce_max, _like(ops.reduce_max), "The greatest", ANYTHING)
_reduction("min", ops.reduce_min, _like(ops.reduce_min), "The least", ANYTHING)
_reduction("all", ops.reduce_min, np.all, "Whether all hold", "bool")
_reduction("any", ops.reduce_max, np.any, "Whether any holds", "bool")
mean = _reduction("mean", ops.reduce_mean, _like(ops.reduce_mean), "The mean")


def _folded_shape(shape: tuple[Extent, ...], axes: tuple[int, ...], keepdims: bool) -> list[Extent]:
    return [1 if a in axes else n for a, n in enumerate(shape) if keepdims or a not in axes]


def _position(core: Operator, find: Callable[..., Array], best: str) -> None:
    def reference(x: Array, axes: tuple[int, ...], *, keepdims: bool, select_last_index: bool) -> Array:
        count = math.prod(x.shape[a] for a in axes)
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, count)
        found = count - 1 - find(rows[:, ::-1], 1) if select_last_index else find(rows, 1)
        found = found.astype(np.int32).reshape(np.delete(x.shape, axes).astype(int))
        return np.expand_dims(found, axes if keepdims else ())

    def definition(
        data: Node,
        *,
        axis: Axis = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Node:
        axes, shape = reduced_axes(data.rank, axis, exclude), data.shape
        if len(axes) == 1:
            found = core(data, axis=axes[0], keepdims=bool(keepdims), last=bool(select_last_index))
            return as_dtype(found, int32)
        moved = ops.transpose(data, axes=sorted(range(data.rank), key=axes.__contains__))
        count = scalar.volume(shape[a] for a in axes)
        rows = ops.reshape(moved, shape=[*_folded_shape(shape, axes, keepdims=False), count])
        found = core(rows, axis=-1, last=bool(select_last_index))
        return ops.reshape(as_dtype(found, int32), shape=_folded_shape(shape, axes, keepdims))

    definition.__doc__ = (
        f"The int32 position of the {best} element, in row-major order over the reduced axes."
    )
    samples = [*_samples(), *(sample(boolean[3, 4], axis=a, select_last_index=True) for a in (None, 0))]
    composite(name=core.short_name, reference=_over_axes(reference), samples=samples)(definition)


_position(ops.argmax, np.argmax, "greatest")
_position(ops.argmin, np.argmin, "least")


def _variance_reference(data: Array, mean: Array, *, unbiased: bool, **attrs: Any) -> Array:
    def fold(squares: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
        total = numerics.total(squares, axes, keepdims)
        count = np.asarray(max(math.prod(data.shape[a] for a in axes) - unbiased, 0)).astype(total.dtype)
        return apply_operator(ops.divide, [np.asarray(total), count], NO_ATTRS)

    # Integers wrap, so only floats are widened.
    wide = np.float64 if dtype_of(data.dtype).is_float else data.dtype
    distance = np.asarray(data.astype(wide) - mean.astype(wide))
    return np.asarray(_over_axes(fold)(np.asarray(distance * distance), **attrs)).astype(data.dtype)


@composite(
    reference=_variance_reference,
    samples=[
        sample(f32[2, "n"], f32[2, 1], axis=1),
        sample(f16[2, 3, 4], f16[1, 3, 1], axis=(1,), exclude=True, keepdims=True, unbiased=True),
        sample(i32[5], i32[1]),
        sample(np.array([1 << 30, -77777], "int32"), i32[1]),
        rejected(f32[3], f32[2, 3], match="does not broadcast"),
    ],
)
def variance(
    data: Node,
    mean: Node,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Node:
    """The mean square distance from `mean`, which keeps the reduced axes. `unbiased` divides by n - 1."""
    wide, axes = same_dtype(data, mean, kinds=NUMBERS).accumulator, reduced_axes(data.rank, axis, exclude)
    require_broadcast(mean.shape, data.shape)
    centre = ops.broadcast_to(as_dtype(mean, wide), shape=data.shape)
    distance = ops.subtract(as_dtype(data, wide), centre)
    total = ops.reduce_sum(ops.multiply(distance, distance), axes=axes, keepdims=bool(keepdims))
    count = scalar.maximum(scalar.volume(data.shape[a] for a in axes) - int(unbiased), 0)
    return as_dtype(ops.divide(total, extent_as_value(count, wide)), data.dtype)


def _moments(name: str, doc: str, *, root: bool, with_mean: bool) -> None:
    def reference(x: Array, axes: tuple[int, ...], *, keepdims: bool, unbiased: bool) -> Any:
        if not dtype_of(x.dtype).is_float:
            middle = _like(ops.reduce_mean)(x, axes, True)
            squares = _variance_reference(x, middle, axis=axes, keepdims=keepdims, unbiased=unbiased)
            return middle.reshape(squares.shape), squares
        centre = np.mean(x.astype(np.float64), axes, keepdims=keepdims)
        spread = (np.std if root else np.var)(x.astype(np.float64), axes, ddof=unbiased, keepdims=keepdims)
        return (centre.astype(x.dtype), spread.astype(x.dtype)) if with_mean else spread.astype(x.dtype)

    def definition(
        data: Node,
        *,
        axis: Axis = None,
        keepdims: bool = False,
        exclude: bool = False,
        unbiased: bool = False,
    ) -> Node | tuple[Node, Node]:
        wide = as_dtype(data, data.dtype.accumulator)
        centre = mean(wide, axis=axis, keepdims=True, exclude=exclude)
        spread: Node = variance(
            wide, centre, axis=axis, keepdims=keepdims, exclude=exclude, unbiased=unbiased
        )
        spread = as_dtype(ops.sqrt(spread) if root else spread, data.dtype)
        return (
            (as_dtype(ops.reshape(centre, shape=spread.shape), data.dtype), spread) if with_mean else spread
        )

    definition.__doc__ = doc
    samples = [*_samples(), sample(f32[3, 4], axis=0, unbiased=True)]
    # In float16, the first row's variance is beyond the range, and the second row's mean is far from exact.
    samples += [sample(np.array([[0, 600], [2048, 2050]], np.float16), axis=1)]
    samples += [] if root else [sample(between(tensor_type([3, 4], "uint8"), 0, 256), axis=0)]
    composite(name=name, reference=_over_axes(reference), samples=samples)(definition)


_moments("std", "The standard deviation.", root=True, with_mean=False)
_moments("mean_std", "The mean and the standard deviation.", root=True, with_mean=True)
_moments("mean_variance", "The mean and the variance.", root=False, with_mean=True)


@composite(
    reference=in_float64(_over_axes(np.logaddexp.reduce)),
    samples=[
        sample(between(f32[2, "n"], 1000, 1010)),
        sample(f16[2, 3, 4], axis=(0, 2), keepdims=True),
        sample(np.stack(edge_pairs(float32)), axis=0),
    ],
)
def logsumexp(data: Node, *, axis: Axis = None, keepdims: bool = False) -> Node:
    """`log(sum(exp(data)))`, without overflow."""
    (x,), axes = wide_floats(data), reduced_axes(data.rank, axis)
    greatest = ops.reduce_max(x, axes=axes, keepdims=True)
    shift = ops.where(ops.isinf(greatest), 0, greatest)  # An infinity less itself would be NaN.
    total = ops.reduce_sum(ops.exp(ops.subtract(x, shift)), axes=axes, keepdims=True)
    result = as_dtype(ops.add(ops.log(total), shift), data.dtype)
    return result if keepdims else ops.squeeze(result, axes=axes)


def _collapse_reference(data: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (data.ndim - len(shape)) + shape
    axes = tuple([axis for axis, n in enumerate(padded) if n == 1])
    return numerics.total(data, axes).astype(data.dtype).reshape(shape)


def _collapse(data: Node, shape: tuple[Extent, ...]) -> Node:
    require_broadcast(shape, data.shape)
    return sum_to(data, shape)


@composite(
    reference=lambda data, *_, shape, dtype: _collapse_reference(data, as_tuple(shape)),
    samples=[
        sample(f32["n", 3, 4], shape=(3, 1)),
        sample(i32[2, 3], np.array([1, 3], np.int32), shape=(1, 3)),
        sample(f32[2, 3], shape=()),
        rejected(f32[2, 3], shape=(2,), match="does not broadcast"),
    ],
)
def collapse_sum_to(
    data: Node, repeated_shape: Node | None = None, *, shape: tuple[Extent, ...], dtype: str | None = ""
) -> Node:
    """Undo a broadcast from `shape` by summing. Text may repeat `shape` as an operand, and add a `dtype`."""
    return _collapse(data, as_tuple(shape))


@composite(
    reference=lambda data, collapse_type: _collapse_reference(data, collapse_type.shape),
    samples=[sample(f32[2, "n", 4], f32["n", 1]), sample(f16[3, 4], f16[1, 4])],
)
def collapse_sum_like(data: Node, collapse_type: Node) -> Node:
    """Undo a broadcast from the shape of `collapse_type` by summing."""
    return _collapse(data, collapse_type.shape)


@composite(
    reference=lambda data, equation: einsum_reference(*data, equation=equation),
    samples=[
        sample((f32[2, "n", 3], f32[3, 4]), equation="...j,jk"),
        sample((i32[3, 3],), equation="ii->i"),
        rejected(f32[3], equation="i", match="must be a tuple"),
    ],
)
def einsum(data: Node, *, equation: str) -> Node:
    """Einstein summation over a tuple of tensors."""
    return ops.einsum(*fields_of(data), equation=equation)
