"""`topi.image`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton.tvm.relay.op import image as relay_image
from baton.tvm.topi.calling import all_on_tensors, on_tensors, shaped_as

globals().update(all_on_tensors(vars(relay_image)))


def _resizing(usual_layout: str) -> Callable[..., Any]:
    in_relay = on_tensors(getattr(relay_image, f"resize{len(usual_layout) - 2}d"), "resize")

    def resize(
        data: Any,
        roi: Any,
        size: Any,
        layout: str = usual_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
        output_shape: Any = None,
    ) -> Any:
        sampling = (
            method.lower(),
            coordinate_transformation_mode,
            rounding_method,
            bicubic_alpha,
            bicubic_exclude,
        )
        result = in_relay(data, size, roi, layout, *sampling, extrapolation_value, out_dtype)
        return shaped_as(result, output_shape, "output_shape")

    return resize


resize1d, resize2d, resize3d = map(_resizing, ["NCW", "NCHW", "NCDHW"])


@on_tensors
def crop_and_resize(
    data: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: float | None = None,
    out_dtype: Any = None,
) -> Any:
    return relay_image.crop_and_resize(
        data, boxes, box_indices, crop_size, layout, method, extrapolation_value or 0, out_dtype
    )
