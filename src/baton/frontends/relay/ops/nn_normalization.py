"""The normalisations of `relay.nn`."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array
from baton.frontends.relay.ops.nn_layers import along, along_reference, filled
from baton.frontends.relay.ops.nn_operands import vectors_along_axis
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, between, f16, f32, f64, rejected, sample
from baton.ops.elementwise import as_dtype, in_float64, wide_floats
from baton.ops.normalization import norm_reference, standardized_reference
from baton.tensor import axis_of, require, require_shape


def _affine(x: Node, axis: int, gamma: Node, beta: Node, center: bool, scale: bool) -> tuple[Node, Node]:
    """`gamma` and `beta`, or in place of one that is turned off a vector that changes nothing."""
    for role, vector in (("gamma", gamma), ("beta", beta)):
        require_shape(vector, [x.shape[axis_of(axis, x.rank)]], role)
    return gamma if scale else filled(gamma, 1), beta if center else filled(beta, 0)


def _affine_reference(x: Array, gamma: Array, beta: Array, *, axis: int, center: bool, scale: bool) -> Array:
    x = x * along_reference(x, axis, gamma) if scale else x
    return x + along_reference(x, axis, beta) if center else x


@norm_reference
def _batch_norm_reference(
    x: Array, gamma: Array, beta: Array, *moments: Array, epsilon: float, **attrs: Any
) -> Array:
    mean, variance = (along_reference(x, attrs["axis"], moment) for moment in moments)
    return _affine_reference((x - mean) / np.sqrt(variance + epsilon), gamma, beta, **attrs)


_STATISTICS = (f32[3], f32[3], f32[3], between(f32[3], 0.1, 2))


@composite(
    name="nn.batch_norm",
    reference=lambda *operands, **attrs: (_batch_norm_reference(*operands, **attrs), *operands[3:]),
    infer=vectors_along_axis,
    samples=[
        sample(f32["n", 3, 2, 2], *_STATISTICS),
        sample(f32[2, 2, 3], *_STATISTICS, axis=-1, epsilon=0.1, scale=False),
        sample(f32[2, 3], *_STATISTICS, center=0),
        sample(f32[2, 3], *_STATISTICS[:3], np.full(3, -1e-5, np.float32)),  # With epsilon it is exactly 0.
        rejected(f32[3, 2], *_STATISTICS, match="gamma has shape"),
    ],
)
def batch_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    moving_mean: Node,
    moving_var: Node,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[Node, Node, Node]:
    """`data` normalised by the moving mean and variance, and then those two unchanged."""
    affine = _affine(data, axis, gamma, beta, center, scale)
    result = ops.batch_norm(data, *affine, moving_mean, moving_var, epsilon=epsilon, axis=axis)
    return result, moving_mean, moving_var


@norm_reference
def _layer_norm_reference(x: Array, *affine: Array, epsilon: float, **attrs: Any) -> Array:
    return _affine_reference(standardized_reference(x, attrs["axis"], epsilon), *affine, **attrs)


@composite(
    name="nn.layer_norm",
    reference=_layer_norm_reference,
    infer=vectors_along_axis,
    samples=[
        sample(f32["n", 2, 5], f32[5], f32[5]),
        sample(f16[2, 5, 3], f16[5], f16[5], axis=1, center=False),
        rejected(f32[2, 5], f32[5], f32[1], match="beta has shape"),
    ],
)
def layer_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    """Give `data` mean 0 and variance 1 over the one `axis`, then apply `gamma` and `beta` along it."""
    affine = [along(data, axis, v, "a vector") for v in _affine(data, axis, gamma, beta, center, scale)]
    return ops.layer_norm(data, *affine, axes=(axis,), epsilon=epsilon)


@norm_reference
def _group_norm_reference(
    x: Array, *affine: Array, epsilon: float, num_groups: int = 0, **attrs: Any
) -> Array:
    moved = np.moveaxis(x, attrs["axis"], 1)
    groups = np.stack(np.split(moved, num_groups, 1), 1) if num_groups else moved
    standard = standardized_reference(groups, tuple(range(2, groups.ndim)), epsilon).reshape(moved.shape)
    return _affine_reference(np.moveaxis(standard, 1, attrs["axis"]), *affine, **attrs)


def _channel_axis(data: Node, axis: int) -> int:
    axis = axis_of(axis, data.rank)
    require(axis > 0, "axis 0 is the batch, so it cannot be that of the channels")
    return axis


@composite(
    name="nn.instance_norm",
    reference=_group_norm_reference,
    infer=vectors_along_axis,
    samples=[
        sample(f32["n", 3, 2, 4], f32[3], f32[3]),
        sample(f64[2, 5, 3], f64[3], f64[3], axis=-1, scale=False),
        rejected(f32[2, 3, 4], f32[2], f32[2], axis=0, match="batch"),
    ],
)
def instance_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    """Give each channel of each item mean 0 and variance 1, then apply `gamma` and `beta` along `axis`."""
    axis = _channel_axis(data, axis)
    affine = [along(data, axis, v, "a vector") for v in _affine(data, axis, gamma, beta, center, scale)]
    return ops.layer_norm(data, *affine, axes=[a for a in range(1, data.rank) if a != axis], epsilon=epsilon)


@composite(
    name="nn.group_norm",
    reference=_group_norm_reference,
    infer=vectors_along_axis,
    samples=[
        sample(f32["n", 4, 3], f32[4], f32[4], num_groups=2),
        sample(f32[2, 2, 3, 6], f32[6], f32[6], num_groups=3, axis=-1, center=False),
        rejected(f32[1, 4, 3], f32[4], f32[4], num_groups=3, match="4 channels"),
    ],
)
def group_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    *,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    """`nn.instance_norm` over each of `num_groups` groups of channels."""
    axis = _channel_axis(data, axis)
    order = list(range(data.rank))
    order[1], order[axis] = axis, 1

    def swapped(x: Node) -> Node:
        return x if axis == 1 else ops.transpose(x, axes=order)

    affine = _affine(data, axis, gamma, beta, center, scale)
    return swapped(ops.group_norm(swapped(data), *affine, groups=num_groups, epsilon=epsilon))


@in_float64
def _lrn_reference(x: Array, *, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    squares = np.pad(np.moveaxis(x * x, axis, 0), [(size // 2, size // 2)] + [(0, 0)] * (x.ndim - 1))
    sums = np.sum([squares[first : first + x.shape[axis]] for first in range(size)], 0)
    return np.asarray(x / (bias + alpha / size * np.moveaxis(sums, 0, axis)) ** beta)


@composite(
    defaults_in_text={"alpha": 1e-4},
    name="nn.lrn",
    reference=_lrn_reference,
    samples=[sample(f32[1, 6, 2, 2], alpha=0.5), sample(f32["n", 2, 6], size=4, axis=-1, alpha=2, bias=1)],
)
def lrn(
    data: Node, *, size: int = 5, axis: int = 1, bias: float = 2, alpha: float = 1e-5, beta: float = 0.75
) -> Node:
    """`data / (bias + alpha / size * s) ** beta`, where s sums the squares of `size` neighbours on `axis`."""

    def mirrored(x: Node) -> Node:
        """A window of even size reaches further back here, and further forward in the core."""
        return x if size % 2 else ops.flip(x, axes=(axis,))

    return mirrored(
        ops.local_response_norm(mirrored(data), size=size, alpha=alpha, beta=beta, bias=bias, axis=axis)
    )


@composite(
    name="nn.l2_normalize",
    reference=in_float64(lambda x, eps, axis: x / np.sqrt(np.maximum((x * x).sum(axis, keepdims=True), eps))),
    samples=[
        sample(f32["n", 3], eps=1e-3),
        sample(f16[2, 3, 4], eps=3, axis=(1,)),
        sample(f32[2, 3], eps=0.1, axis=0),
    ],
)
def l2_normalize(data: Node, *, eps: float, axis: int | tuple[int, ...] | None = None) -> Node:
    """`data / sqrt(max(s, eps))`, where s sums the squares over `axis`, or over all axes."""
    (x,) = wide_floats(data)
    axes = range(x.rank) if axis is None else (axis,) if isinstance(axis, int) else axis
    squares = ops.reduce_sum(ops.multiply(x, x), axes=axes, keepdims=True)
    return as_dtype(ops.divide(x, ops.sqrt(ops.maximum(squares, eps))), data.dtype)
