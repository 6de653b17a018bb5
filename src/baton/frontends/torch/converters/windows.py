"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import ops, scalar
from baton.base.errors import UnsupportedError
from baton.frontends.builders import (
    per_channel,
    reshape,
)
from baton.frontends.torch.operation import (
    Operation,
    converts,
)
from baton.frontends.windows import first_greatest, folded, rounding_up
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.ops.transposed_convolution import gains_by_finite_weights
from baton.ops.windows import Window
from baton.scalar import Extent


def _each(values: Sequence[Any], count: int) -> list[Any]:
    """One entry stands for every axis."""
    return list(values) * (count if len(values) == 1 else 1)


def window_of(count: int, size: Any, strides: Any, padding: Any, dilation: Any = (1,)) -> Window:
    pairs = tuple([(n, n) for n in _each(padding, count)])
    return Window.of(_each(size, count), _each(strides or size, count), pairs, _each(dilation, count))


def batched(x: Node, count: int) -> Node:
    """An image of `count` axes may come without the axis of its batch."""
    return reshape(x, (1, *x.shape)) if x.rank == count + 1 else x


def axis_count(call: Operation) -> int:
    return next(n for n in (1, 2, 3) if f"{n}d" in call.name)


@converts("convolution", "_convolution")
def convolution(
    call: Operation,
    x: Node,
    w: Node,
    bias: Node | None,
    strides: Sequence[int],
    padding: Sequence[Extent],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *_: bool,
) -> Node:
    if not all(isinstance(n, int) for n in (*strides, *dilation, groups)):
        raise UnsupportedError("a convolution's strides, dilations and groups must be known while compiling")
    window = window_of(w.rank - 2, w.shape[2:], strides, padding, dilation)
    attrs = {
        "strides": window.strides,
        "padding": window.padding,
        "dilation": window.dilation,
        "groups": groups,
    }
    x, w = call.wide(x, w) if bias else (x, w)  # The bias is added before the sums are rounded.
    if is_transposed:
        is_finite, extra = (
            gains_by_finite_weights(window) and call.assumes_finite(w),
            _each(output_padding, w.rank - 2),
        )
        y = ops.conv_transpose(x, w, **attrs, output_padding=extra, is_finite=is_finite)
    else:
        y = ops.conv(x, w, **attrs)
    return y if bias is None else ops.add(y, per_channel(as_dtype(bias, y.dtype), y.rank))


@converts("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(call: Operation, x: Node, *geometry: Any) -> list[Node]:
    count = axis_count(call)
    x, window = batched(x, count), window_of(count, *geometry[:-1])
    window = rounding_up(window) if geometry[-1] else window
    greatest = ops.max_pool(x, **vars(window))
    if all(user.args[1] == 0 for user in call.node.users):
        return [greatest]
    return [greatest, first_greatest(x, greatest, pixel_numbers(x), window)]


def pixel_numbers(x: Node) -> Node:
    """Return each pixel's position in its plane, as one image of one channel."""
    return reshape(positions(scalar.volume(x.shape[2:])), (1, 1, *x.shape[2:]))


@converts("avg_pool2d", "avg_pool3d")
def average_pool(
    call: Operation,
    x: Node,
    size: Any,
    strides: Any,
    padding: Any,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Node:
    count = axis_count(call)
    x, given = batched(x, count), window_of(count, size, strides, padding)
    window = rounding_up(given) if ceil else given
    if divisor:
        return ops.divide(ops.sum_pool(*call.wide(x), **vars(window)), divisor)
    return ops.average_pool(x, **vars(window), counted_padding=given.padding if counts_padding else None)


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(call: Operation, x: Node, sizes: Sequence[Extent]) -> Node:
    return ops.adaptive_average_pool(batched(x, len(sizes)), sizes=sizes)


@converts("col2im")
def col2im(
    call: Operation, x: Node, image: Sequence[Extent], size: Any, dilation: Any, padding: Any, strides: Any
) -> Node:
    return folded(batched(x, 1), image, window_of(2, size, strides, padding, dilation))
