"""Give each contraction's operands the layout that its plan needs."""

from __future__ import annotations

import math

import numpy as np

from baton import ops, scalar
from baton.backends.cpu.dot_products import narrowed
from baton.backends.cpu.operators import (
    PAIRED,
    blocked_conv,
    packed_matmul,
    patches,
)
from baton.backends.cpu.pairing import Paired
from baton.backends.cpu.plans import Plan, can_be_paired, can_be_transposed, winograd_sides
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.winograd import by_winograd
from baton.base.dtype import Array, DType, float32
from baton.graph import Call, Constant, Function, Node, TensorType, walk
from baton.graph.deferred import derived
from baton.ops.windows import Window
from baton.passes.attention import attention_groups

_FEWEST_ROWS_PACKED = 4
"""Packing at run time copies the whole operand, which fewer rows than this would not repay."""


def packed(call: Call, plan: Plan, target: CpuTarget, precision: str | None) -> Node | None:
    """Return a planned call on operands that are laid out for `plan`, or None if that does not suit them."""
    direct, paired = (_conv, _paired_conv) if call.op is ops.conv else (_matmul, _paired_matmul)
    if plan.winograd:
        return _winograd(call, plan, target) if plan.winograd in winograd_sides(call, target) else None
    if plan.transposed:
        suits = can_be_transposed(call, narrowed(call, target, precision).dot)
        return _transposed_product(call, plan, target, precision) if suits else None
    if plan.paired:
        return paired(call, plan, target) if can_be_paired(call) else None
    return direct(call, plan, target, precision)


def planned_calls(function: Function) -> list[Call]:
    """Return the contractions that run on a register tile with packed weights."""
    taken = {call for group in attention_groups(function) for call in group}
    return [n for n in walk(function.body) if isinstance(n, Call) and n not in taken and is_packed(n)]


def is_packed(call: Call) -> bool:
    if call.op is ops.conv:
        return _has_known_channels(call) and not (is_depthwise(call) or has_large_window(call))
    if call.op not in (ops.matmul, ops.integer_matmul):
        return False
    a, b = call.args
    rows = scalar.volume(a.shape[-2:-1] if b.rank > 2 else a.shape[:-1])
    if 0 in (*a.shape, *b.shape) or a.shape[-1] != b.shape[-2] or b.shape[-1] == 1:
        return False
    return isinstance(b, Constant) or not isinstance(rows, int) or rows >= _FEWEST_ROWS_PACKED


def _has_known_channels(conv: Call) -> bool:
    x, w = conv.args
    return 0 not in (*x.shape, *w.shape) and w.tensor_type.is_static and isinstance(x.shape[1], int)


def is_depthwise(call: Call) -> bool:
    is_conv = call.op is ops.conv and _has_known_channels(call)
    return is_conv and call.attrs["groups"] == call.args[0].shape[1] == call.shape[1] != 1


def has_large_window(call: Call) -> bool:
    """Return whether a convolution has a small result and a large window that is no constant.

    That is how `ops.convolution.filter_gradient` writes it: the batch and the channels have changed places.
    """
    if call.op is not ops.conv or call.attrs["groups"] != 1 or call.dtype is not float32:
        return False
    (x, w), is_small = call.args, call.tensor_type.is_static
    if isinstance(w, Constant) or 0 in (*x.shape, *w.shape) or not is_small:
        return False
    return not w.tensor_type.is_static or int(scalar.volume(w.shape[2:])) > int(scalar.volume(call.shape[2:]))


def _transposed_product(call: Call, plan: Plan, target: CpuTarget, precision: str | None) -> Node:
    """Exchange the operands of a linear layer, so that the activations are packed and not the weights.

    The weights are then the tile's rows, which it reads where they lie while it multiplies.
    """
    x, w = call.args
    rows = ops.reshape(x, shape=(scalar.volume(x.shape[:-1]), x.shape[-1]))
    product = ops.matmul(ops.transpose(w, axes=(1, 0)), ops.transpose(rows, axes=(1, 0)))
    return ops.reshape(
        ops.transpose(_matmul(product, plan, target, precision), axes=(1, 0)), shape=call.shape
    )


def channel_block(channels: int, dtype: DType, target: CpuTarget) -> int:
    """Return the channels in a block of NCHWc: a vector's lanes, or all if those do not divide them."""
    lanes = target.lanes(dtype.accumulator)
    return lanes if channels % lanes == 0 else channels


def _in_runs(x: Node, axis: int, length: int) -> Node:
    """Split `axis` into [runs, length], with zeros to fill the last run."""
    padded = padded_to_multiple(x, axis, length)
    return ops.reshape(
        padded, shape=(*x.shape[:axis], scalar.ceildiv(x.shape[axis], length), length, *x.shape[axis + 1 :])
    )


def padded_to_multiple(x: Node, axis: int, length: int) -> Node:
    padding = [(0, scalar.ceildiv(n, length) * length - n if i == axis else 0) for i, n in enumerate(x.shape)]
    return x if padding[axis] == (0, 0) else ops.pad(x, 0, padding=padding)


def _matmul(call: Call, plan: Plan, target: CpuTarget, precision: str | None) -> Node:
    narrow = narrowed(call, target, precision)
    a, b, dot = narrow.converted(narrow.left), narrow.right, narrow.dot
    k = b.rank - 2
    # [..., k / dot, dot, panels, width], to be read panel by panel.
    split = _in_runs(_in_runs(b, k + 1, plan.width), k, dot)
    panels = ops.transpose(split, axes=(*range(k), k + 2, k, k + 3, k + 1))
    packed = ops.reshape(panels, shape=(*panels.shape[:-2], plan.width * dot))
    a = padded_to_multiple(a, a.rank - 1, dot)
    return narrow.corrected(
        packed_matmul(a, packed, columns=b.shape[-1], dtype=call.dtype, dot=dot, **plan.schedule)
    )


def window_of(conv: Call) -> Window:
    return Window.of(
        conv.args[1].shape[2:], *(conv.attrs[name] for name in ("strides", "padding", "dilation"))
    )


def _conv(call: Call, plan: Plan, target: CpuTarget, precision: str | None) -> Node:
    narrow = narrowed(call, target, precision)
    x, groups, window = narrow.left, call.attrs["groups"], window_of(call)
    channels, (filters, depth, *size), dot = int(x.shape[1]), map(int, narrow.right.shape), narrow.dot
    x_block = _input_block(x, target) if dot == 1 else channel_block(channels, x.dtype, target)
    block, blocks = channel_block(filters, x.dtype, target), narrow.converted(as_blocks(x, x_block))
    if set(window.padding) != {(0, 0)}:
        blocks = ops.pad(blocks, narrow.zero, padding=((0, 0), (0, 0), *window.padding, (0, 0)))
    run = math.gcd(depth, x_block)
    grouped = ops.reshape(
        narrow.right, shape=(groups, filters // groups, depth // run, run // dot, dot, *size)
    )
    split = _in_runs(grouped, 1, plan.width)
    panels = ops.transpose(split, axes=(0, 1, 3, *range(6, split.rank), 4, 2, 5))
    packed = ops.reshape(panels, shape=(*panels.shape[:-2], plan.width * dot))
    geometry = {"filters": filters, "block": block, "strides": window.strides, "dilation": window.dilation}
    product = blocked_conv(blocks, packed, **geometry, dtype=call.dtype, dot=dot, **plan.schedule)
    return narrow.corrected(ops.from_blocks(product))


def _paired_matmul(call: Call, plan: Plan, target: CpuTarget) -> Node | None:
    x, w = call.args
    if not (isinstance(w, Constant) and (paired := Paired.of(w.value))):
        return None
    rows = paired.rows(x)
    operands = rows.balanced, paired.panels(w, plan.width), rows.is_plain
    product = packed_matmul(*operands, columns=w.shape[1], dtype=call.dtype, dot=PAIRED, **plan.schedule)
    return paired.corrected(product, rows)


def _paired_conv(call: Call, plan: Plan, target: CpuTarget) -> Node | None:
    """Convolve by Winograd's inner product.

    Each pixel needs a scale of its own, so its window is gathered into a row.
    """
    (x, w), window, ones = call.args, window_of(call), (1,) * (call.rank - 2)
    assert isinstance(w, Constant)
    filters, x_block = int(w.shape[0]), _input_block(x, target)

    def as_matrix(weights: Array) -> Array:
        by_block = weights.reshape(filters, -1, x_block, math.prod(weights.shape[2:]))
        return np.moveaxis(by_block, 2, 3).reshape(filters, -1).T

    matrix = derived(TensorType((w.size // filters, filters), w.dtype), as_matrix, w)
    if not (paired := Paired.of(matrix.elements())):
        return None
    rows = paired.rows(patches(as_blocks(x, x_block), **vars(window)))
    panels = paired.panels(matrix, plan.width)
    spread = ops.reshape(panels, shape=(1, panels.shape[0], 1, *ones, *panels.shape[1:]))
    block = channel_block(filters, call.dtype, target)
    geometry = {"filters": filters, "block": block, "strides": ones, "dilation": ones}
    operands = rows.balanced, spread, rows.is_plain
    product = blocked_conv(*operands, **geometry, dtype=call.dtype, dot=PAIRED, **plan.schedule)
    return paired.corrected(ops.from_blocks(product), rows, trailing=len(ones))


def _input_block(x: Node, target: CpuTarget) -> int:
    """Return the channel block of a convolution's input.

    A tile reads its input one element at a time, so a few channels may as well stay where they are.
    """
    channels = int(x.shape[1])
    is_few = channels < target.lanes(x.dtype) and x.head is not ops.from_blocks
    return 1 if is_few else channel_block(channels, x.dtype, target)


def as_blocks(x: Node, block: int) -> Node:
    return ops.reshape(x, shape=(*x.shape, 1)) if block == 1 else ops.to_blocks(x, block=block)


def _winograd(call: Call, plan: Plan, target: CpuTarget) -> Node | None:
    x, w = call.args
    assert isinstance(w, Constant)
    return by_winograd(x, w, window_of(call).padding, plan, target.lanes(x.dtype))
