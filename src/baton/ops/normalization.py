"""Softmax and the normalisation layers. All are composites, and compute narrow floats in float32."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from baton import scalar
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, dtype_of, float32
from baton.graph import Node, between, bf16, f16, f32, f64, i32, rejected, sample
from baton.ops.activations import rsqrt
from baton.ops.binary import add, divide, equal, multiply, power, subtract
from baton.ops.core import composite
from baton.ops.edge_values import edge_pairs
from baton.ops.elementwise import as_dtype, in_float64, where, wide_floats
from baton.ops.pooling import sum_pool
from baton.ops.reduction import reduce_max, reduce_mean, reduce_sum
from baton.ops.shape import of_shape, require_broadcast, reshape
from baton.ops.unary import exp, log1p, sqrt
from baton.tensor import axis_of, dims, require, require_equal


def _log_softmax_reference(x: Array, *, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.logaddexp.reduce(shifted, axis, keepdims=True))


_SOFTMAX_SAMPLES = [
    sample(f32[2, 37], axis=-1),
    sample(f32[3, 19], axis=0),
    sample(f64["n", "m"], axis=1),
    sample(between(f32[2, 5], 1000, 1010), axis=1),
    sample(np.stack(edge_pairs(float32), 1), axis=1),
    sample(f16[2, 3, 2], axis=1),
    sample(bf16[5], axis=0),
    sample(f32[2, 0], axis=1),
    rejected(i32[3], axis=0, match="kind float"),
    rejected(f32[3], axis=1, match="no axis 1"),
]


def _below_greatest(x: Node, axis: int) -> Node:
    """`x` shifted so that `exp` cannot overflow."""
    (wide,) = wide_floats(x)
    return subtract(wide, reduce_max(wide, axes=(axis,), keepdims=True))


def _softmax_gradient(g: Node, y: Node, x: Node, *, axis: int) -> list[Node]:
    g, y = wide_floats(g, y)
    expected = reduce_sum(multiply(g, y), axes=(axis,), keepdims=True)
    return [as_dtype(multiply(y, subtract(g, expected)), x.dtype)]


@composite(
    reference=in_float64(lambda x, axis: np.exp(_log_softmax_reference(x, axis=axis))),
    gradient=_softmax_gradient,
    samples=_SOFTMAX_SAMPLES,
)
def softmax(x: Node, *, axis: int) -> Node:
    """`exp(x)` divided by its sum along `axis`."""
    weights = exp(_below_greatest(x, axis))
    return as_dtype(divide(weights, reduce_sum(weights, axes=(axis,), keepdims=True)), x.dtype)


def _log_softmax_gradient(g: Node, y: Node, x: Node, *, axis: int) -> list[Node]:
    g, y = wide_floats(g, y)
    return [as_dtype(subtract(g, multiply(exp(y), reduce_sum(g, axes=(axis,), keepdims=True))), x.dtype)]


@composite(
    reference=in_float64(_log_softmax_reference), gradient=_log_softmax_gradient, samples=_SOFTMAX_SAMPLES
)
def log_softmax(x: Node, *, axis: int) -> Node:
    """The logarithm of `softmax`, finite even where that rounds to zero."""
    shifted = _below_greatest(x, axis)
    # The sum leaves out the 1 of a greatest element, beside which a confident answer's loss would vanish.
    is_greatest = equal(shifted, 0)
    ones, others = (
        reduce_sum(terms, axes=(axis,), keepdims=True)
        for terms in (as_dtype(is_greatest, shifted.dtype), where(is_greatest, 0, exp(shifted)))
    )
    return as_dtype(subtract(shifted, log1p(add(others, subtract(ones, 1)))), x.dtype)


def _along(vector: Node, axis: int, rank: int) -> Node:
    """Shape a vector to broadcast along `axis`."""
    return reshape(vector, shape=vector.shape + (1,) * (rank - 1 - axis))


def norm_reference(formula: Callable[..., Array]) -> Callable[..., Array]:
    """For references: evaluate `formula` in float64, on the `epsilon` that compiled code adds."""

    def reference(x: Array, *rest: Array, epsilon: float, **attrs: object) -> Array:
        return in_float64(formula)(x, *rest, epsilon=added_epsilon(epsilon, dtype_of(x.dtype)), **attrs)

    return reference


def added_epsilon(epsilon: float, dtype: DType) -> float:
    """Round `epsilon` as it is when added to a variance. That decides whether the sum is exactly 0."""
    return float(np.array(epsilon, dtype.accumulator.numpy))


def _batch_norm_reference(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, *, epsilon: float, axis: int
) -> Array:
    standard = (np.moveaxis(x, axis, -1) - mean) / np.sqrt(variance + epsilon)
    return np.asarray(np.moveaxis(standard * scale + bias, -1, axis))


@composite(
    accuracy=Accuracy.NORMWISE,
    reference=norm_reference(_batch_norm_reference),
    samples=[
        sample(f32[2, 3, 2, 5], f32[3], f32[3], f32[3], between(f32[3], 0.1, 2), epsilon=1e-5),
        sample(f32["n", 19], f32[19], f32[19], f32[19], between(f32[19], 0, 2), epsilon=0.1, axis=-1),
        sample(f16[1, "c", 2], f16["c"], f16["c"], f16["c"], between(f16["c"], 0.1, 2), epsilon=1e-5),
        sample(f64[0, 2], f64[2], f64[2], f64[2], between(f64[2], 0.1, 2), epsilon=1e-5),
        sample(f32[4, 1], np.array([np.inf], "float32"), *[between(f32[1], 0.3, 0.5)] * 3, epsilon=0.1),
        # The variance and epsilon add up to exactly 0.
        sample(f32[4, 2], f32[2], f32[2], f32[2], np.full(2, -0.1, np.float32), epsilon=0.1),
        rejected(f32[2, 3], f32[3], f32[3], f32[1], f32[3], epsilon=1e-5, match="mean has shape"),
        rejected(f16[2, 3], f32[3], f32[3], f32[3], f32[3], epsilon=1e-5, match="one dtype"),
    ],
)
def batch_norm(
    x: Node, scale: Node, bias: Node, mean: Node, variance: Node, *, epsilon: float, axis: int = 1
) -> Node:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, where the four vectors run along `axis`."""
    rank = len(x.shape)
    axis = axis_of(axis, rank)
    roles = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    vectors = [of_shape(vector, [x.shape[axis]], role) for role, vector in roles.items()]
    wide, scale, bias, mean, variance = wide_floats(x, *vectors)
    # Constants here fold into a convolution's weights. Multiplied out, an infinite slope would give NaN.
    slope = divide(scale, sqrt(add(variance, epsilon)))
    mean, scale, bias = (_along(vector, axis, rank) for vector in (mean, slope, bias))
    return as_dtype(add(multiply(subtract(wide, mean), scale), bias), x.dtype)


def _with_unit_rms(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    return multiply(x, rsqrt(add(reduce_mean(multiply(x, x), axes=axes, keepdims=True), epsilon)))


def _standardized(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    # Two passes: mean(x²) - mean(x)² cancels when the mean is large.
    return _with_unit_rms(subtract(x, reduce_mean(x, axes=axes, keepdims=True)), axes, epsilon)


def standardized_reference(x: Array, axes: int | tuple[int, ...], epsilon: float) -> Array:
    """For references: `x` with mean 0 and variance 1 over `axes`."""
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) if x.size else x


@composite(
    reference=norm_reference(
        lambda x, scale, bias, **attrs: standardized_reference(x, **attrs) * scale + bias
    ),
    samples=[
        sample(f32[2, 37], f32[37], f32[37], axes=(-1,), epsilon=1e-5),
        sample(f32["n", 2, "m"], f32[2, "m"], f32[()], axes=(1, 2), epsilon=1e-5),
        sample(f64[3, 4], f64[3, 1], f64[3, 1], axes=(0,), epsilon=0.1),
        sample(np.arange(4096, 4104, dtype=np.float32), f32[8], f32[8], axes=(0,), epsilon=1e-5),
        sample(between(f16[2, 5], -1000, 1000), f16[5], f16[5], axes=(1,), epsilon=1e-5),
        sample(f32[2, 0], f32[0], f32[0], axes=(1,), epsilon=1e-5),
        rejected(f32[3], f32[2, 3], f32[3], axes=(0,), epsilon=1e-5, match="does not broadcast"),
    ],
)
def layer_norm(x: Node, scale: Node, bias: Node, *, axes: tuple[int, ...], epsilon: float) -> Node:
    """Give `x` mean 0 and variance 1 over `axes`, then apply `scale` and `bias`, which broadcast to it."""
    require_broadcast(scale.shape, x.shape)
    require_broadcast(bias.shape, x.shape)
    wide, scale, bias = wide_floats(x, scale, bias)
    return as_dtype(add(multiply(_standardized(wide, axes, epsilon), scale), bias), x.dtype)


def _rms_norm_reference(x: Array, scale: Array, *, axes: tuple[int, ...], epsilon: float) -> Array:
    return x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon) * scale if x.size else x


@composite(
    reference=norm_reference(_rms_norm_reference),
    samples=[
        sample(f32[2, 37], f32[37], axes=(-1,), epsilon=1e-6),
        sample(f64["n", 2, "m"], f64["m"], axes=(1, 2), epsilon=0.1),
        sample(between(f16[2, 5], -1000, 1000), f16[5], axes=(1,), epsilon=1e-6),
        sample(bf16[0, 3], bf16[3], axes=(1,), epsilon=1e-6),
        rejected(f32[2, 3], f32[2], axes=(1,), epsilon=1e-6, match="does not broadcast"),
    ],
)
def rms_norm(x: Node, scale: Node, *, axes: tuple[int, ...], epsilon: float) -> Node:
    """Divide `x` by its root mean square over `axes`, then apply `scale`, which broadcasts to it."""
    require_broadcast(scale.shape, x.shape)
    wide, scale = wide_floats(x, scale)
    return as_dtype(multiply(_with_unit_rms(wide, axes, epsilon), scale), x.dtype)


def _group_norm_reference(x: Array, scale: Array, bias: Array, *, groups: int, epsilon: float) -> Array:
    rows = x.reshape(len(x) * groups, math.prod(x.shape[1:]) // groups)
    channels_last = np.moveaxis(standardized_reference(rows, (1,), epsilon).reshape(x.shape), 1, -1)
    return np.asarray(np.moveaxis(channels_last * scale + bias, -1, 1))


@composite(
    reference=norm_reference(_group_norm_reference),
    samples=[
        sample(f32[1, 4, 19], f32[4], f32[4], groups=2, epsilon=1e-5),
        sample(f32["n", 2, 2, "w"], f32[2], f32[2], groups=2, epsilon=1e-5),
        sample(f16[2, 6], f16[6], f16[6], groups=1, epsilon=0.1),
        sample(f64[0, 2, 3], f64[2], f64[2], groups=2, epsilon=1e-5),
        rejected(f32[1, 4, 3], f32[4], f32[4], groups=3, epsilon=1e-5, match="4 channels"),
        rejected(f32[1, 4, 3], f32[2], f32[4], groups=2, epsilon=1e-5, match="scale has shape"),
    ],
)
def group_norm(x: Node, scale: Node, bias: Node, *, groups: int, epsilon: float) -> Node:
    """Give each group of channels of `x` [n, c, ...] mean 0 and variance 1; `scale` and `bias` are [c]."""
    (batch, channels, *image), rank = dims(x, min_rank=2), len(x.shape)
    require(groups > 0, f"groups must be positive, not {groups}")
    require_equal(channels % groups, 0, f"{channels} channels do not divide into {groups} groups")
    scale, bias = of_shape(scale, [channels], "scale"), of_shape(bias, [channels], "bias")
    wide, scale, bias = wide_floats(x, scale, bias)
    grouped = reshape(wide, shape=(batch, groups, scalar.volume([channels // groups, *image])))
    standard = reshape(_standardized(grouped, (2,), epsilon), shape=x.shape)
    return as_dtype(add(multiply(standard, _along(scale, 1, rank)), _along(bias, 1, rank)), x.dtype)


def _local_response_reference(
    x: Array, *, size: int, alpha: float, beta: float, bias: float, axis: int
) -> Array:
    squares = np.moveaxis(np.square(x), axis, 0)
    sums = np.empty_like(squares)
    for c in range(len(squares)):
        sums[c] = squares[max(0, c - (size - 1) // 2) : c + size // 2 + 1].sum(0)
    return np.asarray(x / (bias + alpha / size * np.moveaxis(sums, 0, axis)) ** beta)


@composite(
    reference=in_float64(_local_response_reference),
    samples=[
        sample(f32[1, 6, 2, 3], size=5, alpha=0.5, beta=0.75, bias=1.0),
        sample(f32["n", 19], size=4, alpha=2.0, beta=0.5, bias=2.0, axis=-1),
        sample(f16[2, "c", 2], size=3, alpha=1.0, beta=1.0, bias=1.0),
        sample(f64[0, 2], size=3, alpha=1.0, beta=1.0, bias=1.0),
        rejected(f32[1, 3], size=0, alpha=1.0, beta=1.0, bias=1.0, match="size must be positive"),
    ],
)
def local_response_norm(x: Node, *, size: int, alpha: float, beta: float, bias: float, axis: int = 1) -> Node:
    """`x / (bias + alpha / size * s) ** beta`, where s sums the squares of `size` neighbours on `axis`."""
    axis = axis_of(axis, len(x.shape))
    (wide,) = wide_floats(x)
    # Pooling slides along axis 2.
    squares = reshape(multiply(wide, wide), shape=(scalar.volume(x.shape[:axis]), 1, *x.shape[axis:]))
    sums = reshape(sum_pool(squares, size=(size,), padding=(((size - 1) // 2, size // 2),)), shape=x.shape)
    return as_dtype(divide(wide, power(add(multiply(sums, alpha / size), bias), beta)), x.dtype)
