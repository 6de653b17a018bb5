"""Tensors that are made from numbers, copies and conversions."""

from __future__ import annotations

from typing import Any

from baton import ops
from baton.base.dtype import DType, bool_, dtype_of, float64, int64
from baton.frontends.builders import (
    reshape,
    zeros,
)
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    filled,
    tensor,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype


@converts("empty", "empty_strided", "empty_permuted", "_efficientzerotensor")
def empty(call: Operation, *_: Any) -> Node:
    return zeros(call.shape, call.dtype)


@converts("full", "full_like", "fill", "scalar_tensor")
def full(call: Operation, *args: Operand) -> Node:
    return filled(args[-1], call.shape, call.dtype)


@converts("arange")
def arange(call: Operation, *args: Operand) -> Node:
    start, step = args[0] if len(args) > 1 else 0, args[2] if len(args) > 2 else 1
    dtype = float64 if call.dtype.is_float else int64
    steps: Node = ops.iota(extent=call.shape[0], dtype=dtype)
    steps = steps if step == 1 else ops.multiply(steps, tensor(step, dtype))
    return steps if start == 0 else ops.add(steps, tensor(start, dtype))


@converts(
    "alias", "clone", "detach", "lift", "lift_fresh", "lift_fresh_copy", "_to_copy", "_local_scalar_dense"
)
@converts("prims::convert_element_type", "prims::copy_strided", "prims::view_of")
def same_elements(call: Operation, x: Node, *_: Any) -> Node:
    """The importer does the conversion, and a program has no strides or devices."""
    return x


@converts("copy")
def copy(call: Operation, x: Node, source: Operand, *_: Any) -> Node:
    if isinstance(source, Node):
        source = reshape(source, source.shape[max(source.rank - x.rank, 0) :])
    return filled(source, x.shape, x.dtype)


@converts("view.dtype")
def view_as_dtype(call: Operation, x: Node, _: Any) -> Node:
    """Where the sizes differ, a word's pieces lie along the last axis, the least significant first."""
    if x.dtype.size != call.dtype.size:
        old, new = (dtype_of(f"uint{8 * dtype.size}") for dtype in (x.dtype, call.dtype))
        piece, word = sorted((old, new), key=lambda dtype: dtype.size)
        shifts = ops.multiply(ops.iota(extent=word.size // piece.size, dtype=word), piece.bits)
        bits = as_dtype(_reinterpreted(x, old), word)
        if old is word:
            x = as_dtype(ops.right_shift(ops.unsqueeze(bits, axes=(-1,)), shifts), piece)
        else:
            pieces = reshape(bits, (*call.shape, *shifts.shape))
            x = ops.reduce_sum(ops.left_shift(pieces, shifts), axes=(-1,))
    return _reinterpreted(x, call.dtype)


def _reinterpreted(x: Node, dtype: DType) -> Node:
    return as_dtype(x, dtype) if bool_ in (x.dtype, dtype) else ops.bitcast(x, dtype=dtype)
