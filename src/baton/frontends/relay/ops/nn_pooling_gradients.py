"""The gradients of the pools of `relay.nn`."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array
from baton.frontends.relay.ops.geometry import Ints, placement, relayout, under_windows
from baton.frontends.relay.ops.nn_pooling import Pool, in_plain_layout
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, f32, rejected, sample
from baton.ops.elementwise import as_dtype, wide_floats
from baton.ops.pooling import tap_counts
from baton.ops.shape import of_shape
from baton.ops.windows import Window
from baton.tensor import same_dtype


def _checked_gradient(pool: Pool, out_grad: Node, data: Node) -> Node:
    same_dtype(out_grad, data, kinds="float")
    return of_shape(out_grad, (*data.shape[:2], *pool.window.output_shape(pool.image)), "out_grad")


def _returned(pooling: Operator, window: Window, grad: Node, x: Node) -> Node:
    """The gradient of `x` in a core pooling."""
    y = pooling(x, size=window.size, **placement(window))
    assert pooling.gradient is not None
    (returned,) = pooling.gradient(grad, y, x, **y.attrs)
    assert returned is not None
    return returned


def _returned_reference(x: Array, window: Window, shares: Array) -> Array:
    """`shares` is [n, c, *places, *size]. Those of the padding go to a spare element."""
    targets = under_windows(np.arange(x.size).reshape(x.shape), window, x.size)
    totals = np.bincount(targets.ravel(), np.broadcast_to(shares, targets.shape).ravel(), x.size + 1)
    return totals[:-1].reshape(x.shape).astype(x.dtype)


def _max_grad_reference(grad: Array, x: Array, **attrs: Any) -> Array:
    window = Pool.of(x.shape, **attrs).window
    under = under_windows(x.astype(np.float64), window, -np.inf)
    taps = np.arange(under.shape[4] * under.shape[5])
    is_best = under.reshape(*grad.shape, len(taps)).argmax(-1, keepdims=True) == taps
    return _returned_reference(x, window, np.where(is_best, grad[..., None], 0).reshape(under.shape))


def _average_grad_reference(grad: Array, x: Array, **attrs: Any) -> Array:
    pool = Pool.of(x.shape, **attrs)
    return _returned_reference(x, pool.window, (grad / pool.counts_reference(np.float64))[..., None, None])


_GRAD_SAMPLES = [
    sample(f32[1, 2, 3, 3], f32[1, 2, 5, 6], pool_size=(3, 3), strides=2, padding=1),
    sample(f32["n", 2, 3, 2], f32["n", 4, 5, 2], pool_size=(3, 2), strides=2, ceil_mode=True, layout="NHWC"),
    sample(f32[1, 1, 2, 2], np.ones((1, 1, 3, 3), np.float32), pool_size=2),
    rejected(f32[1, 1, 3, 3], f32[1, 1, 3, 3], pool_size=2, match="out_grad has shape"),
]


@composite(name="nn.max_pool2d_grad", reference=in_plain_layout(_max_grad_reference), samples=_GRAD_SAMPLES)
def max_pool2d_grad(
    out_grad: Node,
    data: Node,
    *,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Node:
    """The gradient of the input of `nn.max_pool2d`. Each window's goes to its first greatest element."""
    grad, x = relayout(out_grad, layout, "NCHW"), relayout(data, layout, "NCHW")
    pool = Pool.of(x.shape, pool_size, strides, padding, 1, ceil_mode)
    grad = _checked_gradient(pool, grad, x)
    return relayout(_returned(ops.max_pool, pool.window, grad, x), "NCHW", out_layout or layout)


@composite(
    name="nn.avg_pool2d_grad",
    reference=in_plain_layout(_average_grad_reference),
    samples=[
        *_GRAD_SAMPLES,
        sample(
            f32[1, 1, 3, 3],
            f32[1, 1, 4, 4],
            pool_size=3,
            strides=2,
            padding=1,
            ceil_mode=1,
            count_include_pad=1,
        ),
    ],
)
def avg_pool2d_grad(
    out_grad: Node,
    data: Node,
    *,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Node:
    """The gradient of the input of `nn.avg_pool2d`."""
    grad, x = relayout(out_grad, layout, "NCHW"), relayout(data, layout, "NCHW")
    pool = Pool.of(x.shape, pool_size, strides, padding, 1, ceil_mode, count_include_pad)
    grad = _checked_gradient(pool, grad, x)
    grad, x = wide_floats(grad, x)
    counts = tap_counts(x.shape, pool.window, pool.counted or ((0, 0), (0, 0)), grad.dtype)
    returned = _returned(ops.sum_pool, pool.window, ops.divide(grad, counts), x)
    return relayout(as_dtype(returned, data.dtype), "NCHW", out_layout or layout)
