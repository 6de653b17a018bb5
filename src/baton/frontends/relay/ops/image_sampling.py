"""Relay's operators that read images in boxes, on grids and at displacements."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, dtype_of
from baton.frontends.relay.ops.geometry import (
    Ints,
    per_axis,
    plain,
    relaid,
    relayout,
    under_windows,
    window_of,
)
from baton.frontends.relay.ops.image_resizing import MODES
from baton.frontends.relay.ops.nn_operands import in_out_dtype, with_out_dtype
from baton.frontends.relay.ops.vocabulary import composite
from baton.frontends.windows import taps_of
from baton.graph import Node, between, constant, f16, f32, i32, rejected, sample, u8
from baton.ops.elementwise import as_dtype, in_float64, wide_floats
from baton.ops.interpolation import Taps, blending_dtype, is_within, rounded_reference, rounded_to
from baton.ops.resizing import CROP, crop_coordinates, resize_reference
from baton.tensor import dims, require, require_one_of, require_shape


def _crop_reference(x: Array, boxes: Array, indices: Array, *, layout: str, **attrs: Any) -> Array:
    x, dtype = relaid(x, layout, "NCHW"), dtype_of(attrs["out_dtype"] or x.dtype)
    sizes = per_axis("crop_size", attrs["crop_size"], 2)
    how = {
        **ops.resize.defaults,
        "axes": (1, 2),
        "sizes": sizes,
        "mode": MODES[attrs["method"]],
        "coordinates": CROP,
        "rounding": "round_prefer_ceil",
        "extrapolation": attrs["extrapolation_value"],
    }
    assert ops.take.reference is not None
    images = ops.take.reference(x, indices, axis=0).astype(blending_dtype(dtype_of(x.dtype)).numpy)
    crops = np.empty((len(boxes), x.shape[1], *sizes), images.dtype)
    for crop, image, box in zip(crops, images, boxes, strict=True):
        crop[...] = resize_reference(image, None, box.reshape(2, 2), **how)
    return relaid(rounded_reference(crops, dtype, np.trunc), "NCHW", layout)


_BOXES = between(f32[3, 4], -0.2, 1.2), between(i32[3], 0, 2)


@composite(
    name="image.crop_and_resize",
    reference=_crop_reference,
    samples=[
        sample(f32[2, 2, 5, "w"], *_BOXES, crop_size=(3, 4), layout="NCHW", extrapolation_value=7),
        sample(u8[2, 5, 4, 2], *_BOXES, crop_size=(1, 3), layout="NHWC", method="nearest_neighbor"),
        sample(u8[2, 1, 4, 4], *_BOXES, crop_size=(2, 2), layout="NCHW", out_dtype="float32"),
        rejected(
            f32[2, 1, 4, 4], f32[3, 5], i32[3], crop_size=(2, 2), layout="NCHW", match="boxes has shape"
        ),
    ],
)
def crop_and_resize(
    data: Node,
    boxes: Node,
    box_indices: Node,
    *,
    crop_size: Ints,
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    out_dtype: str | None = None,
) -> Node:
    """Resize each box (top, left, bottom, right), given as fractions of the image that its index names."""
    require_one_of("method", method, ("bilinear", "nearest_neighbor"))
    (count,) = dims(box_indices, rank=1)
    require_shape(boxes, (count, 4), "boxes")
    y = as_dtype(ops.take(relayout(data, layout, "NCHW"), box_indices, axis=0), blending_dtype(data.dtype))
    inside: Node = constant(True)
    for k, size in enumerate(per_axis("crop_size", crop_size, 2)):
        extent, edges = y.shape[2 + k], [ops.take(boxes, constant([column]), axis=1) for column in (k, 2 + k)]
        require(extent > 0, "the images have no pixels")
        source = ops.reshape(crop_coordinates(extent, size, *edges), shape=(count, size))
        inside = ops.bitwise_and(inside, ops.unsqueeze(is_within(source, extent), axes=(1, 3 - k)))
        y = Taps.around(source if method == "bilinear" else ops.round_away(source), "linear").blend(y, 2 + k)
    y = ops.where(inside, y, extrapolation_value)
    return relayout(rounded_to(y, dtype_of(out_dtype or data.dtype), ops.trunc), "NCHW", layout)


@with_out_dtype
def _dilation_reference(x: Array, w: Array, *, data_layout: str, kernel_layout: str, **attrs: Any) -> Array:
    x, w = relaid(x, data_layout, "NCHW"), relaid(w, kernel_layout, "IHW")
    under = under_windows(
        x, window_of(w.shape[1:], attrs["strides"], attrs["padding"], attrs["dilations"]), 0
    )
    return relaid((under + w[:, None, None]).max((4, 5)), "NCHW", data_layout)


@composite(
    name="image.dilation2d",
    reference=_dilation_reference,
    samples=[
        sample(f32["n", 2, 5, 4], f32[2, 3, 2], strides=(2, 1), padding=1),
        sample(i32[1, 5, 5, 3], i32[2, 2, 3], dilations=(2, 1), data_layout="NHWC", kernel_layout="HWI"),
        rejected(f32[1, 2, 4, 4], f32[1, 2, 2], match="weight has shape"),
    ],
)
def dilation2d(
    data: Node,
    weight: Node,
    *,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str | None = "",
) -> Node:
    """The greatest of `data + weight` in each window of each channel, padding with zeros."""
    x, w = in_out_dtype(
        out_dtype, relayout(data, data_layout, "NCHW"), relayout(weight, kernel_layout, "IHW")
    )
    require_shape(w, (x.shape[1], *w.shape[1:]), "weight")
    under = taps_of(x, window_of(w.shape[1:], strides, padding, dilations), 0)
    y = ops.reduce_max(ops.add(under, ops.unsqueeze(w, axes=(1, 2))), axes=(4, 5))
    return relayout(y, "NCHW", data_layout)


@in_float64
def _affine_grid_reference(theta: Array, *, target_shape: Ints) -> Array:
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in per_axis("", target_shape, 2)), indexing="ij")
    by_x, by_y, shift = np.moveaxis(theta, -1, 0)[..., None, None]
    return np.asarray(by_x * x + by_y * y + shift)


@composite(
    accuracy=Accuracy.NORMWISE,
    name="image.affine_grid",
    reference=_affine_grid_reference,
    samples=[
        sample(f32["n", 2, 3], target_shape=(3, 4)),
        sample(f16[1, 2, 3], target_shape=(1, 2)),
        rejected(f32[1, 3, 3], target_shape=(2, 2), match="data has shape"),
    ],
)
def affine_grid(data: Node, *, target_shape: Ints) -> Node:
    """The grid [n, 2, h, w] that the matrices [n, 2, 3] make of points (x, y, 1), evenly from -1 to 1."""
    require_shape(data, (dims(data, rank=3)[0], 2, 3), "data")
    (theta,) = wide_floats(data)
    y, x = (
        constant(np.linspace(-1, 1, max(n, 0)), theta.dtype)
        for n in per_axis("target_shape", target_shape, 2)
    )
    by_x, by_y, shift = (ops.take(theta, constant([[k]]), axis=2) for k in range(3))
    rows = ops.add(ops.multiply(by_y, ops.unsqueeze(y, axes=(1,))), shift)
    return as_dtype(ops.add(ops.multiply(by_x, x), rows), data.dtype)


def _grid_sample_reference(x: Array, grid: Array, *, method: str, layout: str, **attrs: Any) -> Array:
    assert ops.grid_sample.reference is not None
    usual = plain(x.ndim - 2)
    how = {
        "mode": method.removeprefix("bi"),
        "padding": attrs["padding_mode"],
        "align_corners": attrs["align_corners"],
    }
    return relaid(
        ops.grid_sample.reference(relaid(x, layout, usual), np.moveaxis(grid, 1, -1), **how), usual, layout
    )


@composite(
    name="image.grid_sample",
    reference=_grid_sample_reference,
    samples=[
        sample(f32["n", 2, 3, 4], f32["n", 2, 2, 5]),
        sample(f32[1, 3, 4, 2], f32[1, 2, 2, 3], method="bicubic", layout="NHWC", padding_mode="reflection"),
        sample(f32[1, 1, 2, 3, 4], f32[1, 3, 2, 2, 2], method="nearest", layout="NCDHW", align_corners=0),
        rejected(f32[1, 1, 3, 3], f32[1, 4, 4, 2], match="grid has shape"),
    ],
)
def grid_sample(
    data: Node,
    grid: Node,
    *,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Node:
    """Interpolate `data` at the points of `grid` [n, axes, *points], whose coordinates are x first."""
    require_one_of("method", method, ("nearest", "bilinear", "bicubic"))
    usual = plain(len(dims(data, min_rank=3)) - 2)
    x = relayout(data, layout, usual)
    require_shape(grid, (x.shape[0], x.rank - 2, *dims(grid, rank=x.rank)[2:]), "grid")
    points = ops.transpose(grid, axes=(0, *range(2, x.rank), 1))
    y = ops.grid_sample(
        x, points, mode=method.removeprefix("bi"), padding=padding_mode, align_corners=bool(align_corners)
    )
    return relayout(y, usual, layout)


@in_float64
def _correlation_reference(*images: Array, max_displacement: int, layout: str, **attrs: Any) -> Array:
    far, step = max_displacement, attrs["stride2"]
    window = window_of((attrs["kernel_size"] + 2 * far,) * 2, attrs["stride1"], attrs["padding"])
    a, b = (under_windows(relaid(image, layout, "NCHW"), window, 0) for image in images)

    def patch(under: Array, dy: int, dx: int) -> Array:
        return under[..., far + dy :, far + dx :][..., : attrs["kernel_size"], : attrs["kernel_size"]]

    compare = np.multiply if attrs["is_multiply"] else lambda p, q: np.abs(p - q)
    shifts = range(-(far // step) * step, far + 1, step)
    scores = [compare(patch(a, 0, 0), patch(b, dy, dx)).mean((1, 4, 5)) for dy in shifts for dx in shifts]
    return relaid(np.stack(scores, 1), "NCHW", layout)


_NEAR: dict[str, Any] = {"stride1": 1, "stride2": 1, "padding": 1, "is_multiply": True, "layout": "NCHW"}
_FAR: dict[str, Any] = _NEAR | {"stride1": 2, "stride2": 2, "padding": (3, 2), "is_multiply": False}


@composite(
    name="nn.correlation",
    reference=_correlation_reference,
    samples=[
        sample(f32["n", 2, 3, 4], f32["n", 2, 3, 4], kernel_size=1, max_displacement=1, **_NEAR),
        sample(f32[1, 2, 6, 7], f32[1, 2, 6, 7], kernel_size=3, max_displacement=3, **_FAR),
        rejected(f32[1, 1, 4, 4], f32[1, 1, 4, 4], kernel_size=2, max_displacement=1, **_NEAR, match="odd"),
    ],
)
def correlation(
    data1: Node,
    data2: Node,
    *,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Ints,
    is_multiply: bool,
    layout: str,
) -> Node:
    """The mean product, or distance, of patches of two images: a channel for each displacement."""
    require(kernel_size % 2 == 1, f"kernel_size must be odd, not {kernel_size}")
    require(max_displacement >= 0, f"max_displacement cannot be negative, but is {max_displacement}")
    require_shape(data2, data1.shape, "data2")
    given = window_of((1, 1), stride2, padding)

    def displaced(x: Node, radius: int) -> Node:
        unused = max_displacement - radius * stride2
        margins = [(before - unused, after - unused) for before, after in given.padding]
        inner = ops.pad(relayout(x, layout, "NCHW"), 0, padding=((0, 0), (0, 0), *margins))
        return taps_of(inner, window_of((2 * radius + 1,) * 2, 1, 0, stride2), 0)

    a, b = map(displaced, wide_floats(data1, data2), (0, max_displacement // stride2))
    scores: Node = ops.reduce_mean(
        ops.multiply(a, b) if is_multiply else ops.abs_(ops.subtract(a, b)), axes=(1,)
    )
    batch, *image, rows, columns = scores.shape
    scores = relayout(ops.reshape(scores, shape=(batch, *image, rows * columns)), "NHWC", "NCHW")
    y = ops.average_pool(scores, size=(kernel_size,) * 2, strides=(stride1,) * 2)
    return relayout(as_dtype(y, data1.dtype), "NCHW", layout)
