"""Faster R-CNN's region proposals. A box is `x1, y1, x2, y2` in pixels, and includes its last ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, dtype_of, int64
from baton.graph import Node, between, constant, f32, f64, items, rejected, sample
from baton.ops.anchors import Floats
from baton.ops.core import composite, op
from baton.ops.detection_rows import picked
from baton.ops.elementwise import FLOATS, as_dtype
from baton.ops.masks import positions
from baton.ops.sorting import top_k_reference
from baton.ops.suppression import suppression_reference
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import cast, const_range, output, parallel_grid, script


def _anchor_sizes(scales: Floats, ratios: Floats, stride: int) -> Array:
    """The width and height of each anchor at a pixel."""
    widths = [math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5) for ratio in ratios]
    shapes = [(w, math.floor(w * ratio + 0.5)) for w, ratio in zip(widths, ratios, strict=True)]
    return np.array([[w * scale, h * scale] for w, h in shapes for scale in scales], np.float64)


@script
def _moved(centre: Any, size: Any, first: Any, second: Any, by_edges: bool) -> Any:
    """Along one axis, the edges of an anchor that two predictions have moved."""
    if by_edges:
        return centre - (size - 1) / 2 + first, centre + (size - 1) / 2 + second
    reach = (math.exp(second) * size - 1) / 2
    return centre + first * size - reach, centre + first * size + reach


@script
def _regress(
    chances: Tensor, moves: Tensor, images: Tensor, sizes: Tensor, stride: int, least: float, by_edges: bool
) -> Any:
    (batch, _, height, width), count, wide = chances.shape, sizes.shape[0], chances.dtype.accumulator
    boxes = output((batch, height, width, count, 4), chances.dtype)
    scores = output((batch, height, width, count), chances.dtype)
    for item, i, j, a in parallel_grid(scores.shape):
        smallest, edges = cast(images[item, 2], wide) * least, []
        is_small = is_outside = False
        for k, place in [(0, j), (1, i)]:
            extent, centre = cast(images[item, 1 - k], wide), cast(place * stride, wide) + (stride - 1) / 2
            first, second = (
                cast(moves[item, 4 * a + k, i, j], wide),
                cast(moves[item, 4 * a + k + 2, i, j], wide),
            )
            low, high = _moved(centre, cast(sizes[a, k], wide), first, second, by_edges)
            low, high = max(min(low, extent - 1), 0), max(min(high, extent - 1), 0)
            is_small = is_small or high - low + 1 < smallest
            is_outside = is_outside or cast(place + 1, wide) > extent / stride
            edges.append((low, high))
        margin = smallest / 2 if is_small else 0
        for k in const_range(2):
            boxes[item, i, j, a, k], boxes[item, i, j, a, k + 2] = edges[k][0] - margin, edges[k][1] + margin
        scores[item, i, j, a] = -1 if is_small or is_outside else chances[item, count + a, i, j]
    return boxes, scores


def _regress_reference(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    sizes: Array,
    *,
    stride: int,
    min_size: float,
    iou_loss: bool,
) -> tuple[Array, Array]:
    (batch, _, height, width), wide = cls_prob.shape, dtype_of(cls_prob.dtype).accumulator.numpy
    moves = bbox_pred.astype(wide).reshape(batch, len(sizes), 4, height, width).transpose(0, 3, 4, 1, 2)
    places = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)[:, :, None].astype(wide)
    info, sizes = im_info.astype(wide)[:, None, None, None], sizes.astype(wide)
    centres, extents, smallest = (
        places * stride + (stride - 1) / 2,
        info[..., 1::-1],
        info[..., 2:] * min_size,
    )
    if iou_loss:
        edges = [centres - (sizes - 1) / 2 + moves[..., :2], centres + (sizes - 1) / 2 + moves[..., 2:]]
    else:
        centres, reach = centres + moves[..., :2] * sizes, (np.exp(moves[..., 2:]) * sizes - 1) / 2
        edges = [centres - reach, centres + reach]
    low, high = (np.maximum(np.minimum(edge, extents - 1), 0) for edge in edges)
    is_small = (high - low + 1 < smallest).any(-1)
    is_outside = (places >= np.floor(extents / stride)).any(-1)
    margin = np.where(is_small[..., None], smallest / 2, 0)
    scores = np.where(is_small | is_outside, -1, cls_prob[:, len(sizes) :].transpose(0, 2, 3, 1))
    return np.concatenate([low - margin, high + margin], -1).astype(cls_prob.dtype), scores


_IMAGES = np.array([[40, 64, 1], [48, 50, 2]], np.float32)


@op(
    reference=_regress_reference,
    samples=[
        sample(f32[2, 4, 3, 4], f32[2, 8, 3, 4], _IMAGES, between(f32[2, 2], 8, 40), stride=16, min_size=6),
        sample(
            f64[2, 2, "h", "w"],
            f64[2, 4, "h", "w"],
            _IMAGES,
            between(f32[1, 2], 4, 9),
            stride=8,
            min_size=3,
            iou_loss=True,
        ),
    ],
)
def regress_anchors(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    sizes: Tensor,
    *,
    stride: int,
    min_size: float,
    iou_loss: bool = False,
) -> tuple[Tensor, ...]:
    """Boxes [batch, height, width, a, 4] from anchors of `sizes` [a, 2] at each pixel, and their scores.

    The other operands are those of `proposal`. A box that is too small, or is in the padding, scores -1.
    """
    (batch, _, height, width), count = dims(cls_prob, rank=4), dims(sizes, rank=2)[0]
    require_shape(cls_prob, (batch, 2 * count, height, width), "cls_prob")
    require_shape(bbox_pred, (batch, 4 * count, height, width), "bbox_pred")
    require_shape(im_info, (batch, 3), "im_info")
    require_shape(sizes, (count, 2), "sizes")
    same_dtype(cls_prob, bbox_pred, kinds=FLOATS)
    require(stride > 0, f"the stride must be positive, not {stride}")
    return tuple(_regress(cls_prob, bbox_pred, im_info, sizes, stride, min_size, iou_loss))


_LAST_PIXEL = (0, 0, 1, 1)


def _proposal_reference(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    *,
    scales: Floats,
    ratios: Floats,
    feature_stride: int,
    threshold: float,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    rpn_min_size: float,
    iou_loss: bool,
) -> Array:
    sizes, count = _anchor_sizes(scales, ratios, feature_stride), rpn_post_nms_top_n
    found = _regress_reference(
        cls_prob, bbox_pred, im_info, sizes, stride=feature_stride, min_size=rpn_min_size, iou_loss=iou_loss
    )
    rows = np.zeros((len(found[0]), count, 5), found[0].dtype)
    for item, (boxes, scores) in enumerate(zip(*found, strict=True)):
        k = min(rpn_pre_nms_top_n, scores.size) if rpn_pre_nms_top_n > 0 else scores.size
        best = boxes.reshape(-1, 4)[top_k_reference(scores.ravel(), k=k, axis=0, largest=True)[1]]
        whole, alike = best[None] + np.array(_LAST_PIXEL, best.dtype), np.ones((1, 1, k), np.bool_)
        kept = suppression_reference(
            whole, alike, alike, np.array(threshold, best.dtype), count=count, inclusive=False
        )
        rows[item, :, 0], rows[item, :, 1:] = item, best[np.resize(kept[kept >= 0], count)]
    return rows.reshape(-1, 5)


_FEW = {"scales": (1, 2), "ratios": (0.5, 2), "rpn_min_size": 4, "rpn_post_nms_top_n": 9}


@composite(
    reference=_proposal_reference,
    samples=[
        sample(f32[2, 8, 3, 4], f32[2, 16, 3, 4], _IMAGES, **_FEW, rpn_pre_nms_top_n=12, threshold=0.1),
        sample(
            f32[2, 8, "h", "w"], f32[2, 16, "h", "w"], _IMAGES, **_FEW, rpn_pre_nms_top_n=-1, iou_loss=True
        ),
        rejected(f32[2, 6, 3, 4], f32[2, 16, 3, 4], _IMAGES, **_FEW, match="cls_prob has shape"),
    ],
)
def proposal(
    cls_prob: Node,
    bbox_pred: Node,
    im_info: Node,
    *,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: int = 16,
    iou_loss: bool = False,
) -> Node:
    """Return region proposals as rows [batch * rpn_post_nms_top_n, 5] of item and box.

    Too few of an item's are repeated to fill them.

    Each pixel has an anchor for each ratio and scale. The second half of `cls_prob` [batch, 2a, h, w] scores
    them, and `bbox_pred` [batch, 4a, h, w] moves them: by centre and size, or with `iou_loss` by edges.
    `im_info` [batch, 3] is each image's height, width and scale. Of the `rpn_pre_nms_top_n` best boxes, one
    is dropped if its overlap with a kept one is above `threshold`.
    """
    require(bool(scales and ratios) and min(ratios) > 0, "there must be a scale, and positive ratios")
    sizes = constant(_anchor_sizes(scales, ratios, feature_stride))
    settings = {"stride": feature_stride, "min_size": rpn_min_size, "iou_loss": iou_loss}
    boxes, scores = items(regress_anchors(cls_prob, bbox_pred, im_info, sizes, **settings))
    batch, n, count = scores.shape[0], scalar.volume(scores.shape[1:]), rpn_post_nms_top_n
    require(n > 0, "there are no anchors")

    k = scalar.as_extent(scalar.minimum(n, rpn_pre_nms_top_n)) if rpn_pre_nms_top_n > 0 else n
    scores, order = items(ops.top_k(ops.reshape(scores, shape=(batch, n)), k=k, axis=1))
    boxes = picked(ops.reshape(boxes, shape=(batch, n, 4)), order)
    kept = ops.non_max_suppression(
        ops.add(boxes, constant(_LAST_PIXEL, boxes.dtype)),
        ops.unsqueeze(scores, axes=(1,)),
        ops.broadcast_to(constant(True), shape=(batch, 1, k)),
        constant(threshold, boxes.dtype),
        count=count,
    )
    turns = ops.floor_mod(
        positions(count), ops.reduce_sum(as_dtype(ops.greater_equal(kept, 0), int64), axes=(2,))
    )
    chosen = picked(boxes, ops.take_along(ops.squeeze(kept, axes=(1,)), turns, axis=1))
    numbers = ops.broadcast_to(as_dtype(positions(batch, trailing=2), boxes.dtype), shape=(batch, count, 1))
    return ops.reshape(ops.concatenate(numbers, chosen, axis=2), shape=(batch * count, 5))
