"""Lay out the calls that need no plan: depthwise convolutions, filters' gradients, products of a few rows."""

from __future__ import annotations

from baton import ops, scalar
from baton.backends.cpu.dot_products import multiplies_bfloat16
from baton.backends.cpu.operators import (
    depthwise_conv,
    filter_sums,
    image_pairs,
    row_products,
)
from baton.backends.cpu.packing import (
    as_blocks,
    channel_block,
    has_large_window,
    is_depthwise,
    is_packed,
    padded_to_multiple,
    window_of,
)
from baton.backends.cpu.plans import is_by_a_transpose
from baton.backends.cpu.target import CpuTarget
from baton.backends.products import narrow_operands
from baton.base.dtype import bfloat16, float32
from baton.base.span import located
from baton.graph import Call, Function, Node
from baton.graph.expr import rebuild
from baton.ops.elementwise import as_dtype
from baton.passes.attention import attention_groups
from baton.tensor import axis_of

_STRIP = 16
"""The rows of a large matrix that are read side by side: as many streams as the hardware prefetches."""


def lay_out_unplanned(function: Function, target: CpuTarget, exact: bool, precision: str | None) -> Function:
    """Rewrite such calls. An interpolation is rewritten only if not `exact`."""
    attention = {call for group in attention_groups(function) for call in group}

    def change(old: Node, call: Node) -> Node:
        if not isinstance(call, Call) or old in attention or is_packed(call):
            return call
        with located(call.span):
            if call.op is ops.weighted_take and not exact:
                return _interpolation(call, target)
            if has_large_window(call):
                return _filter_gradient(call, target, precision)
            if is_depthwise(call):
                return _depthwise(call, target)
            if is_by_a_transpose(call):
                return _by_rows(call)
            return _by_strips(call) if _is_by_a_large_matrix(call, target) else call

    return function.with_body(rebuild(function.body, change))


def _filter_gradient(call: Call, target: CpuTarget, precision: str | None) -> Node:
    # The instruction adds two products, which here are those of two images.
    in_pairs = multiplies_bfloat16(call, target, precision) and call.args[0].shape[1] != 1
    x, g = map(_batch_and_channels_exchanged, (in_pairs and narrow_operands(call)) or call.args)
    window, lanes = window_of(call), target.lanes(float32)
    channels, filters, *size = map(int, call.shape)
    blocks = as_blocks(x, 1 if channels % lanes else lanes)
    blocks = ops.pad(blocks, 0, padding=((0, 0), (0, 0), *window.padding, (0, 0)))
    g = ops.to_blocks(padded_to_multiple(g, 1, lanes), block=lanes)
    if in_pairs:
        blocks, g = (image_pairs(as_dtype(y, bfloat16)) for y in (blocks, g))
    sums = filter_sums(
        blocks, g, filters=filters, size=size, strides=window.dilation, dilation=window.strides
    )
    return _batch_and_channels_exchanged(ops.reshape(sums, shape=(filters, channels, *size)))


def _batch_and_channels_exchanged(x: Node) -> Node:
    """Exchange the first two axes. An earlier exchange is undone, so `propagate_layout` sees past it."""
    axes, shape = (1, 0, *range(2, x.rank)), (x.shape[1], x.shape[0], *x.shape[2:])
    is_undone = x.head is ops.reshape and 1 in shape[:2] and x.operands[0].shape == shape
    if is_undone or (isinstance(x, Call) and x.op is ops.transpose and x.attrs["axes"] == axes):
        return x.operands[0]
    return ops.transpose(x, axes=axes)


def _by_rows(call: Call) -> Node:
    """Return a product as dot products of rows, since a few rows would not repay packing the weights."""
    b = (narrow_operands(call) or call.args)[1]
    return row_products(call.args[0], ops.transpose(b, axes=(1, 0)), dtype=call.dtype)


def _is_by_a_large_matrix(call: Call, target: CpuTarget) -> bool:
    if call.op is not ops.matmul or call.dtype is not float32:
        return False
    a, b = call.args
    is_large = b.rank == 2 and b.tensor_type.is_static and int(b.tensor_type.bytes) > target.l2_bytes
    return (
        is_large
        and a.shape[-1] == b.shape[0]
        and b.shape[0] % _STRIP == 0
        and 0 not in a.shape
        and b.shape[1] != 1
    )


def _by_strips(call: Call) -> Node:
    """Add up the products by strips of a matrix's rows, which unlike its columns lie in one piece."""
    a, b = call.args
    rows, (depth, columns) = scalar.volume(a.shape[:-1]), b.shape
    pieces = ops.transpose(ops.reshape(a, shape=(rows, depth // _STRIP, _STRIP)), axes=(1, 0, 2))
    products = ops.matmul(pieces, ops.reshape(b, shape=(depth // _STRIP, _STRIP, columns)))
    return ops.reshape(ops.reduce_sum(products, axes=(0,)), shape=call.shape)


def _depthwise(call: Call, target: CpuTarget) -> Node:
    (x, w), window = call.args, window_of(call)
    block = channel_block(int(w.shape[0]), x.dtype, target)
    taps = ops.to_blocks(ops.reshape(w, shape=(1, w.shape[0], *window.size)), block=block)
    geometry = {"strides": window.strides, "padding": window.padding, "dilation": window.dilation}
    return ops.from_blocks(depthwise_conv(ops.to_blocks(x, block=block), taps, **geometry))


def _interpolation(call: Call, target: CpuTarget) -> Node:
    """Interpolate in the blocked layout, where a tap is one vector of channels and not a gather of pixels."""
    x, positions, weights = call.args
    axis = axis_of(call.attrs["axis"], x.rank)
    if axis < 2 or positions.rank > 3 or not isinstance(channels := x.shape[1], int):
        return call
    if channels < target.lanes(x.dtype):
        return call
    blocks = ops.to_blocks(x, block=channel_block(channels, x.dtype, target))
    return ops.from_blocks(ops.weighted_take(blocks, positions, weights, **(call.attrs | {"axis": axis})))
