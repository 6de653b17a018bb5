"""Reading images [n, c, *image] at coordinates that another tensor holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, DType, dtype_of, int64
from baton.graph import Node, between, constant, f16, f32, f64, i32, rejected, sample
from baton.ops.activations import clip
from baton.ops.binary import add, floor_mod, maximum, minimum, multiply, subtract
from baton.ops.convolution import SAME, conv
from baton.ops.core import composite
from baton.ops.creation import extent_as_value, iota
from baton.ops.elementwise import FLOATS, as_dtype, wide_floats
from baton.ops.indexing import take
from baton.ops.interpolation import (
    MODES,
    Taps,
    blending_dtype,
    inside_reference,
    nearest_inside,
    rounded_reference,
    rounded_to,
    taps_reference,
    weighted,
    weighted_take,
)
from baton.ops.shape import reshape, unsqueeze
from baton.ops.unary import rint
from baton.ops.windows import Padding, Window
from baton.scalar import Extent
from baton.tensor import dims, require, require_equal, require_one_of, require_shape, same_dtype, show

_PADDINGS = ("zeros", "border", "reflection")


def _sample(x: Node, axes: Sequence[Taps]) -> Node:
    """[n, c, points], given the taps [n, points, taps] on each axis of the image. Outside it is zero."""
    batch, channels, *image = x.shape
    require(scalar.all_of(n > 0 for n in image), f"the image {show(image)} has no pixels to sample")
    positions: Node = constant(0, int64)
    weights: Node = constant(1, x.dtype)
    for k, (taps, n) in enumerate(zip(axes, image, strict=True)):
        others = [2 + other for other in range(len(image)) if other != k]
        indices = unsqueeze(nearest_inside(taps.positions, n), axes=others)
        positions = add(multiply(positions, extent_as_value(n, int64)), indices)
        weights = multiply(weights, unsqueeze(as_dtype(taps.within(n).weights, x.dtype), axes=others))
    table = (*positions.shape[:2], scalar.volume(positions.shape[2:]))
    pixels = reshape(x, shape=(batch, channels, scalar.volume(image)))
    return weighted_take(pixels, reshape(positions, shape=table), reshape(weights, shape=table), axis=2)


def _sample_reference(x: Array, axes: Iterable[Iterable[tuple[Array, Array]]]) -> Array:
    """[n, c, *points] in float64, given the positions and weights [n, *points] of the taps on each axis."""
    total: Any = 0
    for corner in itertools.product(*axes):
        indices, inside = zip(*map(inside_reference, (p for p, _ in corner), x.shape[2:]), strict=True)
        weights = np.prod(np.where(inside, [w for _, w in corner], 0), 0)
        values = x[np.indices(weights.shape, sparse=True)[0], :, *indices].astype(np.float64)
        total = total + weighted(values, weights[..., None])
    return np.asarray(np.moveaxis(total, -1, 1))


def _grid_sample_reference(x: Array, grid: Array, *, mode: str, padding: str, align_corners: bool) -> Array:
    def padded(c: Array, n: int) -> Array:
        if padding == "reflection":
            low, span = (0, max(n - 1, 1)) if align_corners else (-0.5, n)
            turns, rest = np.divmod(np.abs(c - low), span)
            c = low + np.where(turns % 2, span - rest, rest)
        return c if padding == "zeros" else np.clip(c, 0, n - 1)

    def taps(g: Array, n: int) -> list[tuple[Array, Array]]:
        c = (g + 1) * (n - 1) / 2 if align_corners else ((g + 1) * n - 1) / 2
        if mode == "nearest":
            return [(np.rint(padded(c, n)), np.ones_like(c))]
        return [(padded(positions, n), weights) for positions, weights in taps_reference(c, mode)]

    by_axis = np.moveaxis(grid.astype(dtype_of(grid.dtype).accumulator.numpy), -1, 0)[::-1]
    return rounded_reference(_sample_reference(x, map(taps, by_axis, x.shape[2:])), dtype_of(x.dtype))


def _grid_taps(g: Node, extent: Extent, mode: str, padding: str, align_corners: bool) -> Taps:
    last = extent_as_value(extent - 1, g.dtype)
    low, span = (0.0, last) if align_corners else (-0.5, extent_as_value(extent, g.dtype))

    def padded(c: Node) -> Node:
        if padding == "reflection":
            period = multiply(maximum(span, 1), 2)
            phase = floor_mod(subtract(c, low), period)
            c = add(minimum(phase, subtract(period, phase)), low)
        return c if padding == "zeros" else clip(c, 0, last)

    coordinates = add(multiply(multiply(add(g, 1), span), 0.5), low)
    if mode == "nearest":
        return Taps(unsqueeze(rint(padded(coordinates)), axes=(-1,)), constant(1, g.dtype))
    taps = Taps.around(coordinates, mode)
    return Taps(padded(taps.positions), taps.weights)


@composite(
    reference=_grid_sample_reference,
    samples=[
        *(
            sample(f32[2, 2, 3, 4], f32[2, 2, 5, 2], mode=mode, padding=padding, align_corners=aligned)
            for (mode, padding), aligned in zip(
                itertools.product(MODES, _PADDINGS), itertools.cycle([False, True])
            )
        ),
        sample(f16["n", 1, "w"], f16["n", "m", 1], padding="reflection"),
        sample(f64[1, 2, 2, 1, 3], f64[1, 2, 2, 2, 3], padding="reflection", align_corners=True),
        sample(i32[1, 1, 3, 3], between(f32[1, 2, 2, 2], -1, 1), mode="nearest"),
        sample(f32[1, 1, 3], np.array([[[np.nan], [np.inf], [-1e30]]], np.float32)),
        rejected(f32[1, 1, 3, 3], f32[1, 2, 2, 3], match="grid has shape"),
        rejected(f32[1, 1, 3], f32[1, 2, 1], padding="wrap", match="padding must be one of"),
    ],
)
def grid_sample(
    x: Node, grid: Node, *, mode: str = "linear", padding: str = "zeros", align_corners: bool = False
) -> Node:
    """Interpolate `x` at the points of `grid` [n, *points, axes], whose coordinates begin with the last axis.

    -1 and 1 are the edges of the image, or with `align_corners` the centres of its outermost pixels.
    """
    (batch, channels, *image), points = dims(x, min_rank=3), dims(grid, rank=x.rank)[1:-1]
    require_shape(grid, (batch, *points, len(image)), "grid")
    require_one_of("mode", mode, MODES)
    require_one_of("padding", padding, _PADDINGS)
    rows = reshape(*wide_floats(grid), shape=(batch, scalar.volume(points), len(image)))
    axes = [
        _grid_taps(take(rows, constant(-1 - k), axis=2), n, mode, padding, align_corners)
        for k, n in enumerate(image)
    ]
    sampled = _sample(as_dtype(x, blending_dtype(x.dtype)), axes)
    return rounded_to(reshape(sampled, shape=(batch, channels, *points)), x.dtype)


def deformable_conv_reference(
    x: Array, w: Array, offsets: Array, mask: Any = None, *, groups: int, offset_groups: int, **geometry: Any
) -> Array:
    (batch, channels, *image), (filters, depth, *size) = x.shape, w.shape
    window: Any = Window.of(size, **geometry)
    output, planes, area = offsets.shape[2:], batch * offset_groups, math.prod(size)
    shifts = offsets.astype(dtype_of(x.dtype).accumulator.numpy).reshape(planes, *size, len(size), *output)
    taps, places = np.split(np.indices((*size, *output)), 2)
    axes = []
    for k, shift in enumerate(np.moveaxis(shifts, 1 + len(size), 0)):
        regular = places[k] * window.strides[k] + taps[k] * window.dilation[k] - window.padding[k][0]
        axes.append(taps_reference(regular.astype(shift.dtype) + shift, "linear"))
    columns = _sample_reference(x.reshape(planes, channels // offset_groups, *image), axes)
    if mask is not None:
        columns *= mask.astype(np.float64).reshape(planes, 1, *size, *output)
    rows = w.astype(np.float64).reshape(groups, filters // groups, depth * area)
    result = rows @ columns.reshape(batch, groups, depth * area, math.prod(output))
    return np.asarray(result.reshape(batch, filters, *output).astype(x.dtype))


def _steps(extent: Extent, step: int, axis: int, rank: int, dtype: DType) -> Node:
    steps = multiply(iota(extent=extent, dtype=dtype), step)
    return reshape(steps, shape=(extent,) + (1,) * (rank - 1 - axis))


@composite(
    reference=deformable_conv_reference,
    samples=[
        sample(f32[1, 2, 3, 4], f32[3, 2, 3, 3], f32[1, 18, 3, 4], padding=SAME),
        sample(
            f32["n", 4, 5],
            f32[2, 2, 2],
            f32["n", 4, 2],
            f32["n", 4, 2],
            strides=(2,),
            groups=2,
            offset_groups=2,
        ),
        sample(f16[1, 1, 3, 4], f16[2, 1, 2, 1], f16[1, 4, 1, 4], dilation=(2, 1)),
        rejected(f32[1, 2, 4], f32[3, 2, 3], f32[1, 3, 4], match="offsets has shape"),
    ],
)
def deformable_conv(
    x: Node,
    w: Node,
    offsets: Node,
    mask: Node | None = None,
    *,
    strides: tuple[int, ...] | None = None,
    padding: Padding | None = None,
    dilation: tuple[int, ...] | None = None,
    groups: int = 1,
    offset_groups: int = 1,
) -> Node:
    """`conv` whose taps are moved by `offsets` [n, offset_groups * taps * axes, *output].

    They interpolate linearly, with zeros around the image, and are scaled by `mask` [n, offset_groups * taps,
    *output].
    """
    (batch, channels, *image), (filters, depth, *size) = dims(x, min_rank=3), dims(w, rank=x.rank)
    wide = same_dtype(x, w, offsets, mask or x, kinds=FLOATS).accumulator
    require(offset_groups > 0, f"offset_groups must be positive, not {offset_groups}")
    require_equal(
        channels % offset_groups, 0, f"{channels} channels do not divide into {offset_groups} groups"
    )
    require_equal(channels, depth * groups, f"x has {channels} channels but w expects {depth * groups}")
    window, rank = Window.of(size, strides, padding, dilation), len(size)
    output, planes, area = window.output_shape(image), batch * offset_groups, scalar.volume(size)
    require_shape(offsets, (batch, offset_groups * area * rank, *output), "offsets")

    shifts = reshape(as_dtype(offsets, wide), shape=(planes, *size, rank, *output))
    points, axes = area * scalar.volume(output), []
    for k in range(rank):
        taps = _steps(size[k], window.dilation[k], k, 2 * rank, wide)
        places = _steps(output[k], window.strides[k], rank + k, 2 * rank, wide)
        regular = subtract(add(taps, places), extent_as_value(window.padding[k][0], wide))
        moved = add(regular, take(shifts, constant(k), axis=1 + rank))
        axes.append(Taps.around(reshape(moved, shape=(planes, points)), "linear"))
    columns = _sample(reshape(as_dtype(x, wide), shape=(planes, channels // offset_groups, *image)), axes)
    if mask:
        require_shape(mask, (batch, offset_groups * area, *output), "mask")
        columns = multiply(columns, reshape(as_dtype(mask, wide), shape=(planes, 1, points)))
    rows = reshape(as_dtype(w, wide), shape=(filters, depth * area) + (1,) * rank)
    return as_dtype(
        conv(reshape(columns, shape=(batch, channels * area, *output)), rows, groups=groups), x.dtype
    )
