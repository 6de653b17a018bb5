"""Carry the channel-blocked layout (NCHWc) from one convolution to the next.

Each convolution arrives between `to_blocks` and `from_blocks`. The rules push `from_blocks` down through
whatever can work on blocks, until it meets a `to_blocks` and both vanish.
"""

from __future__ import annotations

from baton import ops
from baton.base.rewrite import RuleSet, rule
from baton.graph import OPERATORS, Call, Function, Fusion, Node
from baton.ops.transposed_convolution import overlap_add
from baton.tensor import axes_of, axis_of

_IMAGE_RANK = 4


def _blocks_of(x: Node) -> Node | None:
    """Return the blocked tensor that `x` is converted from, if `to_blocks` could have made it.

    A program may call `from_blocks` itself, on blocks that are empty or of a symbolic size.
    """
    if x.head is not ops.from_blocks:
        return None
    blocks = x.operands[0]
    return blocks if isinstance(size := blocks.shape[-1], int) and size > 0 else None


@rule(ops.to_blocks)
def cancel_conversions(call: Call, _: None) -> Node | None:
    blocks = _blocks_of(call.args[0])
    return blocks if blocks and blocks.type is call.type else None


@rule(*(op for op in OPERATORS.values() if op.fusion is Fusion.ELEMENTWISE and op.name.startswith("core.")))
def map_over_blocks(call: Call, _: None) -> Node | None:
    """Apply an elementwise call in the blocked layout, if one of its full-sized operands is blocked."""
    blocks = next((_blocks_of(x) for x in call.args if x.shape == call.shape and _blocks_of(x)), None)
    shapes = [(1,) * (call.rank - x.rank) + x.shape for x in call.args]
    if blocks is None or any(shape[1] not in (1, call.shape[1]) for shape in shapes):
        return None

    def blocked(x: Node, shape: tuple[object, ...]) -> Node:
        if shape[1] == 1:
            return ops.reshape(x, shape=(*shape, 1)) if x.rank else x
        return ops.to_blocks(x if x.shape == shape else ops.reshape(x, shape=shape), block=blocks.shape[-1])

    return ops.from_blocks(call.op(*map(blocked, call.args, shapes), **call.attrs))


@rule(ops.max_pool, ops.sum_pool)
def pool_blocks(call: Call, _: None) -> Node | None:
    blocks = _blocks_of(call.args[0])
    return blocks and ops.from_blocks(call.op(blocks, **call.attrs))


@rule(ops.reduce_sum, ops.reduce_max, ops.reduce_min)
def reduce_image_of_blocks(call: Call, _: None) -> Node | None:
    blocks, axes = _blocks_of(call.args[0]), axes_of(call.attrs["axes"], call.args[0].rank)
    if blocks is None or 1 in axes:
        return None
    if 0 in axes and not call.attrs["keepdims"]:
        kept = call.op(blocks, **(call.attrs | {"axes": axes, "keepdims": True}))
        return ops.reshape(ops.from_blocks(kept), shape=call.shape)
    return ops.from_blocks(call.op(blocks, **(call.attrs | {"axes": axes})))


@rule(ops.pad)
def pad_blocks(call: Call, _: None) -> Node | None:
    blocks, padding = _blocks_of(call.args[0]), call.attrs["padding"]
    if blocks is None or padding[1] != (0, 0):
        return None
    return ops.from_blocks(ops.pad(blocks, call.args[1], **(call.attrs | {"padding": (*padding, (0, 0))})))


@rule(ops.take)
def take_pixels_of_blocks(call: Call, _: None) -> Node | None:
    x, indices = call.args
    blocks, axis = _blocks_of(x), axis_of(call.attrs["axis"], x.rank)
    return ops.from_blocks(ops.take(blocks, indices, axis=axis)) if blocks and axis > 1 else None


@rule(ops.slice_)
def slice_blocks(call: Call, _: None) -> Node | None:
    blocks = _blocks_of(call.args[0])
    if blocks is None:
        return None
    block, (starts, sizes, steps) = (
        blocks.shape[-1],
        (list(call.attrs[a]) for a in ("starts", "sizes", "steps")),
    )
    if (starts[1] % block, sizes[1] % block, steps[1]) != (0, 0, 1):
        return None
    starts[1], sizes[1] = starts[1] // block, sizes[1] // block
    return ops.from_blocks(ops.slice_(blocks, starts=[*starts, 0], sizes=[*sizes, block], steps=[*steps, 1]))


@rule(ops.reshape, ops.broadcast_to)
def extend_blocks(call: Call, _: None) -> Node | None:
    """Add or repeat axes after the channels, as the windows of a pool's gradient do."""
    (x,), blocks = call.args, _blocks_of(call.args[0])
    if blocks is None or x.shape[:2] != call.shape[:2] or call.rank <= _IMAGE_RANK:
        return None
    if blocks.shape[-1] == 1:  # `map_over_blocks` makes such blocks by a reshape, so the two would never end.
        return None
    is_same = [n for n in x.shape if n != 1] == [n for n in call.shape if n != 1]
    if not (is_same if call.op is ops.reshape else x.rank == call.rank):
        return None
    return ops.from_blocks(call.op(blocks, shape=(*blocks.shape[:2], *call.shape[2:], blocks.shape[-1])))


@rule(ops.dilate)
def dilate_blocks(call: Call, _: None) -> Node | None:
    blocks, strides = _blocks_of(call.args[0]), call.attrs["strides"]
    if blocks is None or strides[1] != 1:
        return None
    return ops.from_blocks(ops.dilate(blocks, call.args[1], strides=(*strides, 1)))


@rule(ops.sliding_window)
def slide_over_blocks(call: Call, _: None) -> Node | None:
    (x,), blocks = call.args, _blocks_of(call.args[0])
    axes = [axis_of(axis, x.rank) for axis in call.attrs["axes"]]
    if blocks is None or 1 in axes:
        return None
    windows = ops.sliding_window(blocks, **(call.attrs | {"axes": axes}))
    return ops.from_blocks(
        ops.transpose(windows, axes=(*range(x.rank), *range(x.rank + 1, windows.rank), x.rank))
    )


@rule(overlap_add)
def overlap_add_blocks(call: Call, _: None) -> Node | None:
    """A block is one more axis of the image, along which the window has one tap."""
    if (blocks := _blocks_of(call.args[0])) is None:
        return None
    spread = ops.reshape(blocks, shape=(*blocks.shape[: call.rank], 1, *blocks.shape[call.rank :]))
    return ops.from_blocks(
        overlap_add(spread, **{name: (*call.attrs[name], 1) for name in ("strides", "dilation")})
    )


@rule(ops.concatenate)
def concatenate_blocks(call: Call, _: None) -> Node | None:
    blocks = next(filter(None, map(_blocks_of, call.args)), None)
    if blocks is None or any(x.shape[1] % blocks.shape[-1] != 0 for x in call.args):
        return None
    pieces = [ops.to_blocks(x, block=blocks.shape[-1]) for x in call.args]
    return ops.from_blocks(ops.concatenate(*pieces, axis=axis_of(call.attrs["axis"], call.rank)))


@rule(ops.to_blocks, ops.from_blocks)
def reshape_single_pixel(call: Call, _: None) -> Node | None:
    """Convert an image of one pixel by a reshape, since both layouts store it alike."""
    plain = call if call.op is ops.from_blocks else call.args[0]
    return ops.reshape(call.args[0], shape=call.shape) if set(plain.shape[2:]) <= {1} else None


_PUSH_DOWN = RuleSet[Node, None](
    [
        cancel_conversions,
        map_over_blocks,
        pool_blocks,
        reduce_image_of_blocks,
        pad_blocks,
        take_pixels_of_blocks,
        slice_blocks,
        extend_blocks,
        dilate_blocks,
        slide_over_blocks,
        overlap_add_blocks,
        concatenate_blocks,
    ]
)
# This runs last, since a reshape would hide the layout from the other rules.
_TIDY = RuleSet[Node, None]([reshape_single_pixel])


def propagate_layout(function: Function) -> Function:
    """Move layout conversions towards the results, and drop those that meet their inverse."""
    return function.with_body(_TIDY.rewrite(_PUSH_DOWN.rewrite(function.body, None), None))
