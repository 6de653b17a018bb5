"""Relay's detection operators. Most are Baton's own under another name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.dtype import Array, int64
from baton.frontends.relay.ops.arguments import as_scalar, as_tuple
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, f32, i32, items, rejected, sample
from baton.ops.detection_rows import valid_reference
from baton.ops.elementwise import as_dtype
from baton.ops.regions import roi_align_reference, roi_pool_reference
from baton.tensor import dims, require, require_equal, require_one_of, require_shape


def _offer(op: Operator, name: str | None = None) -> Operator:
    @functools.wraps(op.definition, assigned=["__doc__"])
    def definition(*operands: Node, **attrs: Any) -> Node:
        return op(*operands, **attrs)

    parts = {"reference": op.reference, "samples": op.samples[:1]}
    return composite(name=f"vision.{name or op.short_name}", **parts)(definition)


multibox_prior = _offer(ops.multibox_prior)
multibox_transform_loc = _offer(ops.multibox_transform_loc)
multibox_detection = _offer(ops.multibox_detection)
non_max_suppression = _offer(ops.suppress_rows, "non_max_suppression")
all_class_non_max_suppression = _offer(ops.all_class_non_max_suppression)
regular_non_max_suppression = _offer(ops.regular_non_max_suppression)
proposal = _offer(ops.proposal)


@composite(
    name="vision.get_valid_counts",
    reference=lambda data, bar, score_threshold, **columns: valid_reference(data, bar, **columns),
    samples=[sample(f32[2, "n", 6], np.array([0.1], np.float32))],
)
def get_valid_counts(
    data: Node, threshold: Node, *, score_threshold: Any = None, id_index: int = 0, score_index: int = 1
) -> Node:
    """The counts, the rows packed first, and the places of those that score above `threshold`.

    The attribute `score_threshold` is printed in text, and means nothing.
    """
    return ops.get_valid_counts(data, as_scalar(threshold), id_index=id_index, score_index=score_index)


def _pair(size: Any) -> tuple[int, ...]:
    return as_tuple(size) * (2 if len(as_tuple(size)) == 1 else 1)


def _over_regions(pool: Operator, data: Node, rois: Node, layout: str, **attrs: Any) -> Node:
    require_one_of("layout", layout, ("NCHW", "NHWC"))
    require_shape(rois, (dims(rois, rank=2)[0], 5), "rois")
    dims(data, rank=4)
    images, boxes = items(ops.split(rois, sizes=(1, 4), axis=1))
    x = data if layout == "NCHW" else ops.transpose(data, axes=(0, 3, 1, 2))
    y = pool(x, as_dtype(boxes, x.dtype), as_dtype(ops.squeeze(images, axes=(1,)), int64), **attrs)
    return y if layout == "NCHW" else ops.transpose(y, axes=(0, 2, 3, 1))


def _regions_reference(pool: Callable[..., Array], settings: Callable[..., Any]) -> Callable[..., Array]:
    def reference(data: Array, rois: Array, *, layout: str, **attrs: Any) -> Any:
        axis, boxes = layout.index("C"), rois[:, 1:].astype(data.dtype)
        y = pool(np.moveaxis(data, axis, 1), boxes, numerics.convert(rois[:, 0], int64), **settings(**attrs))
        return np.moveaxis(y, 1, axis)

    return reference


def _pooling(pooled_size: Any, spatial_scale: float) -> dict[str, Any]:
    return {"size": _pair(pooled_size), "scale": spatial_scale}


def _aligning(pooled_size: Any, spatial_scale: float, sample_ratio: int, mode: str) -> dict[str, Any]:
    require_one_of("mode", mode, ("avg", "max"))
    sampling = {
        "samples": max(sample_ratio, 0),
        "half_pixel": False,
        "mode": "mean" if mode == "avg" else mode,
    }
    return _pooling(pooled_size, spatial_scale) | sampling


_ROIS = np.array([[1, 0.3, 0.6, 4.2, 3.9], [0, -3.1, 2.2, 8.3, 9.4], [1, 3, 3, 1, 2]], np.float32)


@composite(
    name="vision.roi_align",
    reference=_regions_reference(roi_align_reference, _aligning),
    samples=[
        sample(f32[2, 3, 5, 6], _ROIS, pooled_size=(2, 3), spatial_scale=1.0),
        sample(
            f32[2, 5, 6, "c"],
            _ROIS,
            pooled_size=2,
            spatial_scale=0.5,
            sample_ratio=2,
            layout="NHWC",
            mode="max",
        ),
        rejected(f32[2, 3, 5, 6], f32[2, 4], pooled_size=2, spatial_scale=1.0, match="rois has shape"),
    ],
)
def roi_align(
    data: Node,
    rois: Node,
    *,
    pooled_size: tuple[int, int],
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str = "avg",
) -> Node:
    """The "avg" or "max" of points interpolated in the bins of `rois` [r, 5], each an image and a box."""
    return _over_regions(
        ops.roi_align, data, rois, layout, **_aligning(pooled_size, spatial_scale, sample_ratio, mode)
    )


@composite(
    name="vision.roi_pool",
    reference=_regions_reference(roi_pool_reference, _pooling),
    samples=[sample(f32[2, 3, 5, 6], _ROIS, pooled_size=(2, 3), spatial_scale=0.75)],
)
def roi_pool(
    data: Node, rois: Node, *, pooled_size: tuple[int, int], spatial_scale: float, layout: str = "NCHW"
) -> Node:
    """The greatest pixel in each bin of `rois` [r, 5], each an image and a box."""
    return _over_regions(ops.roi_pool, data, rois, layout, **_pooling(pooled_size, spatial_scale))


def _reorg_reference(data: Array, *, stride: int) -> Any:
    batch, channels, height, width = data.shape
    item, c, i, j = np.indices(data.shape)
    offset, plane = np.divmod(c, channels // stride**2)
    wide = data.reshape(batch, channels // stride**2, height * stride, width * stride)
    moved = wide[item, plane, i * stride + offset // stride, j * stride + offset % stride]
    return moved.reshape(batch, channels * stride**2, height // stride, width // stride)


@composite(
    name="vision.yolo_reorg",
    reference=_reorg_reference,
    samples=[
        sample(f32["n", 8, 4, 6], stride=2),
        sample(i32[1, 9, 3, 3], stride=3),
        rejected(f32[1, 3, 4, 4], stride=2, match="channels"),
    ],
)
def yolo_reorg(data: Node, *, stride: int = 1) -> Node:
    """Darknet's shuffle of [n, c, h, w] into [n, c * stride², h / stride, w / stride]."""
    batch, channels, height, width = dims(data, rank=4)
    require(stride > 0, f"the stride must be positive, not {stride}")
    require_equal(channels % stride**2, 0, f"{channels} channels do not divide by {stride**2}")
    for extent in (height, width):
        require_equal(extent % stride, 0, f"an image of {height} by {width} does not divide by {stride}")
    # Darknet takes the shapes the wrong way round, and its trained weights depend on that.
    blocks = ops.reshape(data, shape=(batch, channels // stride**2, height, stride, width, stride))
    moved = ops.transpose(blocks, axes=(0, 3, 5, 1, 2, 4))
    return ops.reshape(moved, shape=(batch, channels * stride**2, height // stride, width // stride))
