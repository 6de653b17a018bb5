"""Normalisations, softmax among them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ops
from baton.frontends.builders import (
    reshape,
    zeros,
)
from baton.frontends.torch.converters.reductions import moments
from baton.frontends.torch.operation import (
    Operation,
    converts,
    filled,
    with_an_axis,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent


@converts("_softmax", "_log_softmax")
def softmax(call: Operation, x: Node, axis: int, _: bool) -> Node:
    normalize = ops.softmax if call.name == "_softmax" else ops.log_softmax
    return normalize(with_an_axis(as_dtype(x, call.dtype)), axis=axis)


def _affine(x: Node, scale: Node | None, bias: Node | None, shape: Sequence[Extent]) -> list[Node]:
    """`x`, the scale and the bias in one dtype. Adding -0.0 changes nothing, not even the sign of a zero."""
    dtype = max((y.dtype for y in (x, scale, bias) if y), key=lambda dtype: dtype.bits)
    return [as_dtype(x, dtype), filled(scale or 1, shape, dtype), filled(bias or -0.0, shape, dtype)]


def _statistics(x: Node, axes: Sequence[int], epsilon: float) -> list[Node]:
    mean, variance = moments(x, axes)
    return [mean, ops.rsqrt(ops.add(variance, epsilon))]


@converts("native_layer_norm")
def layer_norm(
    call: Operation, x: Node, shape: Sequence[Extent], scale: Node | None, bias: Node | None, epsilon: float
) -> list[Node]:
    axes = range(x.rank - len(shape), x.rank)
    y = ops.layer_norm(*_affine(x, scale, bias, shape), axes=axes, epsilon=epsilon)
    return [y, *_statistics(x, axes, epsilon)]


@converts("rms_norm")
def rms_norm(
    call: Operation, x: Node, shape: Sequence[Extent], scale: Node | None, epsilon: float | None
) -> Node:
    epsilon = float(np.finfo(x.dtype.accumulator.numpy).eps) if epsilon is None else epsilon
    return ops.rms_norm(
        *_affine(x, scale, None, shape)[:2], axes=range(x.rank - len(shape), x.rank), epsilon=epsilon
    )


@converts("native_group_norm")
def group_norm(call: Operation, x: Node, scale: Node | None, bias: Node | None, *rest: Any) -> list[Node]:
    batch, channels, pixels, groups, epsilon = rest
    y = ops.group_norm(*_affine(x, scale, bias, [channels]), groups=groups, epsilon=epsilon)
    return [y, *_statistics(reshape(x, (batch, groups, channels // groups * pixels)), [2], epsilon)]


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Operation, x: Node, scale: Node | None, bias: Node | None, mean: Node, variance: Node, *rest: float
) -> list[Node]:
    operands = [*_affine(as_dtype(x, mean.dtype), scale, bias, mean.shape), mean, variance]
    return [ops.batch_norm(*operands, epsilon=rest[-1]), *[zeros((0,), x.dtype)] * 2]
