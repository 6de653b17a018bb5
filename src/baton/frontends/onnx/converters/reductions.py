"""Reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton import ops
from baton.base.dtype import int64
from baton.frontends.builders import as_float, flattened, reshape
from baton.frontends.onnx.converters.axes import LateAxes, axes_in
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype


def _l2(x: Node, **over: Any) -> Node:
    wide = as_float(x)
    return ops.sqrt(ops.reduce_sum(ops.multiply(wide, wide), **over))


def _log_sum_exp(x: Node, **over: Any) -> Node:
    x = as_float(x)
    # Shifting by the largest element keeps exp in range, but an infinite shift would make NaNs.
    largest = ops.reduce_max(x, axes=over["axes"], keepdims=True)
    shift = ops.where(ops.isinf(largest), 0, largest)
    total = ops.reduce_sum(ops.exp(ops.subtract(x, shift)), **over)
    return ops.add(ops.log(total), reshape(shift, total.shape))


_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "ReduceL1": lambda x, **over: ops.reduce_sum(ops.abs_(x), **over),
    "ReduceL2": _l2,
    "ReduceLogSum": lambda x, **over: ops.log(ops.reduce_sum(as_float(x), **over)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": ops.reduce_max,
    "ReduceMean": ops.reduce_mean,
    "ReduceMin": ops.reduce_min,
    "ReduceProd": ops.reduce_product,
    "ReduceSum": ops.reduce_sum,
    "ReduceSumSquare": lambda x, **over: ops.reduce_sum(ops.multiply(x, x), **over),
}


@converts(*_REDUCTIONS)
def reduce(node: Operation) -> Node:
    x, reduction, keepdims = node[0], _REDUCTIONS[node.operator], bool(node.attrs["keepdims"])
    default = () if node.attrs.get("noop_with_empty_axes") else range(x.rank)
    axes = axes_in(node, node.vector("axes"), x.rank) or tuple(default)
    if not isinstance(axes, LateAxes):
        return as_dtype(reduction(x, axes=axes, keepdims=keepdims), x.dtype)
    # Each axis becomes two: one to keep, and one to reduce.
    x, pairs = axes.checking(x), axes.in_pairs(x.shape)
    result = reduction(reshape(x, pairs), axes=range(1, len(pairs), 2), keepdims=False)
    return reshape(as_dtype(result, x.dtype), result.shape if keepdims else axes.without(x.shape))


@converts("CumSum", "CumProd")
def cumulative(node: Operation) -> Node:
    scan = ops.cumulative_sum if node.operator == "CumSum" else ops.cumulative_product
    axes = axes_in(node, as_dtype(flattened(node.scalar(1)), int64), node[0].rank)
    x, axis = (axes.around(node[0]), 1) if isinstance(axes, LateAxes) else (node[0], axes[0])
    result = scan(x, axis=axis, exclusive=bool(node.attrs["exclusive"]), reverse=bool(node.attrs["reverse"]))
    return reshape(result, node[0].shape)


@converts("ArgMax", "ArgMin")
def arg_extreme(node: Operation) -> Node:
    search = ops.argmax if node.operator == "ArgMax" else ops.argmin
    keepdims, last = bool(node.attrs["keepdims"]), bool(node.attrs.get("select_last_index"))
    return search(node[0], axis=node.attrs["axis"], keepdims=keepdims, last=last)
