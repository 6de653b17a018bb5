"""The transpose of a convolution: as a convolution, or as a product whose terms are then added up."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, dtype_of
from baton.base.errors import InputError
from baton.graph import (
    Call,
    Constant,
    Fusion,
    Module,
    Node,
    TensorType,
    f16,
    f32,
    f64,
    i32,
    rejected,
    sample,
    walk,
)
from baton.graph.interpreter import Interpreter
from baton.ops.blocks import depth_to_space, dilate, space_to_depth
from baton.ops.convolution import SAME, conv
from baton.ops.core import composite, op
from baton.ops.elementwise import as_dtype, wide_floats
from baton.ops.gradients import shaped_like
from baton.ops.linear import matmul
from baton.ops.padding import pad
from baton.ops.shape import require_one_per_axis, reshape, transpose
from baton.ops.slicing import flip, slice_
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, compute, dims, require, require_equal, same_dtype, show, sum_over

_MOST_GROWTH = 16
"""From weights of two bits to float32."""

_MOST_PHASES = 8


def _reference(
    x: Array,
    w: Array,
    *,
    groups: int,
    padding: Any,
    output_padding: Any,
    is_finite: bool = False,
    **steps: Any,
) -> Array:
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


def _overlap_add_reference(x: Array, *, strides: tuple[int, ...], dilation: tuple[int, ...]) -> Array:
    size, image = x.shape[2 : 2 + len(strides)], x.shape[2 + len(strides) :]
    shape = np.subtract(image, 1) * strides + np.subtract(size, 1) * dilation + 1
    total = np.zeros((*x.shape[:2], *shape), dtype_of(x.dtype).accumulator.numpy)
    for tap in np.ndindex(*size):
        axes = zip(tap, dilation, image, strides, strict=True)
        total[:, :, *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes)] += x[:, :, *tap]
    return total.astype(x.dtype)


def _overlap_add_gradient(
    g: Node, y: Node, x: Node, *, strides: tuple[int, ...], dilation: tuple[int, ...]
) -> list[Node]:
    window, pixels = Window.of(x.shape[2 : g.rank], strides, None, dilation), range(2, g.rank)
    spans = ops.sliding_window(g, axes=pixels, sizes=window.reach, strides=strides)
    sizes, steps = (*spans.shape[: g.rank], *window.size), (*[1] * g.rank, *dilation)
    taps = slice_(spans, starts=[0] * x.rank, sizes=sizes, steps=steps)
    return [shaped_like(transpose(taps, axes=(0, 1, *range(g.rank, x.rank), *pixels)), x)]


@op(
    fusion=Fusion.REDUCTION,
    reference=_overlap_add_reference,
    gradient=_overlap_add_gradient,
    samples=[
        sample(f32[1, 2, 3, 2, 4, 9], strides=(2, 1), dilation=(1, 3)),
        sample(f64["n", 2, 2, "w"], strides=(3,), dilation=(1,)),
        rejected(f32[1, 2, 3], strides=(1,), dilation=(1,), match="rank"),
    ],
)
def overlap_add(x: Tensor, *, strides: tuple[int, ...], dilation: tuple[int, ...]) -> Tensor:
    """Lay down the window of each pixel of `x` [n, c, *window, *image], `strides` apart, and add them up."""
    count, dtype = len(strides), same_dtype(x, kinds="int uint float")
    batch, channels, *rest = dims(x, rank=2 + 2 * count)
    window, image = Window.of(rest[:count], strides, None, dilation), rest[count:]
    require(scalar.all_of(n > 0 for n in image), f"the image {show(image)} has no pixels")

    def element(n: Expr, c: Expr, *output: Expr) -> Expr:
        def term(*tap: Expr) -> Expr:
            corner = [(o - t * d, s) for o, t, d, s in zip(output, tap, dilation, strides, strict=True)]
            pixel = [i // s for i, s in corner]
            is_there = scalar.all_of((i % s).eq(0) for i, s in corner) & scalar.in_range(pixel, image)
            return scalar.select(is_there, x[n, c, *tap, *pixel], 0).cast(dtype.accumulator)

        return sum_over(window.size, term).cast(dtype)

    return compute((batch, channels, *_covered(image, window)), element)


def _covered(image: Sequence[Extent], window: Window) -> list[Extent]:
    return [(n - 1) * s + reach for n, s, reach in zip(image, window.strides, window.reach, strict=True)]


def _by_product(x: Node, w: Node, groups: int, window: Window, removed: Padding) -> Node:
    """With just the multiplications that are written."""
    (batch, channels, *image), depth = x.shape, w.shape[1]
    pixels, weights = wide_floats(x, w)
    weights = reshape(weights, shape=(groups, channels // groups, scalar.volume(w.shape[1:])))
    pixels = reshape(pixels, shape=(batch, groups, channels // groups, scalar.volume(image)))
    terms = matmul(transpose(weights, axes=(0, 2, 1)), pixels)
    terms = reshape(terms, shape=(batch, groups * depth, *window.size, *image))
    y = as_dtype(overlap_add(terms, strides=window.strides, dilation=window.dilation), x.dtype)
    return pad(y, 0, padding=((0, 0), (0, 0), *((-before, -after) for before, after in removed)))


def _by_phases(
    x: Node, w: Node, groups: int, window: Window, removed: Padding, image: Sequence[Extent]
) -> Node:
    """The taps that are a stride apart make one position in each stride, as a convolution of their own."""
    parts, steps = [], (1, 1, *window.strides)
    for phase in np.ndindex(*map(min, map(int, window.size), window.strides)):
        axes = list(zip(phase, window.strides, strict=True))
        sizes = [scalar.ceildiv(n - first, step) for n, (first, step) in zip(window.size, axes, strict=True)]
        taps = slice_(w, starts=[0, 0, *phase], sizes=[*w.shape[:2], *sizes], steps=steps)
        # The outputs that would be removed are not computed, as far as less padding can see to that.
        skipped = [
            min(max(-((first - before) // step), 0), int(n) - 1) if isinstance(before, int) else 0
            for (first, step), (before, _), n in zip(axes, removed, sizes, strict=True)
        ]
        part = conv_transpose(x, taps, padding=[(n, 0) for n in skipped], groups=groups, is_finite=True)
        part = dilate(part, 0, strides=steps)
        starts = [
            n * step + first - before
            for n, (first, step), (before, _) in zip(skipped, axes, removed, strict=True)
        ]
        padding = [(start, n - start - m) for start, n, m in zip(starts, image, part.shape[2:], strict=True)]
        parts.append(pad(part, 0, padding=[(0, 0), (0, 0), *padding]))
    return functools.reduce(ops.add, parts)


def _has_few_phases(window: Window) -> bool:
    """Each phase is a kernel of its own, so many would take long to compile."""
    if set(window.dilation) != {1} or not all(isinstance(n, int) for n in window.size):
        return False
    return math.prod(map(min, map(int, window.size), window.strides)) <= _MOST_PHASES


def _overlaps(window: Window) -> bool:
    return any(int(n) > stride for n, stride in zip(window.reach, window.strides, strict=True))


def gains_by_finite_weights(window: Window) -> bool:
    """Return whether `conv_transpose` is faster with `is_finite`, and not just different."""
    if not all(isinstance(n, int) for n in window.size) or not _overlaps(window):
        return False
    axes = zip(window.size, window.strides, window.dilation, strict=True)
    return _has_few_phases(window) or all(_Axis.of(*axis, 0, 0).spread == 1 for axis in axes)


def _is_known_finite(w: Node) -> bool:
    """Weights that are normalised or dequantised from constants are worked out, if that is quick."""
    if not w.dtype.is_float:
        return True
    nodes = list(walk(w))
    room = _MOST_GROWTH * sum(n.value.nbytes for n in nodes if isinstance(n, Constant))
    if not all(isinstance(n, Constant) or _is_quick(n, room) for n in nodes):
        return False
    try:
        return bool(np.isfinite(Interpreter(Module({})).evaluate(w, {})).all())
    except InputError:
        return False


def _is_quick(n: Node, room: int) -> bool:
    if not (isinstance(n, Call) and isinstance(n.type, TensorType) and n.op.reference) or n.attrs.symbols:
        return False
    return isinstance(n.type.bytes, int) and n.type.bytes <= room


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
        sample(f32["n", 2, 3, "w"], f32[2, 3, 1, 2], strides=(2, 3), padding=((1, 0), (2, -1))),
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
    is_finite: bool = False,
) -> Node:
    """Add up a copy of `w` [c, f / groups, *window] for each pixel of `x` [n, c, *image], `strides` apart.

    `padding`, which may be negative, is removed from the result, and `output_padding` is added at its end.
    With `is_finite`, the caller vouches that every weight is finite.
    """
    channels, (w_channels, _, *size) = dims(x, min_rank=3)[1], dims(w, rank=x.rank)
    require(groups > 0, f"groups must be positive, not {groups}")
    require_equal(channels, w_channels, f"x has {channels} channels but w expects {w_channels}")
    require_equal(channels % groups, 0, f"{channels} channels do not divide into {groups} groups")
    window = Window.of(size, strides, None, dilation)
    padding, output_padding = padding or window.padding, output_padding or (0,) * len(size)
    require_one_per_axis(len(size), padding=padding, output_padding=output_padding)
    same_dtype(x, w, kinds="int uint float")
    removed = tuple([(a, b - extra) for (a, b), extra in zip(padding, output_padding, strict=True)])
    left = [n - a - b for n, (a, b) in zip(_covered(x.shape[2:], window), removed, strict=True)]
    require(scalar.all_of(n > 0 for n in x.shape[2:]), f"the image {show(x.shape[2:])} has no pixels")
    require(scalar.all_of(n > 0 for n in left), f"the padding leaves an image of {show(left)}")
    geometry = zip(size, window.strides, window.dilation, removed, strict=True)
    axes = [_Axis.of(n, s, d, *ends) for n, s, d, ends in geometry]

    # A convolution is faster, but multiplies the weights by the zeros around and between the pixels.
    meets_zeros = any(axis.spread > 1 or axis.padding != (0, 0) for axis in axes)
    has_phases = any(axis.spread > 1 for axis in axes) and _has_few_phases(window)
    if meets_zeros and not (is_finite or (has_phases and not _overlaps(window)) or _is_known_finite(w)):
        return _by_product(x, w, groups, window, removed)
    if has_phases:
        return _by_phases(x, w, groups, window, removed, left)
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
