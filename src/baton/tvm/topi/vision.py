"""`topi.vision`, and its modules `ssd` and `rcnn`, which are this one too."""

from __future__ import annotations

from typing import Any

from baton.tvm.relay.op import vision as relay_vision
from baton.tvm.relay.op.calling import call
from baton.tvm.topi.calling import all_on_tensors, on_tensors

globals().update(all_on_tensors(vars(relay_vision)))

reorg = on_tensors(relay_vision.yolo_reorg, "reorg")


@on_tensors
def roi_pool_nchw(data: Any, rois: Any, pooled_size: Any, spatial_scale: float) -> Any:
    return call("vision.roi_pool", data, rois, pooled_size=pooled_size, spatial_scale=spatial_scale)


def _aligning(layout: str) -> Any:
    def roi_align(
        data: Any,
        rois: Any,
        pooled_size: Any,
        spatial_scale: float,
        mode: Any = "avg",
        sample_ratio: int = -1,
    ) -> Any:
        """`mode` is "avg" or 0, or "max" or 1. TVM wants its names as bytes."""
        name = mode.decode() if isinstance(mode, bytes) else {0: "avg", 1: "max"}.get(mode, mode)
        return relay_vision.roi_align(data, rois, pooled_size, spatial_scale, sample_ratio, layout, name)

    return on_tensors(roi_align)


roi_align_nchw, roi_align_nhwc = _aligning("NCHW"), _aligning("NHWC")
