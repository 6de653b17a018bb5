"""Relax's normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ops
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, dtype_of
from baton.frontends.relax.ops.vocabulary import call, operator
from baton.frontends.relay.ops.arguments import as_tuple
from baton.graph import Node, Tuple, between, constant, f16, f32, rejected, sample
from baton.ops.elementwise import FLOATS
from baton.ops.normalization import added_epsilon, norm_reference, standardized_reference
from baton.tensor import axes_of, axis_of, require, require_equal, require_shape, same_dtype


def _spread(parameter: Node, role: str, data: Node, axes: Any) -> Node:
    """Shape a parameter that has the extents of `axes`, so that it broadcasts against `data`."""
    own = axes_of(as_tuple(axes), data.rank)
    require_shape(parameter, [data.shape[axis] for axis in own], role)
    in_order = ops.transpose(parameter, axes=sorted(range(len(own)), key=own.__getitem__))
    return ops.unsqueeze(in_order, axes=[axis for axis in range(data.rank) if axis not in own])


def _affine(data: Node, gamma: Node, beta: Node, axes: Any, center: bool, scale: bool) -> tuple[Node, Node]:
    """Return the factor and the shift. One that is turned off changes nothing."""
    factor = _spread(gamma, "gamma", data, axes) if scale else constant(1, data.dtype)
    return factor, _spread(beta, "beta", data, axes) if center else constant(0, data.dtype)


def _affine_reference(
    x: Array, gamma: Any, beta: Any, axes: Sequence[int], center: bool, scale: bool
) -> Array:
    trailing = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, trailing)
    return np.moveaxis(np.asarray(moved * (gamma if scale else 1) + (beta if center else 0)), trailing, axes)


@norm_reference
def _layer_norm_reference(
    x: Array, gamma: Array, beta: Array, *, axes: Any, epsilon: float, **switches: bool
) -> Array:
    return _affine_reference(
        standardized_reference(x, as_tuple(axes), epsilon), gamma, beta, as_tuple(axes), **switches
    )


@operator(
    "nn.layer_norm",
    reference=_layer_norm_reference,
    samples=[
        sample(f32["n", 19], f32[19], f32[19], axes=-1),
        sample(f16[2, 3, 4], f16[2, 4], f16[2, 4], axes=(0, 2), epsilon=0.1),
        sample(f32[2, 3, 4], f32[4, 3], f32[4, 3], axes=(2, 1), center=False),
        sample(f32[2, 5], f32[5], f32[5], axes=1, scale=False),
        rejected(f32[2, 5], f32[1], f32[5], axes=1, match="gamma has shape"),
    ],
)
def layer_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    """Give `data` mean 0 and variance 1 over `axes`, then apply `gamma` and `beta`, which span those axes."""
    affine = _affine(data, gamma, beta, axes, center, scale)
    return ops.layer_norm(data, *affine, axes=as_tuple(axes), epsilon=epsilon)


@norm_reference
def _rms_norm_reference(x: Array, weight: Array, *, axes: Any, epsilon: float) -> Array:
    unit = x / np.sqrt(np.mean(x * x, as_tuple(axes), keepdims=True) + epsilon) if x.size else x
    return _affine_reference(unit, weight, None, as_tuple(axes), center=False, scale=True)


@operator(
    "nn.rms_norm",
    reference=_rms_norm_reference,
    samples=[
        sample(f32["n", 19], f32[19]),
        sample(f16[2, 3, 4], f16[3, 4], axes=(1, 2), epsilon=0.1),
        rejected(f32[2, 5], f32[2], match="weight has shape"),
    ],
)
def rms_norm(data: Node, weight: Node, axes: Any = -1, epsilon: float = 1e-5) -> Node:
    """Divide `data` by its root mean square over `axes`, then apply `weight`, which spans those axes."""
    return ops.rms_norm(data, _spread(weight, "weight", data, axes), axes=as_tuple(axes), epsilon=epsilon)


@norm_reference
def _group_norm_reference(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float,
    **switches: bool,
) -> Array:
    over = (channel_axis, *as_tuple(axes))
    groups = [standardized_reference(group, over, epsilon) for group in np.split(x, num_groups, channel_axis)]
    return _affine_reference(np.concatenate(groups, channel_axis), gamma, beta, [channel_axis], **switches)


_BY_CHANNEL = (f32[4], f32[4])


@operator(
    "nn.group_norm",
    reference=_group_norm_reference,
    samples=[
        sample(f32["n", 4, 2, 3], *_BY_CHANNEL, num_groups=2, channel_axis=1, axes=(2, 3)),
        sample(f16[2, 3, 4], f16[4], f16[4], num_groups=2, channel_axis=-1, axes=(1,), epsilon=0.1),
        sample(f32[2, 4, 2, 3], *_BY_CHANNEL, num_groups=1, channel_axis=1, axes=(3,)),
        sample(
            f32[2, 4, 3], *_BY_CHANNEL, num_groups=4, channel_axis=1, axes=(2,), center=False, scale=False
        ),
        rejected(f32[2, 4, 3], *_BY_CHANNEL, num_groups=3, channel_axis=1, axes=(2,), match="4 channels"),
        rejected(f32[2, 4, 3], *_BY_CHANNEL, num_groups=2, channel_axis=1, axes=(1, 2), match="twice"),
    ],
)
def group_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    """Give each group of channels mean 0 and variance 1 over `axes`, then apply each channel's parameters."""
    channel, *others = axes_of([channel_axis, *as_tuple(axes)], data.rank)
    count = data.shape[channel]
    require(num_groups > 0, f"num_groups must be positive, not {num_groups}")
    require_equal(count % num_groups, 0, f"{count} channels do not divide into {num_groups} groups")

    def in_groups(x: Node) -> Node:
        shape = (*x.shape[:channel], num_groups, count // num_groups, *x.shape[channel + 1 :])
        return ops.reshape(x, shape=shape) if x.rank else x

    operands = map(in_groups, (data, *_affine(data, gamma, beta, channel, center, scale)))
    within = sorted([channel + 1, *(axis + (axis > channel) for axis in others)])
    return ops.reshape(ops.layer_norm(*operands, axes=within, epsilon=epsilon), shape=data.shape)


def _batch_norm_reference(
    *operands: Array, axis: int, epsilon: float, momentum: float, training: bool, **switches: bool
) -> tuple[Array, ...]:
    dtype = dtype_of(operands[0].dtype)
    x, gamma, beta, *moving = (operand.astype(np.float64) for operand in operands)
    x = np.moveaxis(x, axis, -1)
    mean, variance = moving
    if training:
        others, count = tuple(range(x.ndim - 1)), np.prod(x.shape[:-1])
        mean = x.sum(others) / count
        variance = np.square(x - mean).sum(others) / count
        moving = [
            (1 - momentum) * old + momentum * new for old, new in zip(moving, (mean, variance), strict=True)
        ]
    standard = (x - mean) / np.sqrt(variance + added_epsilon(epsilon, dtype))
    y = np.moveaxis(_affine_reference(standard, gamma, beta, [-1], **switches), -1, axis)
    return tuple([result.astype(dtype.numpy) for result in (y, *moving)])


def decomposed_batch_norm(
    data: Node,
    *vectors: Node,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    momentum: float,
    training: bool,
) -> Node:
    """Write `nn.batch_norm` in Relax's arithmetic. This is its definition, and what decomposing leaves."""

    def relax(name: str, /, *operands: Node | float, **attrs: Any) -> Node:
        return call(f"relax.{name}", *operands, **attrs)

    def converted(x: Node, dtype: DType) -> Node:
        return x if x.dtype is dtype else relax("astype", x, dtype=dtype.name)

    others = [a for a in range(data.rank) if a != axis_of(axis, data.rank)]
    x, gamma, beta, *moving = (converted(operand, data.dtype.accumulator) for operand in (data, *vectors))
    mean, variance = moving
    if training:
        mean, variance = relax("mean", x, axis=others), relax("variance", x, axis=others)
        moving = [
            relax("add", relax("multiply", old, 1 - momentum), relax("multiply", new, momentum))
            for old, new in zip(moving, (mean, variance), strict=True)
        ]
    # One factor for each channel can be folded into the weights of a convolution before it.
    slope = relax("divide", gamma if scale else 1, relax("sqrt", relax("add", variance, epsilon)))
    mean, slope, beta = (relax("expand_dims", vector, axis=others) for vector in (mean, slope, beta))
    y = relax("multiply", relax("subtract", x, mean), slope)
    results = [relax("add", y, beta) if center else y, *moving]
    return Tuple(tuple([converted(result, data.dtype) for result in results]))


_STATISTICS = (f32[3], f32[3], f32[3], between(f32[3], 0.1, 2))


@operator(
    "nn.batch_norm",
    reference=_batch_norm_reference,
    accuracy=Accuracy.NORMWISE,
    samples=[
        sample(f32["n", 3, 2, 2], *_STATISTICS, axis=1),
        sample(f32["n", 3, 2], *_STATISTICS, axis=1, training=False),
        sample(f32[2, 4, 3], *_STATISTICS, axis=2, epsilon=0.1, scale=False, momentum=0.7),
        sample(between(f16[9, 2], 0, 600), *[between(f16[2], 1, 2)] * 4, axis=-1, center=False),
        sample(f32[2, 3], *_STATISTICS[:3], np.full(3, -1e-5, np.float32), axis=1, training=False),
        rejected(f32[3, 2], *_STATISTICS, axis=1, match="gamma has shape"),
    ],
)
def batch_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    moving_mean: Node,
    moving_var: Node,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> Node:
    """Normalise each channel along `axis`, and give the result with the moving mean and variance.

    In training it uses the batch's own statistics, and the moving ones go `momentum` of the way to them.
    Otherwise, as after `DecomposeOpsForInference`, it uses the moving ones and gives them back unchanged.
    """
    vectors = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    same_dtype(data, *vectors.values(), kinds=FLOATS)
    for role, vector in vectors.items():
        require_shape(vector, [data.shape[axis_of(axis, data.rank)]], role)
    options = {
        "epsilon": epsilon,
        "center": center,
        "scale": scale,
        "momentum": momentum,
        "training": training,
    }
    return decomposed_batch_norm(data, *vectors.values(), axis=axis, **options)  # type: ignore[arg-type]
