"""The loss functions of `relay.nn`."""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.base.dtype import Array, int64
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, between, f16, f32, i32, i64, rejected, sample
from baton.graph.reference import check_indices
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import INTEGERS, as_dtype, in_float64, wide_floats
from baton.tensor import dims, require_one_of, require_shape, same_dtype

_SAMPLES = [
    sample(between(f32["n", 4], 0.1, 1), f32["n", 4]),
    sample(between(f16[2, 3], 0.1, 1), f16[2, 3]),
    rejected(f32[2, 3], f32[2, 1], match="targets has shape"),
]


def _cross_entropy(logarithms: Node, targets: Node) -> Node:
    require_shape(targets, dims(logarithms, rank=2), "targets")
    total = ops.reduce_sum(ops.multiply(logarithms, targets), axes=(0, 1))
    return ops.divide(ops.negative(total), extent_as_value(targets.shape[0], total.dtype))


@composite(
    name="nn.cross_entropy",
    reference=in_float64(lambda p, t: -(t * np.log(p)).sum() / len(p)),
    samples=_SAMPLES,
)
def cross_entropy(predictions: Node, targets: Node) -> Node:
    """The sum of `-targets * log(predictions)`, divided by the size of the batch."""
    p, t = wide_floats(predictions, targets)
    return as_dtype(_cross_entropy(ops.log(p), t), predictions.dtype)


@composite(
    name="nn.cross_entropy_with_logits",
    reference=in_float64(lambda p, t: -(t * p).sum() / len(p)),
    samples=_SAMPLES,
)
def cross_entropy_with_logits(predictions: Node, targets: Node) -> Node:
    """The sum of `-targets * predictions`, divided by the size of the batch. It applies no softmax."""
    return as_dtype(_cross_entropy(*wide_floats(predictions, targets)), predictions.dtype)


def _nll_reference(p: Array, targets: Array, weights: Array, *, reduction: str, ignore_index: int) -> Array:
    counted = targets != ignore_index
    classes = targets[counted]
    check_indices(classes, len(weights), "the target")
    rows, used = np.moveaxis(p, min(1, p.ndim - 1), -1)[counted], weights[classes].astype(np.float64)
    losses = np.zeros(targets.shape)
    losses[counted] = -rows[np.arange(len(classes)), classes] * used
    total = losses.sum()
    return np.asarray({"none": losses, "sum": total, "mean": total / used.sum()}[reduction]).astype(p.dtype)


@composite(
    name="nn.nll_loss",
    reference=_nll_reference,
    samples=[
        sample(f32[4, 3], np.array([2, -100, 0, 1]), between(f32[3], 0.5, 2)),
        sample(f32["n", 3, 2], between(i32["n", 2], 0, 3), f32[3], reduction="none", ignore_index=1),
        sample(f16[3], np.array(2), f16[3], reduction="sum"),
        rejected(f32[4, 3], i64[3], f32[3], match="targets has shape"),
        rejected(f32[4, 3], i64[4], f32[3], reduction="max", match="reduction must be one of"),
    ],
)
def nll_loss(
    predictions: Node, targets: Node, weights: Node, *, reduction: str = "mean", ignore_index: int = -100
) -> Node:
    """Minus the weighted prediction [n, classes, ...] of each target class. The mean is over the weights."""
    require_one_of("reduction", reduction, ("none", "sum", "mean"))
    same_dtype(targets, kinds=INTEGERS)
    shape = list(dims(predictions, min_rank=1))
    axis = min(1, len(shape) - 1)
    count = shape.pop(axis)
    require_shape(weights, [count], "weights")
    require_shape(targets, shape, "targets")
    (p, weights), targets = wide_floats(predictions, weights), as_dtype(targets, int64)
    counted = ops.not_equal(targets, ignore_index)
    # A negative class must fail the check of its index, not count from the end.
    invalid = ops.subtract(targets, extent_as_value(count, int64))
    classes = ops.where(counted, ops.where(ops.less(targets, 0), invalid, targets), 0)
    picked = ops.squeeze(ops.take_along(p, ops.unsqueeze(classes, axes=(axis,)), axis=axis), axes=(axis,))
    used = ops.where(counted, ops.take(weights, classes, axis=0), 0)
    loss = ops.where(counted, ops.negative(ops.multiply(picked, used)), 0)
    if reduction != "none":
        loss = ops.reduce_sum(loss, axes=range(len(shape)))
    if reduction == "mean":
        loss = ops.divide(loss, ops.reduce_sum(used, axes=range(len(shape))))
    return as_dtype(loss, predictions.dtype)
