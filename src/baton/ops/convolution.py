"""Convolution over any number of spatial axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array
from baton.graph import Fusion, Node, f16, f32, f64, i32, rejected, sample
from baton.ops.core import op
from baton.ops.gradients import shaped_like
from baton.ops.linear import product_type
from baton.ops.windows import Padding, Window
from baton.scalar import Expr
from baton.tensor import Tensor, compute, dims, require, require_equal, same_dtype, sum_over

SAME = ((1, 1), (1, 1))


def conv_reference(x: Array, w: Array, *, groups: int = 1, **geometry: object) -> Array:
    window = Window.of(w.shape[2:], **geometry)  # type: ignore[arg-type]
    (batch, _, *image), (filters, depth) = x.shape, w.shape[:2]
    output: tuple[int, ...] = window.output_shape(image)  # type: ignore[assignment]
    wide = product_type(x.dtype, math.prod(w.shape[1:]))
    total = np.zeros((batch, groups, filters // groups, math.prod(output)), wide)
    for tap, under in window.taps(x.astype(wide, copy=False), 0):
        weights = np.moveaxis(w, (0, 1), (-2, -1))[tap].astype(wide).reshape(groups, filters // groups, depth)
        total += weights @ under.reshape(batch, groups, depth, math.prod(output))
    return total.reshape(batch, filters, *output).astype(x.dtype, copy=False)


def filter_gradient(g: Node, x: Node, window: Window, groups: int) -> Node:
    """Return the gradient of the filters that gave a result whose gradient is `g`.

    It is a convolution in which `g` is the window, and the batch and a group's channels change places.
    """
    (batch, channels, *image), pixels = x.shape, range(2, x.rank)
    # What no window reached is cut off, since it would give taps that the filters do not have.
    axes = zip(image, g.shape[2:], window.strides, window.reach, window.padding, strict=True)
    padding = [(before, (m - 1) * stride + reach - before - n) for n, m, stride, reach, (before, _) in axes]
    x = ops.pad(x, 0, padding=[(0, 0), (0, 0), *padding])
    if groups > 1:
        grouped = ops.reshape(x, shape=(batch, groups, channels // groups, *x.shape[2:]))
        by_channel = ops.transpose(grouped, axes=(2, 1, 0, *range(3, grouped.rank)))
        x = ops.reshape(by_channel, shape=(channels // groups, groups * batch, *x.shape[2:]))
    else:
        x = ops.transpose(x, axes=(1, 0, *pixels))
    g = ops.transpose(g, axes=(1, 0, *pixels))
    sums = conv(x, g, strides=window.dilation, dilation=window.strides, groups=groups)
    return ops.transpose(sums, axes=(1, 0, *pixels))


def _conv_gradient(g: Node, y: Node, x: Node, w: Node, *, groups: int, **geometry: Any) -> list[Node]:
    window = Window.of(w.shape[2:], **geometry)
    of_x = ops.conv_transpose(g, w, groups=groups, output_padding=window.unreached(x.shape[2:]), **geometry)
    return [shaped_like(of_x, x), shaped_like(filter_gradient(g, x, window, groups), w)]


@op(
    fusion=Fusion.CONTRACTION,
    reference=conv_reference,
    gradient=_conv_gradient,
    samples=[
        sample(f32[1, 3, 6, 5], f32[4, 3, 3, 3], padding=SAME),
        sample(f32["n", 2, "h", "w"], f32[3, 2, 2, 3], strides=(2, 1), padding=((0, 1), (2, 1))),
        sample(f32[1, 16, 3, 3], f32[32, 16, 1, 1], strides=(2, 2)),
        sample(f32[2, 4, 7], f32[6, 2, 3], groups=2, dilation=(2,)),
        sample(f32[1, 16, 4, 9], f32[16, 1, 3, 3], groups=16, padding=SAME),
        sample(f32["n", 5, "h", "w"], f32[5, 1, 3, 3], groups=5, strides=(2, 2), padding=SAME),
        sample(f32[1, 3, 4, 4], f32[6, 1, 2, 2], groups=3),
        sample(f64[1, 2, 3, 3, 4], f64[2, 2, 2, 1, 3]),
        sample(f16[1, 2, 4, 4], f16[2, 2, 3, 3]),
        sample(i32[1, 2, 4, 4], i32[3, 2, 3, 3], padding=SAME),
        sample(f32[0, 2, 4, 4], f32[3, 2, 3, 3]),
        rejected(f32[1, 3, 8, 8], f32[4, 2, 3, 3], match="3 channels"),
        rejected(f32[1, 4, 8, 8], f32[3, 2, 3, 3], groups=2, match="3 filters"),
        rejected(f32[1, 3, 2, 2], f32[4, 3, 3, 3], match="window spans"),
    ],
)
def conv(
    x: Tensor,
    w: Tensor,
    *,
    strides: tuple[int, ...] | None = None,
    padding: Padding | None = None,
    dilation: tuple[int, ...] | None = None,
    groups: int = 1,
) -> Tensor:
    """Correlate `x` [n, c, *image] with the filters `w` [f, c / groups, *window], padding with zeros."""
    (batch, channels, *image), (filters, depth, *size) = dims(x, min_rank=3), dims(w, rank=x.rank)
    dtype = same_dtype(x, w, kinds="int uint float")
    require(groups > 0, f"groups must be positive, not {groups}")
    require_equal(channels, depth * groups, f"x has {channels} channels but w expects {depth * groups}")
    require_equal(filters % groups, 0, f"{filters} filters do not divide into {groups} groups")
    window, wide = Window.of(size, strides, padding, dilation), dtype.accumulator

    def element(n: Expr, f: Expr, *output: Expr) -> Expr:
        first = f // (filters // groups) * depth if groups > 1 else 0

        def product(c: Expr, *tap: Expr) -> Expr:
            source = window.source(output, tap)
            value = scalar.select(scalar.in_range(source, image), x[n, first + c, *source], 0)
            return value.cast(wide) * w[f, c, *tap].cast(wide)

        return sum_over((depth, *size), product).cast(dtype)

    return compute((batch, filters, *window.output_shape(image)), element)
