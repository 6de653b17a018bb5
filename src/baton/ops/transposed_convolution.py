"""The transpose of a convolution, as a convolution."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, dtype_of
from baton.graph import Node, f16, f32, f64, i32, rejected, sample
from baton.ops.blocks import depth_to_space, dilate, space_to_depth
from baton.ops.convolution import SAME, conv
from baton.ops.core import composite
from baton.ops.padding import pad
from baton.ops.shape import require_one_per_axis, reshape, transpose
from baton.ops.slicing import flip
from baton.ops.windows import Padding, Window
from baton.scalar import Extent
from baton.tensor import dims, require, require_equal


def _reference(x: Array, w: Array, *, groups: int, padding: Any, output_padding: Any, **steps: Any) -> Array:
    (batch, channels, *image), (_, depth, *size) = x.shape, w.shape
    window: Any = Window.of(size, **steps)
    wide = dtype_of(x.dtype).accumulator.numpy
    pixels = x.astype(wide).reshape(batch, groups, channels // groups, math.prod(image))
    spans = (np.array(image) - 1) * window.strides + 1
    full = np.zeros((batch, groups * depth, *(spans + window.reach - 1)), wide)
    for tap in np.ndindex(*size):
        weights = w[:, :, *tap].astype(wide).reshape(groups, channels // groups, depth)
        first = np.multiply(tap, window.dilation)
        under = map(slice, first, first + spans, window.strides)
        full[:, :, *under] += (weights.swapaxes(1, 2) @ pixels).reshape(batch, groups * depth, *image)
    added = -np.array(padding or window.padding)
    added[:, 1] += output_padding or 0
    result = pad.reference(full, 0, padding=[(0, 0), (0, 0), *added], mode="constant")  # type: ignore[misc]
    return np.asarray(result).astype(x.dtype)


@dataclass(frozen=True)
class _Axis:
    """How a convolution does the work along one axis.

    Where the stride divides the window, each position within a stride, or phase, has a small filter of its
    own. Elsewhere the input is spread out with zeros, which wastes the products with those.
    """

    phases: int
    spread: int
    padding: tuple[Extent, ...]
    trim: tuple[Extent, ...]
    """What `pad` must do to the result, where less padding cannot."""

    @staticmethod
    def of(size: Extent, stride: int, dilation: int, *removed: Extent) -> _Axis:
        phases = stride if dilation == 1 and isinstance(size, int) and size % stride == 0 else 1
        full = (size // phases - 1) * dilation
        saved = [scalar.as_extent(scalar.minimum(amount // phases, full)) for amount in removed]
        trim = [scalar.as_extent(n * phases - amount) for n, amount in zip(saved, removed, strict=True)]
        return _Axis(phases, stride // phases, tuple([full - n for n in saved]), tuple(trim))


def _filters(w: Node, groups: int, phases: tuple[int, ...]) -> Node:
    """The filters of the convolution: one for each channel of the result and each phase."""
    if math.prod(phases) > 1:
        w = space_to_depth(w, blocks=phases, by_channel=True)
    channels, depth, *size = w.shape
    grouped = reshape(flip(w, axes=range(2, w.rank)), shape=(groups, channels // groups, depth, *size))
    swapped = transpose(grouped, axes=(0, 2, 1, *range(3, grouped.rank)))
    return reshape(swapped, shape=(groups * depth, channels // groups, *size))


@composite(
    reference=_reference,
    samples=[
        sample(f32[1, 2, 3, 4], f32[2, 3, 3, 3], padding=SAME),
        sample(f32["n", 2, "h", "w"], f32[2, 3, 4, 4], strides=(2, 2), padding=SAME),
        sample(f32[1, 4, 3, 3], f32[4, 3, 3, 2], strides=(2, 2), output_padding=(1, 1), groups=2),
        sample(f32[2, 2, "w"], f32[2, 1, 2], strides=(3,), dilation=(2,), padding=((4, 0),)),
        sample(f32[1, 1, 5], f32[1, 2, 2], strides=(2,), padding=((3, -3),)),
        sample(f64[1, 2, 2, 2, 2], f64[2, 1, 2, 1, 3], strides=(2, 2, 1)),
        sample(f16[1, 2, 3], f16[2, 2, 3]),
        sample(i32[0, 2, 3], i32[2, 2, 3], strides=(3,)),
        rejected(f32[1, 3, 4], f32[2, 3, 3], match="3 channels"),
        rejected(f32[1, 3, 4], f32[3, 3, 3], groups=2, match="2 groups"),
    ],
)
def conv_transpose(
    x: Node,
    w: Node,
    *,
    strides: tuple[int, ...] | None = None,
    padding: Padding | None = None,
    dilation: tuple[int, ...] | None = None,
    groups: int = 1,
    output_padding: tuple[Extent, ...] | None = None,
) -> Node:
    """Add up a copy of `w` [c, f / groups, *window] for each pixel of `x` [n, c, *image], `strides` apart.

    `padding`, which may be negative, is removed from the result, and `output_padding` is added at its end.
    """
    channels, (w_channels, _, *size) = dims(x, min_rank=3)[1], dims(w, rank=x.rank)
    require(groups > 0, f"groups must be positive, not {groups}")
    require_equal(channels, w_channels, f"x has {channels} channels but w expects {w_channels}")
    require_equal(channels % groups, 0, f"{channels} channels do not divide into {groups} groups")
    window = Window.of(size, strides, None, dilation)
    padding, output_padding = padding or window.padding, output_padding or (0,) * len(size)
    require_one_per_axis(len(size), padding=padding, output_padding=output_padding)
    geometry = zip(size, window.strides, window.dilation, padding, output_padding, strict=True)
    axes = [_Axis.of(n, s, d, before, after - extra) for n, s, d, (before, after), extra in geometry]

    if any(axis.spread > 1 for axis in axes):
        x = dilate(x, 0, strides=(1, 1, *(axis.spread for axis in axes)))
    phases = tuple([axis.phases for axis in axes])
    y: Node = conv(
        x, _filters(w, groups, phases), padding=[a.padding for a in axes], dilation=dilation, groups=groups
    )
    if math.prod(phases) > 1:
        y = depth_to_space(y, blocks=phases, by_channel=True)
    if any(axis.trim != (0, 0) for axis in axes):
        y = pad(y, 0, padding=((0, 0), (0, 0), *(axis.trim for axis in axes)))
    return y
