"""Operators that read an image at coordinates that another tensor gives."""

from __future__ import annotations

from baton import graph, ops
from baton.base.dtype import DType, int64
from baton.base.errors import ShapeError
from baton.frontends.builders import as_float, item, reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent
from baton.tensor import dims, require_shape, show


@converts("GridSample")
def grid_sample(node: Operation) -> Node:
    return ops.grid_sample(
        node[0],
        node[1],
        mode=node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi"),
        padding=node.choice("padding_mode", "zeros", "border", "reflection"),
        align_corners=bool(node.attrs["align_corners"]),
    )


@converts("AffineGrid")
def affine_grid(node: Operation) -> Node:
    theta, size = as_float(node[0]), node.extents("size") or []
    if len(size) not in (4, 5):
        raise ShapeError(f"size must have 4 or 5 entries, but is {show(size)}")
    batch, rank = dims(theta, rank=3)[0], len(size) - 2
    require_shape(theta, (size[0], rank, rank + 1), "theta")
    maps = reshape(theta, (batch, *[1] * rank, rank, rank + 1))
    grid = item(maps, rank, axis=-1)
    # Coordinates begin with the last axis.
    for k, extent in enumerate(reversed(size[2:])):
        centres = _centres(extent, bool(node.attrs["align_corners"]), theta.dtype)
        grid = ops.add(grid, ops.multiply(item(maps, k, axis=-1), reshape(centres, (extent, *[1] * (k + 1)))))
    return as_dtype(grid, node[0].dtype)


def _centres(extent: Extent, align_corners: bool, dtype: DType) -> Node:
    """Those of a row of pixels, from -1 to 1."""
    steps = ops.add(ops.multiply(ops.iota(extent=extent, dtype=dtype), 2), 1 - align_corners)
    return ops.subtract(ops.divide(steps, ops.maximum(extent_as_value(extent - align_corners, dtype), 1)), 1)


@converts("RoiAlign")
def roi_align(node: Operation) -> Node:
    attrs = node.attrs
    return ops.roi_align(
        *node.operands,
        size=(attrs["output_height"], attrs["output_width"]),
        scale=attrs["spatial_scale"],
        samples=attrs["sampling_ratio"],
        half_pixel=node.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
        == "half_pixel",
        mode={"avg": "mean", "max": "max_term"}[node.choice("mode", "avg", "max")],
    )


@converts("MaxRoiPool")
def max_roi_pool(node: Operation) -> Node:
    count, _ = dims(node[1], rank=2)
    images, boxes = graph.items(ops.split(node[1], sizes=(1, 4), axis=1))
    images = as_dtype(reshape(images, [count]), int64)
    return ops.roi_pool(
        node[0], boxes, images, size=node.attrs["pooled_shape"], scale=node.attrs["spatial_scale"]
    )
