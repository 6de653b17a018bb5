"""The operators of `relay.nn` that pad and rearrange."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.dtype import Array, dtype_of, int64
from baton.frontends.relay.ops.geometry import checked_pairs, relaid, relayout
from baton.frontends.relay.ops.static_forms import STATIC_FORMS
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Attrs, Call, Constant, Node, constant, f16, f32, i32, rejected, sample
from baton.graph.reference import apply_operator
from baton.ops.elementwise import INTEGERS, as_dtype
from baton.ops.shape import require_one_per_axis
from baton.ops.windows import Padding
from baton.scalar import Extent
from baton.tensor import axis_of, dims, require, require_one_of, require_shape, same_dtype


@composite(
    name="nn.batch_flatten",
    reference=lambda x: x.reshape(len(x), math.prod(x.shape[1:])),
    samples=[sample(f32["n", 2, 3]), sample(i32[3]), rejected(f32[()], match="rank 1 or more")],
)
def batch_flatten(data: Node) -> Node:
    """Merge all the axes but the first."""
    batch, *rest = dims(data, min_rank=1)
    return ops.reshape(data, shape=(batch, scalar.volume(rest)))


def _pad_reference(x: Array, value: Array, *, pad_width: Any, pad_mode: Any) -> Array:
    fill = np.asarray(numerics.convert(value, dtype_of(x.dtype)))
    return np.asarray(apply_operator(ops.pad, [x, fill], Attrs({"padding": pad_width, "mode": pad_mode})))


@composite(
    name="nn.pad",
    reference=_pad_reference,
    samples=[
        sample(f32["n", 3], f32[()], pad_width=((1, 0), (2, -1))),
        sample(f16[2, 3], i32[()], pad_width=((0, 0), (1, 1))),
        *(
            sample(i32[3, 4], i32[()], pad_width=((2, 1), (0, 3)), pad_mode=mode)
            for mode in ("edge", "reflect")
        ),
        rejected(f32[2, 3], f32[()], pad_width=((1, 1),), match="1 entries for 2 axes"),
        rejected(f32[2, 3], f32[()], pad_width=(1, 1), match="must be pairs"),
        rejected(f32[3], f32[()], pad_width=((1, 1),), pad_mode="wrap", match="pad_mode must be"),
    ],
)
def pad(data: Node, pad_value: Node, *, pad_width: Padding, pad_mode: str = "constant") -> Node:
    """Add elements before and after each axis, as `numpy.pad` does. A negative amount removes elements."""
    require_one_of("pad_mode", pad_mode, ("constant", "edge", "reflect"))
    padding = checked_pairs("pad_width", pad_width)
    return ops.pad(data, as_dtype(pad_value, data.dtype), padding=padding, mode=pad_mode)


@composite(
    name="dyn.nn.pad",
    reference=lambda x, widths, value, /, pad_mode, **_: _pad_reference(
        x, value, pad_width=widths.astype(np.int64).tolist(), pad_mode=pad_mode
    ),
    samples=[
        sample(f32["n", 3], np.array([[1, 0], [2, -1]]), f32[()]),
        sample(i32[4], np.array([[2, 1]], np.int32), i32[()], pad_mode="reflect", pad_width=()),
        rejected(f32[2, 3], i32[1, 2], f32[()], match="pad_width has shape"),
    ],
)
def dyn_pad(data: Node, pad_width: Node, pad_value: Node, /, *, pad_mode: str = "constant", **_: Any) -> Node:
    """`nn.pad` by amounts that a tensor holds."""
    same_dtype(pad_width, kinds=INTEGERS)
    require_shape(pad_width, (data.rank, 2), "pad_width")
    # The lowest int64 is its own negative.
    amounts = ops.maximum(as_dtype(pad_width, int64), -int64.highest)
    leading = ops.take(amounts, constant(0, int64), axis=1)
    # An extent is never negative, so each leading amount is the difference of two.
    parts = ops.relu(ops.concatenate(leading, ops.negative(leading), axis=0))

    def build(shape: Sequence[Extent], *parts: Extent) -> Node:
        before = [
            added - removed for added, removed in zip(parts[: data.rank], parts[data.rank :], strict=True)
        ]
        pairs = [
            (first, new - old - first) for first, old, new in zip(before, data.shape, shape, strict=True)
        ]
        return pad(data, pad_value, pad_width=pairs, pad_mode=pad_mode)

    # The result's shape is read by itself, so that if too much is removed the error shows it in numbers.
    padded = ops.add(ops.extents(values=data.shape), ops.reduce_sum(amounts, axes=(1,)))
    return ops.with_extents(padded, lambda *shape: ops.with_extents(parts, functools.partial(build, shape)))


def _static_pad(call: Call) -> Node | None:
    data, widths, value = call.args
    if not isinstance(widths, Constant):
        return None
    attrs = pad.bind(2, {"pad_width": widths.value, "pad_mode": call.attrs["pad_mode"]})
    return pad.call((data, value), attrs, call.span)


STATIC_FORMS[dyn_pad] = _static_pad


@composite(
    name="nn.mirror_pad",
    reference=lambda x, pad_width, mode: np.pad(x, pad_width, mode.lower()),
    samples=[
        sample(f32[2, 3], pad_width=((1, 2), (3, 0))),
        sample(i32["n", 3], pad_width=((1, 2), (2, 0)), mode="REFLECT"),
        rejected(f32[3], pad_width=((1, 1),), mode="EDGE", match="mode must be"),
    ],
)
def mirror_pad(data: Node, *, pad_width: Padding, mode: str = "SYMMETRIC") -> Node:
    """Pad with a mirror image of `data`, which repeats the edge unless the mode is "REFLECT"."""
    require_one_of("mode", mode, ("SYMMETRIC", "REFLECT"))
    return ops.pad(data, 0, padding=_amounts("pad_width", pad_width), mode=mode.lower())


def _amounts(name: str, pairs: Padding) -> Padding:
    pairs = checked_pairs(name, pairs)
    require(scalar.all_of(n >= 0 for pair in pairs for n in pair), f"{name} cannot be negative")
    return pairs


def _dilate_reference(x: Array, *, strides: Sequence[int], dilation_value: float) -> Array:
    for axis, step in enumerate(strides):
        x = np.insert(x, np.repeat(np.arange(1, x.shape[axis]), step - 1), dilation_value, axis)
    return x


@composite(
    name="nn.dilate",
    reference=_dilate_reference,
    samples=[sample(f32["n", 3], strides=(2, 3), dilation_value=1.5), sample(i32[2, 3], strides=(1, 2))],
)
def dilate(data: Node, *, strides: tuple[int, ...], dilation_value: float = 0.0) -> Node:
    """Move the elements `strides` apart, and fill the gaps with `dilation_value`."""
    return ops.dilate(data, dilation_value, strides=strides)


def _depth_to_space_reference(x: Array, *, block_size: int, layout: str, mode: str) -> Array:
    x, b = relaid(x, layout, "NCHW"), block_size
    n, c, h, w = len(x), x.shape[1] // b**2, *x.shape[2:]
    split, letters = ((n, b, b, c, h, w), "NyxCHW") if mode == "DCR" else ((n, c, b, b, h, w), "NCyxHW")
    return relaid(relaid(x.reshape(split), letters, "NCHyWx").reshape(n, c, h * b, w * b), "NCHW", layout)


@composite(
    name="nn.depth_to_space",
    reference=_depth_to_space_reference,
    samples=[
        sample(f32["n", 8, 2, 3], block_size=2),
        sample(i32[1, 2, 3, 8], block_size=2, layout="NHWC", mode="CRD"),
        rejected(f32[1, 6, 2, 2], block_size=2, match="6 channels"),
    ],
)
def depth_to_space(data: Node, *, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Node:
    """Spread the channels over square blocks of pixels. In the mode "CRD" a block's channels are adjacent."""
    require_one_of("mode", mode, ("DCR", "CRD"))
    y = ops.depth_to_space(relayout(data, layout, "NCHW"), blocks=(block_size,) * 2, by_channel=mode == "CRD")
    return relayout(y, "NCHW", layout)


def _space_to_depth_reference(x: Array, *, block_size: int, layout: str) -> Array:
    x, b = relaid(x, layout, "NCHW"), block_size
    return relaid(np.concatenate([x[..., i::b, j::b] for i, j in np.ndindex(b, b)], 1), "NCHW", layout)


@composite(
    name="nn.space_to_depth",
    reference=_space_to_depth_reference,
    samples=[
        sample(f32["n", 2, 4, 6], block_size=2),
        sample(i32[1, 3, 6, 2], block_size=3, layout="NHWC"),
        rejected(f32[1, 1, 4, 3], block_size=2, match="does not divide"),
    ],
)
def space_to_depth(data: Node, *, block_size: int, layout: str = "NCHW") -> Node:
    """Make channels of square blocks of pixels. It undoes `nn.depth_to_space` in the mode "DCR"."""
    return relayout(
        ops.space_to_depth(relayout(data, layout, "NCHW"), blocks=(block_size,) * 2), "NCHW", layout
    )


def _on_every_axis(data: Node, blocks: Sequence[int], **margins: Padding) -> tuple[list[int], Padding]:
    """Blocks for all the axes after the batch, and margins for all the axes."""
    require_one_per_axis(len(blocks), **margins)
    rest = len(dims(data, min_rank=1 + len(blocks))) - 1 - len(blocks)
    return [*blocks, *[1] * rest], ((0, 0), *_amounts(*margins.popitem()), *[(0, 0)] * rest)


def _places(blocks: Sequence[int]) -> list[tuple[slice, ...]]:
    """For references: what selects each place in a block."""
    return [(slice(None), *map(slice, place, [None] * len(blocks), blocks)) for place in np.ndindex(*blocks)]


def _space_to_batch_reference(x: Array, *, block_shape: Any, paddings: Any, pad_value: float) -> Array:
    x = np.pad(x, [(0, 0), *paddings, *[(0, 0)] * (x.ndim - 1 - len(paddings))], constant_values=pad_value)
    return np.concatenate([x[place] for place in _places(block_shape)])


@composite(
    name="nn.space_to_batch_nd",
    reference=_space_to_batch_reference,
    samples=[
        sample(f32["n", 3, 4, 2], block_shape=(2, 3), paddings=((1, 0), (1, 1)), pad_value=1.5),
        sample(i32[2, 4], block_shape=(2,), paddings=((0, 0),)),
        rejected(f32[1, 3], block_shape=(2,), paddings=((0, 0),), match="does not divide"),
    ],
)
def space_to_batch_nd(
    data: Node, *, block_shape: tuple[int, ...], paddings: Padding, pad_value: float = 0
) -> Node:
    """Pad the axes after the first, and make a batch of each place in their blocks."""
    blocks, padding = _on_every_axis(data, block_shape, paddings=paddings)
    batch_as_channels = ops.unsqueeze(ops.pad(data, pad_value, padding=padding), axes=(0,))
    return ops.squeeze(ops.space_to_depth(batch_as_channels, blocks=blocks), axes=(0,))


def _batch_to_space_reference(x: Array, *, block_shape: Any, crops: Any) -> Array:
    places, end = _places(block_shape), 1 + len(block_shape)
    y = np.empty((len(x) // len(places), *np.multiply(x.shape[1:end], block_shape), *x.shape[end:]), x.dtype)
    for place, part in zip(places, np.split(x, len(places)), strict=True):
        y[place] = part
    return y[:, *(slice(a, n - b) for n, (a, b) in zip(y.shape[1:end], crops, strict=True))]


@composite(
    name="nn.batch_to_space_nd",
    reference=_batch_to_space_reference,
    samples=[
        sample(f32[12, 2, 2, "c"], block_shape=(2, 3), crops=((1, 0), (1, 2))),
        rejected(f32[3, 2], block_shape=(2,), crops=((0, 0),), match="do not divide"),
        rejected(f32[2, 2], block_shape=(2,), crops=((-1, 0),), match="cannot be negative"),
    ],
)
def batch_to_space_nd(data: Node, *, block_shape: tuple[int, ...], crops: Padding) -> Node:
    """Undo `nn.space_to_batch_nd`."""
    blocks, margins = _on_every_axis(data, block_shape, crops=crops)
    y = ops.squeeze(ops.depth_to_space(ops.unsqueeze(data, axes=(0,)), blocks=blocks), axes=(0,))
    return ops.pad(y, 0, padding=[(-before, -after) for before, after in margins])


@composite(
    name="nn.fifo_buffer",
    reference=lambda x, buffer, axis: np.delete(
        np.concatenate([buffer, x], axis), range(x.shape[axis]), axis
    ),
    samples=[sample(f32[2, 2], f32[2, "n"], axis=1), rejected(f32[4], f32[3], axis=0, match="longer than")],
)
def fifo_buffer(data: Node, buffer: Node, *, axis: int) -> Node:
    """`buffer` with `data` pushed onto its end along `axis`, and as much dropped from its start."""
    joined, axis = ops.concatenate(buffer, data, axis=axis), axis_of(axis, data.rank)
    pushed = data.shape[axis]
    require(pushed <= buffer.shape[axis], f"data is longer than buffer on axis {axis}")
    starts = [pushed if other == axis else 0 for other in range(data.rank)]
    return ops.slice_(joined, starts=starts, sizes=buffer.shape, steps=[1] * data.rank)
