"""Resizing in `relay.image`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.dtype import Array, dtype_of, float64
from baton.frontends.relay.ops.geometry import RANKS, Ints, per_axis, plain, relaid, relayout
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, constant, f16, f32, i32, rejected, sample, u8
from baton.ops.elementwise import as_dtype
from baton.ops.interpolation import blending_dtype, rounded_reference, rounded_to
from baton.ops.resizing import COORDINATES, CROP, ROUNDINGS, resize_reference
from baton.scalar import Extent
from baton.tensor import require_one_of, require_shape

MODES = {
    "nearest_neighbor": "nearest",
    **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear"),
    **dict.fromkeys(["cubic", "bicubic"], "cubic"),
}
"""The core's mode for each of Relay's methods."""


def _core_attrs(
    sizes: Sequence[Extent],
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
) -> dict[str, Any]:
    rounding = rounding_method or ("round" if coordinate_transformation_mode == "align_corners" else "floor")
    require_one_of("method", method, MODES)
    require_one_of("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES)
    require_one_of("rounding_method", rounding, ["round", *ROUNDINGS])
    return {
        "axes": range(2, 2 + len(sizes)),
        "sizes": sizes,
        "mode": MODES[method],
        "coordinates": coordinate_transformation_mode,
        # Halves go away from 0, and below 0 either way leads to the edge.
        "rounding": "round_prefer_ceil" if rounding == "round" else rounding,
        "cubic_a": cubic_alpha,
        "exclude_outside": bool(cubic_exclude) and MODES[method] == "cubic",
        "antialias": False,
        "extrapolation": extrapolation_value,
    }


def resized(
    data: Node,
    sizes: Sequence[Extent],
    layout: str,
    *how: Any,
    roi: Node | None = None,
    out_dtype: str | None = None,
) -> Node:
    """Unlike the core's, an integer result is rounded towards zero."""
    rank, attrs = len(sizes), _core_attrs(sizes, *how)
    x, dtype = relayout(data, layout, plain(rank)), dtype_of(out_dtype or data.dtype)
    x = as_dtype(x, dtype if attrs["mode"] == "nearest" else blending_dtype(x.dtype))
    region = []
    if roi and attrs["coordinates"] == CROP:
        require_shape(roi, [2 * rank], "roi")
        region = [constant(np.ones(rank)), ops.reshape(as_dtype(roi, float64), shape=(2, rank))]
    return relayout(rounded_to(ops.resize(x, *region, **attrs), dtype, ops.trunc), plain(rank), layout)


def resized_reference(
    x: Array, *, size: Any, layout: str, roi: Any = None, out_dtype: str | None = None, **how: Any
) -> Array:
    rank, dtype = x.ndim - 2, dtype_of(out_dtype or x.dtype)
    attrs = _core_attrs(per_axis("size", size, rank), **how)
    x = relaid(x, layout, plain(rank))
    x = numerics.convert(x, dtype if attrs["mode"] == "nearest" else blending_dtype(dtype_of(x.dtype)))
    region = np.reshape(roi or [0.0] * 2 * rank, (2, rank)) if attrs["coordinates"] == CROP else None
    y = rounded_reference(resize_reference(x, None, region, **attrs), dtype, np.trunc)
    return relaid(y, plain(rank), layout)


def _define_resize(rank: int) -> Operator:
    usual, image, sizes = plain(rank), (2, 5, 4)[-rank:], (3, 3, 7)[-rank:]
    x, roi = f32[1, 2, *image], (0.1,) * rank + (1.2,) * rank

    @composite(
        name=f"image.resize{rank}d",
        defaults_in_text={"rounding_method": "round"},
        reference=resized_reference,
        samples=[
            sample(x, size=sizes),
            sample(f16["n", *image, 2], size=5, layout=plain(rank, "N") + "C", method="nearest_neighbor"),
            sample(x, size=sizes, method="nearest_neighbor", coordinate_transformation_mode="align_corners"),
            sample(x, size=sizes, method="cubic", cubic_alpha=-0.75, cubic_exclude=1),
            sample(x, size=sizes, roi=roi, coordinate_transformation_mode=CROP, extrapolation_value=3),
            sample(u8[1, 1, *image], size=sizes, out_dtype="float32"),
            sample(u8[1, 1, *image], size=8),
            rejected(x, size=sizes, method="area", match="method must be one of"),
            rejected(x, size=(1, 2, 3, 4), match="size has 4 entries"),
        ],
    )
    def resize(
        data: Node,
        *,
        size: Ints,
        roi: Sequence[float] | None = None,
        layout: str = usual,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Node:
        """Interpolate each image to `size`, in the modes of ONNX. `roi` is the starts and then the ends."""
        how = (
            method,
            coordinate_transformation_mode,
            rounding_method,
            cubic_alpha,
            cubic_exclude,
            extrapolation_value,
        )
        region = constant(roi or [0] * 2 * rank, float64)
        return resized(data, per_axis("size", size, rank), layout, *how, roi=region, out_dtype=out_dtype)

    return resize


resize1d, resize2d, resize3d = map(_define_resize, RANKS)
_ROI = np.array([0.1, 0, 0.8, 1.3], np.float32)


@dynamic_form(
    resize2d,
    "size",
    "roi",
    samples=[
        sample(f32["n", 2, 3, 4], np.array([5, 3]), _ROI, size=(), roi=()),
        sample(
            f32[1, 3, 4, 2],
            np.array([2, 6], np.int32),
            _ROI,
            layout="NHWC",
            coordinate_transformation_mode=CROP,
        ),
        rejected(f32[1, 2, 3, 4], i32[3], _ROI, match="size has shape"),
    ],
)
def dyn_resize2d(
    data: Node,
    size: Node,
    roi: Node,
    /,
    *,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    **_: Any,
) -> Node:
    """`image.resize2d` with a size and a region that tensors hold."""
    require_shape(size, [2], "size")
    how = (
        method,
        coordinate_transformation_mode,
        rounding_method,
        cubic_alpha,
        cubic_exclude,
        extrapolation_value,
    )
    return ops.with_extents(
        ops.reshape(size, shape=(2,)),
        lambda *sizes: resized(data, sizes, layout, *how, roi=roi, out_dtype=out_dtype),
    )
