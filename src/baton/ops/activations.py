"""Activation functions, and other short elementwise formulas. All are composites."""

from __future__ import annotations

import math

import numpy as np

from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, float16, float32, float64, int32
from baton.graph import Node, bf16, f16, f32, i32, rejected, sample, u8
from baton.graph.samples import Sample
from baton.ops.binary import add, divide, less, maximum, minimum, multiply, subtract
from baton.ops.core import composite
from baton.ops.edge_values import edges
from baton.ops.elementwise import NUMBERS, as_dtype, in_float64, where, wide_floats
from baton.ops.unary import abs_, erf, exp, expm1, log1p, negative, sqrt, tanh
from baton.tensor import same_dtype


def _float_samples(**attrs: object) -> list[Sample]:
    operands = [edges(float32), edges(float64), edges(float16), bf16[3], f32[2, "n"]]
    return [*(sample(x, **attrs) for x in operands), rejected(i32[3], match="kind float", **attrs)]  # type: ignore[arg-type]


@composite(
    reference=lambda x: numerics.maximum(x, np.zeros((), x.dtype)),
    gradient=lambda g, y, x: [where(less(0, y), g, 0)],
    samples=[sample(edges(float32)), sample(edges(int32)), sample(f16[2, "n"]), sample(f32[()])],
)
def relu(x: Node) -> Node:
    """`maximum(x, 0)`."""
    same_dtype(x, kinds=NUMBERS)
    return maximum(x, 0)


@composite(
    reference=lambda x, low, high: numerics.minimum(numerics.maximum(x, low), high),
    samples=[
        sample(edges(float32), np.array(0, np.float32), np.array(6, np.float32)),
        sample(f32[3], np.array(np.nan, np.float32), f32[()]),
        sample(i32["n", 3], i32[3], i32[()]),
        sample(u8[19], u8[()], u8[19]),
        rejected(f32[3], i32[()], i32[()], match="one dtype"),
    ],
)
def clip(x: Node, low: Node, high: Node) -> Node:
    """Keep `x` between two bounds, which are broadcast. Where they cross, the result is `high`."""
    return minimum(maximum(x, low), high)


@composite(reference=in_float64(np.reciprocal), samples=_float_samples())
def reciprocal(x: Node) -> Node:
    """`1 / x`."""
    same_dtype(x, kinds="float")
    return divide(1, x)


@composite(reference=in_float64(lambda x: 1 / np.sqrt(x)), samples=_float_samples())
def rsqrt(x: Node) -> Node:
    """`1 / sqrt(x)`."""
    (wide,) = wide_floats(x)
    return as_dtype(divide(1, sqrt(wide)), x.dtype)


@composite(
    reference=in_float64(lambda x: np.exp(-np.logaddexp(0, -x))),
    gradient=lambda g, y, x: [multiply(g, multiply(y, subtract(1, y)))],
    samples=_float_samples(),
)
def sigmoid(x: Node) -> Node:
    """`1 / (1 + exp(-x))`."""
    (wide,) = wide_floats(x)
    return as_dtype(divide(1, add(exp(negative(wide)), 1)), x.dtype)


@composite(
    reference=lambda x, slope: np.where(x < 0, x * slope, x),
    samples=[
        sample(edges(float32), f32[()]),
        sample(f32["n", 3, 4], f32[3, 1]),
        sample(f16[2, 3], f16[3]),
        sample(i32[19], i32[19]),
        rejected(f32[2, 3], f32[2], match="do not broadcast"),
    ],
)
def prelu(x: Node, slope: Node) -> Node:
    """`x * slope` where `x` is negative, and `x` elsewhere. The two are broadcast."""
    return where(less(x, 0), multiply(x, slope), x)


@composite(
    reference=in_float64(lambda x, alpha: np.where(x < 0, alpha * x, x)), samples=_float_samples(alpha=0.1)
)
def leaky_relu(x: Node, *, alpha: float) -> Node:
    """`alpha * x` where `x` is negative, and `x` elsewhere."""
    (wide,) = wide_floats(x)
    return as_dtype(prelu(wide, alpha), x.dtype)


@composite(
    reference=in_float64(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x)),
    samples=_float_samples(alpha=1.5),
)
def elu(x: Node, *, alpha: float) -> Node:
    """`alpha * (exp(x) - 1)` where `x` is negative, and `x` elsewhere."""
    (wide,) = wide_floats(x)
    return as_dtype(where(less(wide, 0), multiply(expm1(wide), alpha), wide), x.dtype)


@composite(
    accuracy=Accuracy.MIXED,
    reference=in_float64(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1)),
    samples=_float_samples(alpha=0.2, beta=0.5),
)
def hard_sigmoid(x: Node, *, alpha: float, beta: float) -> Node:
    """`alpha * x + beta`, kept between 0 and 1."""
    (wide,) = wide_floats(x)
    return as_dtype(clip(add(multiply(wide, alpha), beta), 0, 1), x.dtype)


@composite(reference=in_float64(lambda x: x * np.clip(x + 3, 0, 6) / 6), samples=_float_samples())
def hard_swish(x: Node) -> Node:
    """`x * clip(x / 6 + 1 / 2, 0, 1)`."""
    (wide,) = wide_floats(x)
    return as_dtype(multiply(wide, hard_sigmoid(wide, alpha=1 / 6, beta=0.5)), x.dtype)


@composite(
    reference=in_float64(lambda x: np.logaddexp(0, x)),
    gradient=lambda g, y, x: [multiply(g, sigmoid(x))],
    samples=_float_samples(),
)
def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`, without overflow."""
    (wide,) = wide_floats(x)
    return as_dtype(add(relu(wide), log1p(exp(negative(abs_(wide))))), x.dtype)


_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_reference(x: Array, *, approximate: bool) -> Array:
    step = np.tanh(_TANH_SCALE * (x + _TANH_CUBIC * x**3)) if approximate else numerics.erf(x / math.sqrt(2))
    return np.asarray(x * (1 + step) / 2)


@composite(
    accuracy=Accuracy.MIXED,
    reference=in_float64(_gelu_reference),
    samples=_float_samples() + _float_samples(approximate=True),
)
def gelu(x: Node, *, approximate: bool = False) -> Node:
    """`x` times the normal distribution function of `x`, or with `approximate` its estimate by `tanh`."""
    (wide,) = wide_floats(x)
    if approximate:
        slope = add(multiply(multiply(wide, wide), _TANH_SCALE * _TANH_CUBIC), _TANH_SCALE)
        step = tanh(multiply(wide, slope))
    else:
        step = erf(multiply(wide, math.sqrt(0.5)))
    return as_dtype(multiply(multiply(wide, 0.5), add(step, 1)), x.dtype)
