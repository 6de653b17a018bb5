"""The upsampling of `relay.nn`: resizing by factors."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, int64
from baton.frontends.relay.ops.geometry import plain, relaid, relayout
from baton.frontends.relay.ops.image_resizing import resized, resized_reference
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, f32, rejected, sample
from baton.ops.elementwise import as_dtype
from baton.ops.interpolation import blending_dtype
from baton.scalar import Extent
from baton.tensor import require

_NOT_POSITIVE = "the scales must be positive"


def _scaled(image: Sequence[Extent], scales: Sequence[float]) -> list[Extent]:
    """The products, with halves rounded up. Symbolic extents can only be scaled by fractions."""
    require(all(0 < scale < np.inf for scale in scales), f"{_NOT_POSITIVE}, not {list(scales)}")
    require(max(scales) < scalar.LARGEST_EXTENT or 0 in image, f"the scales {list(scales)} are too large")
    ratios = [Fraction(scale).limit_denominator(1 << 14).as_integer_ratio() for scale in scales]
    return [scalar.as_extent((2 * n * p + q) // (2 * q)) for n, (p, q) in zip(image, ratios, strict=True)]


def _upsampled(data: Node, scales: Sequence[float], layout: str, *how: str) -> Node:
    image = relayout(data, layout, plain(len(scales))).shape[2:]
    return resized(data, _scaled(image, scales), layout, *how)


def _dyn_upsampled(data: Node, scales: Sequence[Node], layout: str, *how: str) -> Node:
    image = relayout(data, layout, plain(len(scales))).shape[2:]
    given = ops.concatenate(*(ops.reshape(scale, shape=(1,)) for scale in scales), axis=0)
    factors = as_dtype(given, blending_dtype(given.dtype))
    sizes = ops.round_away(ops.multiply(as_dtype(ops.extents(values=image), factors.dtype), factors))
    is_valid = ops.bitwise_and(ops.greater(factors, 0), ops.less(factors, np.inf))
    valid = ops.reduce_sum(as_dtype(is_valid, int64), axes=(0,), keepdims=True)

    def build(valid: Extent, *sizes: Extent) -> Node:
        require(valid >= len(scales), _NOT_POSITIVE)
        return resized(data, sizes, layout, *how)

    whole = as_dtype(ops.where(is_valid, sizes, 0), int64)
    return ops.with_extents(ops.concatenate(valid, whole, axis=0), build)


def _corners(align_corners: bool) -> str:
    return "align_corners" if align_corners else "asymmetric"


def _upsampling_reference(x: Array, *, layout: str, method: str, **attrs: Any) -> Array:
    scales = [attrs[f"scale_{axis.lower()}"] for axis in plain(x.ndim - 2, "")]
    size = _scaled(relaid(x, layout, plain(x.ndim - 2)).shape[2:], scales)
    coordinates = attrs.get("coordinate_transformation_mode") or _corners(attrs["align_corners"])
    return resized_reference(
        x, size=size, layout=layout, method=method, coordinate_transformation_mode=coordinates
    )


@composite(
    name="nn.upsampling",
    reference=_upsampling_reference,
    samples=[
        sample(f32["n", 2, 3, "w"], scale_h=2, scale_w=1.5),
        sample(f32[1, 3, 2, 2], scale_h=2.0, scale_w=3, layout="NHWC", method="bilinear", align_corners=True),
        sample(f32[1, 1, 3, 4], scale_h=2, method="bicubic"),
        rejected(f32[1, 1, 3, 4], scale_h=0, match="must be positive"),
    ],
)
def upsampling(
    data: Node,
    *,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Node:
    """Resize each image by two factors, in asymmetric coordinates unless the corners are aligned."""
    return _upsampled(data, (scale_h, scale_w), layout, method, _corners(align_corners))


@composite(
    name="nn.upsampling3d",
    reference=_upsampling_reference,
    samples=[
        sample(f32[1, 1, 2, 3, "w"], scale_d=2, scale_h=1.5, scale_w=2),
        sample(f32[1, 2, 2, 2, 2], scale_d=2, scale_w=3, layout="NDHWC", method="trilinear"),
    ],
)
def upsampling3d(
    data: Node,
    *,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Node:
    """Resize each volume by three factors."""
    return _upsampled(data, (scale_d, scale_h, scale_w), layout, method, coordinate_transformation_mode)


_TWICE, _LESS = np.array(2, np.float32), np.array(0.7, np.float32)


@dynamic_form(
    upsampling,
    "scale_h",
    "scale_w",
    read=np.ndarray.item,
    samples=[
        sample(f32["n", 2, 3, 5], _TWICE, _LESS, scale_h=0.0),
        sample(f32[1, 3, 2, 2], _TWICE[None], _TWICE, layout="NHWC", method="bilinear", align_corners=True),
    ],
)
def dyn_upsampling(
    data: Node,
    scale_h: Node,
    scale_w: Node,
    /,
    *,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    **_: Any,
) -> Node:
    """`nn.upsampling` by factors that tensors hold."""
    return _dyn_upsampled(data, (scale_h, scale_w), layout, method, _corners(align_corners))


@dynamic_form(
    upsampling3d,
    "scale_d",
    "scale_h",
    "scale_w",
    read=np.ndarray.item,
    samples=[sample(f32[1, 1, 2, 3, 2], _TWICE, _LESS, _TWICE, method="trilinear")],
)
def dyn_upsampling3d(
    data: Node,
    scale_d: Node,
    scale_h: Node,
    scale_w: Node,
    /,
    *,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
    **_: Any,
) -> Node:
    """`nn.upsampling3d` by factors that tensors hold."""
    return _dyn_upsampled(data, (scale_d, scale_h, scale_w), layout, method, coordinate_transformation_mode)
