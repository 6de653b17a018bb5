"""Reductions, scans and sorts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from baton import graph, ops, scalar
from baton.base.dtype import bool_, int64
from baton.frontends.builders import (
    as_float,
    flattened,
    zeros,
)
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    tensor,
    with_an_axis,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor import axes_of

Axes = Sequence[int] | int | None

_REDUCTIONS = {
    "sum": ops.reduce_sum,
    "prod": ops.reduce_product,
    "mean": ops.reduce_mean,
    "amax": ops.reduce_max,
    "amin": ops.reduce_min,
}
_ON_BOOLEANS = {"sum": ops.reduce_max, "prod": ops.reduce_min}


def _axes(x: Node, axes: Axes) -> tuple[int, ...]:
    """An empty list means all."""
    listed = [axes] if isinstance(axes, int) else axes
    return axes_of(listed, x.rank) if listed and x.rank else tuple(range(x.rank))


@converts(*_REDUCTIONS, "prims::sum", "prims::prod")
def reduce(call: Operation, x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    table = {**_REDUCTIONS, **_ON_BOOLEANS} if call.dtype is bool_ else _REDUCTIONS
    return table[call.name](as_dtype(x, call.dtype), axes=_axes(x, axes), keepdims=keepdims)


@converts("any")
def any_(call: Operation, x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Here alone an empty list means none."""
    return ops.reduce_max(as_dtype(x, bool_), axes=() if axes == [] else _axes(x, axes), keepdims=keepdims)


@converts("argmax", "argmin")
def position_of_extreme(call: Operation, x: Node, axis: int | None, keepdims: bool) -> Node:
    x, axis = (flattened(x), 0) if axis is None else (with_an_axis(x), axis)
    return (ops.argmax if call.name.endswith("max") else ops.argmin)(x, axis=axis, keepdims=keepdims)


@converts("max.default", "min.default")
def extreme(call: Operation, x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    return _REDUCTIONS[f"a{call.name}"](x, axes=_axes(x, axis), keepdims=keepdims)


@converts("max.dim", "min.dim")
def extreme_and_position(call: Operation, *args: Any) -> list[Node]:
    return [extreme(call, *args), position_of_extreme(call, *args)]


def moments(x: Node, axes: Sequence[int], correction: Operand = 0) -> tuple[Node, Node]:
    """The mean and the variance, in a wide dtype and keeping their axes."""
    wide = as_float(x)
    mean = ops.reduce_mean(wide, axes=axes, keepdims=True)
    centred = ops.subtract(wide, mean)
    count = tensor(scalar.volume(x.shape[axis] for axis in axes), wide.dtype)
    freedom = ops.maximum(ops.subtract(count, tensor(correction, wide.dtype)), 0)
    return mean, ops.divide(ops.reduce_sum(ops.multiply(centred, centred), axes=axes, keepdims=True), freedom)


@converts("var_mean.correction")
def var_mean(call: Operation, x: Node, axes: Axes, correction: Operand | None) -> Sequence[Node]:
    return moments(x, _axes(x, axes), 1 if correction is None else correction)[::-1]


@converts("var.correction", "prims::var")
def var(call: Operation, x: Node, axes: Axes, correction: Operand | None) -> Node:
    return var_mean(call, x, axes, correction)[0]  # type: ignore[no-any-return]


@converts("cumsum", "cumprod")
def scan(call: Operation, x: Node, axis: int) -> Node:
    op = ops.cumulative_sum if call.name == "cumsum" else ops.cumulative_product
    x = with_an_axis(as_dtype(x, call.dtype))
    return op(as_dtype(x, int64) if x.dtype is bool_ else x, axis=axis)


@converts("sort")
def sort(
    call: Operation, x: Node, axis: int = -1, descending: bool = False, dim: int | None = None
) -> list[Node]:
    """The stable overload takes its axis by keyword."""
    x, axis = with_an_axis(x), axis if dim is None else dim
    order = ops.argsort(x, axis=axis, descending=descending)
    return [ops.take_along(x, order, axis=axis), order]


@converts("topk")
def topk(call: Operation, x: Node, k: Extent, axis: int, largest: bool, _sorted: bool) -> list[Node]:
    return graph.items(ops.top_k(with_an_axis(x), k=k, axis=axis, largest=largest))


@converts("kthvalue")
def kthvalue(call: Operation, x: Node, k: Extent, axis: int, _keepdims: bool) -> list[Node]:
    return [ops.take(y, tensor(k - 1, int64), axis=axis) for y in sort(call, x, axis)]


@converts("median.dim")
def median(call: Operation, x: Node, axis: int, _keepdims: bool) -> list[Node]:
    """The lower of the middle two, unless there is a NaN."""
    x = with_an_axis(x)
    middle = ops.take(ops.argsort(x, axis=axis), tensor((x.shape[axis] - 1) // 2, int64), axis=axis)
    is_nan = ops.not_equal(x, x)
    place = ops.where(
        ops.reduce_max(is_nan, axes=(axis,), keepdims=True),
        ops.argmax(as_dtype(is_nan, int64), axis=axis, keepdims=True),
        ops.unsqueeze(middle, axes=(axis,)),
    )
    return [ops.take_along(x, place, axis=axis), place]


@converts("median.default")
def median_of_all(call: Operation, x: Node) -> Node:
    return median(call, flattened(x), 0, False)[0]  # type: ignore[no-any-return]


@converts("histc")
def histc(call: Operation, x: Node, bins: int, low: Operand, high: Operand) -> Node:
    x = flattened(as_float(x))
    if low == high:
        low, high = ops.reduce_min(x, axes=(0,)), ops.reduce_max(x, axes=(0,))
        spread = as_dtype(ops.equal(low, high), x.dtype)
        low, high = ops.subtract(low, spread), ops.add(high, spread)
    low, high = tensor(low, x.dtype), tensor(high, x.dtype)
    places = as_dtype(ops.divide(ops.multiply(ops.subtract(x, low), bins), ops.subtract(high, low)), int64)
    is_inside = as_dtype(ops.bitwise_and(ops.greater_equal(x, low), ops.less_equal(x, high)), int64)
    return ops.scatter_elements(
        zeros((bins,), int64), ops.clip(places, 0, bins - 1), is_inside, axis=0, reduction="add"
    )


def _distances(a: Node, b: Node, p: float) -> Node:
    """Between each row of `a` and each row of `b`."""
    return row_norms(ops.subtract(ops.unsqueeze(a, axes=(-2,)), ops.unsqueeze(b, axes=(-3,))), p)


def row_norms(x: Node, p: float) -> Node:
    """Return the `p`-norms along the last axis."""
    sizes = ops.abs_(x)
    if p == math.inf:
        return ops.maximum(ops.reduce_max(sizes, axes=(-1,)), 0)
    if p == 0:
        return ops.reduce_sum(ops.sign(sizes), axes=(-1,))
    if p == 2:
        return ops.sqrt(ops.reduce_sum(ops.multiply(sizes, sizes), axes=(-1,)))
    return ops.power(ops.reduce_sum(ops.power(sizes, p), axes=(-1,)), 1 / p)


@converts("_cdist_forward")
def cdist(call: Operation, a: Node, b: Node, p: float, _mode: int | None) -> Node:
    return _distances(a, b, p)


@converts("_pdist_forward")
def pdist(call: Operation, x: Node, p: float) -> Node:
    pairs = ops.first_nonzero(ops.less(positions(x.shape[0], 1), positions(x.shape[0])), count=call.shape[0])
    return ops.gather_nd(_distances(x, x, p), pairs)
