"""Reductions."""

from __future__ import annotations

from collections.abc import Callable

from baton import ops
from baton.frontends.onnx.converters.common import as_float, reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.tensor import axes_of

_EQUIVALENTS = {
    "ReduceMax": ops.reduce_max,
    "ReduceMean": ops.reduce_mean,
    "ReduceMin": ops.reduce_min,
    "ReduceProd": ops.reduce_product,
    "ReduceSum": ops.reduce_sum,
}


def _axes(node: Operation) -> tuple[int, ...]:
    rank = node[0].rank
    default = () if node.attrs.get("noop_with_empty_axes") else range(rank)
    return axes_of(node.integers("axes") or default, rank)


def _reduce(node: Operation, reduction: Callable[..., Node], x: Node) -> Node:
    return reduction(x, axes=_axes(node), keepdims=bool(node.attrs["keepdims"]))


@converts(*_EQUIVALENTS)
def equivalent(node: Operation) -> Node:
    return _reduce(node, _EQUIVALENTS[node.operator], node[0])


@converts("ReduceL1")
def reduce_l1(node: Operation) -> Node:
    return _reduce(node, ops.reduce_sum, ops.abs_(node[0]))


@converts("ReduceSumSquare")
def reduce_sum_square(node: Operation) -> Node:
    return _reduce(node, ops.reduce_sum, ops.multiply(node[0], node[0]))


@converts("ReduceL2")
def reduce_l2(node: Operation) -> Node:
    x = as_float(node[0])
    return as_dtype(ops.sqrt(_reduce(node, ops.reduce_sum, ops.multiply(x, x))), node[0].dtype)


@converts("ReduceLogSum")
def reduce_log_sum(node: Operation) -> Node:
    return as_dtype(ops.log(_reduce(node, ops.reduce_sum, as_float(node[0]))), node[0].dtype)


@converts("ReduceLogSumExp")
def reduce_log_sum_exp(node: Operation) -> Node:
    x = as_float(node[0])
    # Shifting by the largest element keeps exp in range, but an infinite shift would make NaNs.
    largest = ops.reduce_max(x, axes=_axes(node), keepdims=True)
    shift = ops.where(ops.isinf(largest), 0, largest)
    total = _reduce(node, ops.reduce_sum, ops.exp(ops.subtract(x, shift)))
    return as_dtype(ops.add(ops.log(total), reshape(shift, total.shape)), node[0].dtype)


@converts("ArgMax", "ArgMin")
def arg_extreme(node: Operation) -> Node:
    search = ops.argmax if node.operator == "ArgMax" else ops.argmin
    keepdims, last = bool(node.attrs["keepdims"]), bool(node.attrs.get("select_last_index"))
    return search(node[0], axis=node.attrs["axis"], keepdims=keepdims, last=last)
