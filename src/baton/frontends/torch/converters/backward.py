"""The derivatives of convolutions, pools and embeddings, which PyTorch leaves whole or breaks up slowly."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from baton import ops, scalar
from baton.base.dtype import int64
from baton.frontends.builders import reshape, zeros
from baton.frontends.torch.converters.windows import (
    average_pool,
    axis_count,
    batched,
    pixel_numbers,
    window_of,
)
from baton.frontends.torch.operation import Operation, converts, filled, tensor
from baton.frontends.windows import rounding_up, taps_of
from baton.graph import Node
from baton.ops.convolution import filter_gradient
from baton.ops.elementwise import wide_floats
from baton.ops.masks import positions
from baton.ops.transposed_convolution import gains_by_finite_weights, overlap_add
from baton.ops.windows import Window
from baton.scalar import Extent

_MOST_GATHERED_TAPS = 9
"""To gather, each pixel looks at every tap, so for a larger window a scatter is less work."""


@converts("convolution_backward")
def convolution_backward(
    call: Operation,
    gradient: Node,
    x: Node,
    w: Node,
    _bias_shape: Any,
    strides: Sequence[int],
    padding: Sequence[Extent],
    dilation: Sequence[int],
    is_transposed: bool,
    _output_padding: Any,
    groups: int,
    _wanted: Any,
) -> list[Node]:
    """Return the gradients of the input, the weights and the bias. One that nothing reads is dead code."""
    window = window_of(w.rank - 2, w.shape[2:], strides, padding, dilation)
    gradient, x, w = wide_floats(gradient, x, w)
    of_bias = ops.reduce_sum(gradient, axes=(0, *range(2, x.rank)))
    if not is_transposed:
        is_finite = gains_by_finite_weights(window) and call.assumes_finite(w)
        of_x = _spread(gradient, w, x, window, groups, is_finite)
        return [of_x, _of_filters(gradient, x, w, window, groups), of_bias]
    whole = ops.conv(
        gradient, w, strides=window.strides, padding=window.padding, dilation=window.dilation, groups=groups
    )
    return [_corner(whole, x.shape), _of_filters(x, gradient, w, window, groups), of_bias]


def _corner(x: Node, sizes: Sequence[Extent]) -> Node:
    return ops.slice_(x, starts=[0] * x.rank, sizes=sizes, steps=[1] * x.rank)


def _spread(
    gradient: Node, w: Node, image: Node, window: Window, groups: int, is_finite: bool = False
) -> Node:
    """Give each output's gradient back to the pixels of `image` under its window."""
    axes = zip(
        window.padded_shape(image.shape[2:]), gradient.shape[2:], window.strides, window.reach, strict=True
    )
    unread = [padded - (outputs - 1) * stride - reach for padded, outputs, stride, reach in axes]
    geometry = {"strides": window.strides, "padding": window.padding, "dilation": window.dilation}
    return ops.conv_transpose(
        gradient, w, **geometry, groups=groups, output_padding=unread, is_finite=is_finite
    )


def _of_filters(gradient: Node, image: Node, w: Node, window: Window, groups: int) -> Node:
    """Correlate each filter's gradients with what its taps read, over the batch and the pixels."""
    if groups == 1:
        return filter_gradient(gradient, image, window, groups)
    (batch, filters, *outputs), rank, taps = gradient.shape, gradient.rank, scalar.volume(window.size)
    windows = _corner(taps_of(image, window, 0), [batch, image.shape[1], *outputs, *window.size])
    if filters == groups and w.shape[1] == 1:
        products = ops.multiply(windows, ops.unsqueeze(gradient, axes=range(rank, windows.rank)))
        return ops.reduce_sum(products, axes=(0, *range(2, rank)))
    length = scalar.volume([batch, *outputs])
    rows = reshape(ops.transpose(gradient, axes=(1, 0, *range(2, rank))), (groups, filters // groups, length))
    by_tap = ops.transpose(windows, axes=(1, *range(rank, windows.rank), 0, *range(2, rank)))
    columns = reshape(by_tap, (groups, w.shape[1] * taps, length))
    return ops.matmul(rows, ops.transpose(columns, axes=(0, 2, 1)))


@converts("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward")
def scatter_to_maxima(call: Operation, gradient: Node, x: Node, indices: Node) -> Node:
    count = axis_count(call)
    planes, pixels = scalar.volume(x.shape[:-count]), scalar.volume(x.shape[-count:])
    places, amounts = (reshape(y, (planes, scalar.volume(y.shape[-count:]))) for y in (indices, gradient))
    return ops.scatter_elements(zeros((planes, pixels), x.dtype), places, amounts, axis=1, reduction="add")


@converts("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def max_pool_backward(call: Operation, gradient: Node, x: Node, *rest: Any) -> Node:
    """Each pixel gathers from the windows that chose it, which unlike a scatter uses vectors and threads."""
    count, (*geometry, rounds_up, indices) = axis_count(call), rest
    window = window_of(count, *geometry)
    if not isinstance(taps := scalar.volume(window.size), int) or taps > _MOST_GATHERED_TAPS:
        return scatter_to_maxima(call, gradient, x, indices)  # type: ignore[no-any-return]
    gradient, x, indices = (batched(y, count) for y in (gradient, x, indices))
    window, ones = rounding_up(window) if rounds_up else window, [1] * count
    numbers = taps_of(pixel_numbers(x), window, -1)
    numbers = ops.transpose(numbers, axes=(0, 1, *range(x.rank, numbers.rank), *range(2, x.rank)))
    amounts, chosen = (
        filled(reshape(y, (*y.shape[:2], *ones, *y.shape[2:])), (*y.shape[:2], *numbers.shape[2:]), y.dtype)
        for y in (gradient, indices)
    )
    terms = ops.where(ops.equal(chosen, numbers), amounts, 0)
    total = overlap_add(terms, strides=window.strides, dilation=window.dilation)
    axes = zip(x.shape[2:], total.shape[2:], window.padding, strict=True)
    return ops.pad(
        total, 0, padding=[(0, 0), (0, 0), *((-before, n + before - m) for n, m, (before, _) in axes)]
    )


@converts("avg_pool2d_backward", "avg_pool3d_backward")
def average_pool_backward(call: Operation, gradient: Node, x: Node, *geometry: Any) -> Node:
    count = axis_count(call)
    gradient, x = wide_floats(batched(gradient, count), batched(x, count))
    window = window_of(count, *geometry[:3])
    window = rounding_up(window) if geometry[3] else window
    # Pooling ones tells what each window was divided by.
    ones = filled(1, (1, 1, *x.shape[2:]), x.dtype)
    shares = ops.divide(average_pool(call, ones, *geometry), ops.sum_pool(ones, **vars(window)))
    shared = ops.multiply(gradient, shares)
    if scalar.Facts().prove(scalar.all_of(map(operator.le, window.size, window.strides))):
        return _from_own_windows(shared, x, window)
    planes = reshape(shared, (x.shape[0] * x.shape[1], 1, *gradient.shape[2:]))
    return _spread(planes, filled(1, (1, 1, *window.size), x.dtype), x, window, 1)


def _from_own_windows(values: Node, image: Node, window: Window) -> Node:
    """Give each pixel the value of the one window that holds it, or 0. A window may dwarf the image."""
    for axis, size, stride, (before, _) in zip(
        itertools.count(2), window.size, window.strides, window.padding
    ):
        count, step = tensor(values.shape[axis], int64), tensor(stride, int64)
        padded = ops.add(positions(image.shape[axis]), tensor(before, int64))
        which = ops.floor_divide(padded, step)
        is_held = ops.bitwise_and(
            ops.less(ops.floor_mod(padded, step), tensor(size, int64)), ops.less(which, count)
        )
        taken = ops.take(values, ops.where(is_held, which, 0), axis=axis)
        values = ops.where(reshape(is_held, (image.shape[axis], *[1] * (image.rank - axis - 1))), taken, 0)
    return values


@converts("embedding_dense_backward")
def embedding_backward(
    call: Operation, gradient: Node, indices: Node, rows: Extent, padding: Extent, by_frequency: bool
) -> Node:
    """Add up each token's gradients at its first use, so that the whole table is written only once."""
    count, width = scalar.volume(indices.shape), gradient.shape[-1]
    tokens = reshape(call.in_bounds(indices, rows, "an embedding's index"), (count,))
    first_uses = ops.scatter_elements(
        filled(count, [rows], int64), tokens, positions(count), axis=0, reduction="min"
    )
    places = reshape(ops.take(first_uses, tokens, axis=0), (count, 1))

    def summed(values: Node) -> Node:
        return ops.scatter_nd(
            zeros((count + 1, values.shape[1]), values.dtype), places, values, reduction="add"
        )

    sums = summed(*wide_floats(reshape(gradient, (count, width))))
    if by_frequency:
        sums = ops.divide(sums, ops.maximum(summed(filled(1, (count, 1), sums.dtype)), 1))
    is_padding = ops.equal(positions(rows), tensor(padding, int64))
    return ops.take(sums, ops.where(is_padding, tensor(count, int64), first_uses), axis=0)
