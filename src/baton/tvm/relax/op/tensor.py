"""Relax's operators that make, move, multiply and reduce tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from baton import ops, scalar
from baton.base.dtype import dtype_of, int64
from baton.frontends.relay.ops.arguments import as_tuple, dtype_or
from baton.frontends.relay.ops.nn_operands import in_out_dtype
from baton.graph import Node, constant, items
from baton.ops.elementwise import as_dtype
from baton.tensor import axes_of, dims, require
from baton.tvm.relax.op.defining import operator, relay


@operator("matmul")
def matmul(x1: Node, x2: Node, out_dtype: str | None = None) -> Node:
    """NumPy's: a vector is a row on the left and a column on the right."""
    a, b = in_out_dtype(None if out_dtype == "void" else out_dtype, x1, x2)
    is_row, is_column = len(dims(a, min_rank=1)) == 1, len(dims(b, min_rank=1)) == 1
    product = ops.matmul(
        ops.unsqueeze(a, axes=(0,)) if is_row else a, ops.unsqueeze(b, axes=(1,)) if is_column else b
    )
    return ops.squeeze(product, axes=[-2] * is_row + [-1] * is_column) if is_row or is_column else product


def linear(data: Any, weight: Any, bias: Any = None, out_dtype: str | None = None) -> Any:
    product = matmul(data, permute_dims(weight), out_dtype)
    return product if bias is None else product + bias


@operator("einsum")
def einsum(operands: Node, subscripts: str) -> Node:
    return ops.einsum(*items(operands), equation=subscripts)


@operator("reshape")
def reshape(x: Node, shape: Any) -> Node:
    """An extent of 0 is that of `x`, and one of -1 is inferred."""
    return relay("reshape", x, newshape=as_tuple(shape))


@operator("flatten")
def flatten(x: Node) -> Node:
    return ops.reshape(x, shape=(scalar.volume(x.shape),))


@operator("permute_dims")
def permute_dims(x: Node, axes: Any = None) -> Node:
    return relay("transpose", x, axes=axes)


@operator("expand_dims")
def expand_dims(x: Node, axis: Any) -> Node:
    return ops.unsqueeze(x, axes=as_tuple(axis))


@operator("squeeze")
def squeeze(x: Node, axis: Any = None) -> Node:
    return relay("squeeze", x, axis=axis)


@operator("broadcast_to")
def broadcast_to(x: Node, shape: Any) -> Node:
    return ops.broadcast_to(x, shape=shape)


@operator("concat")
def concat(tensors: Node, axis: int | None = 0) -> Node:
    """Without an axis, the tensors are flattened first."""
    parts = [relay("relax.flatten", x) if axis is None else x for x in items(tensors)]
    return ops.concatenate(*parts, axis=axis or 0)


@operator("stack")
def stack(tensors: Node, axis: int = 0) -> Node:
    return relay("stack", tensors, axis=axis)


@operator("split")
def split(x: Node, indices_or_sections: Any, axis: int = 0) -> Node:
    """If a number of sections does not divide the axis, the last is shorter."""
    cuts = indices_or_sections
    if isinstance(cuts, int):
        require(cuts > 0, f"there cannot be {cuts} sections")
        size = (x.shape[axes_of([axis], x.rank)[0]] + cuts - 1) // cuts
        return ops.split(x, sizes=[size] * (cuts - 1) + [x.shape[axis] - size * (cuts - 1)], axis=axis)
    return relay("split", x, indices_or_sections=cuts, axis=axis)


@operator("repeat")
def repeat(data: Node, repeats: int, axis: int | None = None) -> Node:
    return relay(
        "repeat", relay("relax.flatten", data) if axis is None else data, repeats=repeats, axis=axis or 0
    )


@operator("tile")
def tile(data: Node, repeats: Any) -> Node:
    return relay("tile", data, reps=as_tuple(repeats))


@operator("flip")
def flip(data: Node, axis: int) -> Node:
    return ops.flip(data, axes=(axis,))


@operator("take")
def take(x: Node, indices: Node, axis: int | None = None) -> Node:
    require(axis is not None or x.rank == 1, f"an axis is needed for a tensor of rank {x.rank}")
    return ops.take(x, indices, axis=axis or 0)


@operator("strided_slice")
def strided_slice(
    x: Node, axes: Any, begin: Any, end: Any, strides: Any = None, assume_inbound: bool = False
) -> Node:
    return relay("strided_slice", x, begin=begin, end=end, strides=strides, axes=axes)


@operator("tril")
def tril(x: Node, k: int = 0) -> Node:
    return ops.trilu(x, constant(k, int64), upper=False)


@operator("triu")
def triu(x: Node, k: int = 0) -> Node:
    return ops.trilu(x, constant(k, int64), upper=True)


@operator("full")
def full(shape: Any, fill_value: Node, dtype: str | None = None) -> Node:
    return ops.broadcast_to(as_dtype(fill_value, dtype_or(dtype, fill_value.dtype)), shape=as_tuple(shape))


@operator("full_like")
def full_like(x: Node, fill_value: Node, dtype: str | None = None) -> Node:
    return ops.broadcast_to(as_dtype(fill_value, dtype_or(dtype, x.dtype)), shape=x.shape)


def _filled(name: str, value: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    @operator(name)
    def filled(shape: Any, dtype: str) -> Node:
        return ops.broadcast_to(constant(value, dtype), shape=as_tuple(shape))

    @operator(f"{name}_like")
    def filled_like(x: Node, dtype: str | None = None) -> Node:
        return ops.broadcast_to(constant(value, dtype or x.dtype), shape=x.shape)

    return filled, filled_like


(zeros, zeros_like), (ones, ones_like) = _filled("zeros", 0), _filled("ones", 1)


@operator("arange")
def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Node:
    first, last = (0, start) if end is None else (start, end)
    is_real = any(isinstance(x, float) for x in (first, last, step))
    require(step != 0, "the step cannot be 0")
    count = math.ceil((last - first) / step) if is_real else -((first - last) // step)
    wide = dtype_of("float64" if is_real else "int64")
    places = ops.iota(extent=scalar.as_extent(scalar.maximum(count, 0)), dtype=wide)
    values = ops.add(ops.multiply(places, step), first)
    return as_dtype(values, dtype_or(dtype, dtype_of("float32") if is_real else wide))


def _reduction(name: str) -> Callable[..., Any]:
    @operator(name)
    def reduce(x: Node, axis: Any = None, keepdims: bool = False) -> Node:
        if axis == ():
            return x
        mean = [relay("mean", x, axis=axis, keepdims=True)] if name == "variance" else []
        result = relay(name, x, *mean, axis=axis, keepdims=keepdims)
        return as_dtype(result, int64) if name.startswith("arg") else result

    return reduce


REDUCTIONS = {
    name: _reduction(name)
    for name in ("sum", "prod", "max", "min", "mean", "variance", "std", "argmax", "argmin")
}


@operator("cumsum")
def cumsum(data: Node, axis: int | None = None, dtype: str | None = None, exclusive: bool = False) -> Node:
    return relay("cumsum", data, axis=axis, dtype=dtype, exclusive=exclusive)


@operator("cumprod")
def cumprod(data: Node, axis: int | None = None, dtype: str | None = None, exclusive: bool = False) -> Node:
    return relay("cumprod", data, axis=axis, dtype=dtype, exclusive=exclusive)


@operator("sort")
def sort(x: Node, axis: int = -1, descending: bool = False) -> Node:
    return ops.sort(x, axis=axis, descending=descending)


@operator("argsort")
def argsort(data: Node, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Node:
    return relay("argsort", data, axis=axis, is_ascend=not descending, dtype=dtype)


@operator("topk")
def topk(
    data: Node, k: int = 1, axis: int = -1, ret_type: str = "both", largest: bool = True, dtype: str = "int32"
) -> Node:
    return relay("topk", data, k=k, axis=axis, ret_type=ret_type, is_ascend=not largest, dtype=dtype)


@operator("unique")
def unique(x: Node, sorted: bool = True) -> Node:
    """The distinct elements, as a vector whose length is not known."""
    return items(ops.unique(relay("relax.flatten", x), in_order=sorted))[0]
