"""Non-maximum suppression where every box has a score for every class, and each class is taken apart."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, float32, int32, int64
from baton.graph import Node, between, constant, f32, i32, i64, items, rejected, sample
from baton.ops.core import composite, op
from baton.ops.creation import extent_as_value
from baton.ops.detection_rows import picked
from baton.ops.elementwise import as_dtype
from baton.ops.suppression import as_setting, overlap_bar, suppression_reference
from baton.tensor import Tensor, dims, require, require_one_of, same_dtype
from baton.tensor.script import grid, output, script


@script
def _list(kept: Tensor) -> Any:
    room = scalar.volume(kept.shape)
    rows, count = output((room, 3), int64), output((1,), int64)
    for i, k in grid(rows.shape):
        rows[i, k] = -1
    count[0] = 0
    for item, group in grid(kept.shape[:2]):
        slot = 0
        while slot < kept.shape[2] and kept[item, group, slot] >= 0:
            for k, value in enumerate([item, group, kept[item, group, slot]]):
                rows[count[0], k] = value
            count[0], slot = count[0] + 1, slot + 1
    return rows, count


def _list_reference(kept: Array) -> tuple[Array, Array]:
    is_used = np.logical_and.accumulate(kept >= 0, axis=2)
    found, rows = np.argwhere(is_used), np.full((kept.size, 3), -1)
    rows[: len(found), :2], rows[: len(found), 2] = found[:, :2], kept[is_used]
    return rows, np.array([len(found)])


@op(reference=_list_reference, samples=[sample(i64[2, "groups", 3]), sample(i64[1, 2, 0])])
def list_kept(kept: Tensor) -> tuple[Tensor, ...]:
    """Rows of item, group and box for what `non_max_suppression` gives, then rows of -1; and their count."""
    dims(kept, rank=3)
    same_dtype(kept, kinds="int")
    return tuple(_list(kept))


def _all_class_reference(
    boxes: Array, scores: Array, limit: Array, overlap: Array, bar: Array, *, output_format: str
) -> tuple[Array, Array]:
    overlap = np.where(overlap > 0, overlap, np.inf).astype(boxes.dtype)
    is_eligible, most = scores > bar.astype(scores.dtype), limit.item() if limit > 0 else None
    kept = suppression_reference(
        boxes, scores, is_eligible, overlap, most, count=scores.shape[2], inclusive=True
    )
    return _list_reference(kept)


@composite(
    reference=_all_class_reference,
    samples=[
        sample(f32[2, 9, 4], f32[2, 3, 9], np.array(3, np.int32), between(f32[()], 0.05, 0.2), np.array(0.0)),
        sample(f32[1, "n", 4], f32[1, 2, "n"], np.array([-1]), np.array([-1.0]), f32[1]),
        rejected(f32[1, 3, 4], f32[1, 3, 2], i32[()], f32[()], f32[()], match="boxes has shape"),
    ],
)
def all_class_non_max_suppression(
    boxes: Node,
    scores: Node,
    max_output_boxes_per_class: Node,
    iou_threshold: Node,
    score_threshold: Node,
    *,
    output_format: str = "onnx",
) -> Node:
    """Return the kept boxes as int64 rows [batch * classes * n, 3] of item, class and box, and a count [1].

    Of `boxes` [batch, n, 4], each class considers those whose `scores` [batch, classes, n] are above the
    threshold. One is dropped if its overlap with a kept one reaches `iou_threshold`. That and the limit
    have no effect unless they are positive. Spare rows are -1.
    """
    require_one_of("output_format", output_format, ["onnx"])
    n = dims(scores, rank=3)[2]
    limit = as_setting(max_output_boxes_per_class, int64)
    kept = ops.non_max_suppression(
        boxes,
        scores,
        ops.greater(scores, as_setting(score_threshold, scores.dtype)),
        overlap_bar(iou_threshold, boxes.dtype),
        ops.where(ops.greater(limit, 0), limit, extent_as_value(n, int64)),
        count=n,
        inclusive=True,
    )
    return list_kept(kept)


def _regular_reference(
    boxes: Array,
    scores: Array,
    *,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> list[Array]:
    by_class, overlap = scores[..., -num_classes:].swapaxes(1, 2), np.array(iou_threshold, boxes.dtype)
    kept = suppression_reference(
        boxes, by_class, by_class >= score_threshold, overlap, count=max_detections_per_class, inclusive=False
    )
    shape = (len(boxes), max_detections)
    corners, labels = np.zeros((*shape, 4), boxes.dtype), np.zeros(shape, np.float32)
    best, counts = np.zeros(shape, scores.dtype), np.zeros(len(boxes), np.int32)
    for item, chosen in enumerate(kept):
        found = [(by_class[item, c, box], c, box) for (c, _), box in np.ndenumerate(chosen) if box >= 0]
        for slot, (score, c, box) in enumerate(sorted(found, key=lambda each: -each[0])[:max_detections]):
            corners[item, slot], labels[item, slot], best[item, slot] = boxes[item, box], c, score
            counts[item] += 1
    return [corners, labels, best, counts]


def _limits(each: int, in_all: int, classes: int) -> dict[str, Any]:
    counts = {"max_detections_per_class": each, "max_detections": in_all, "num_classes": classes}
    return {**counts, "iou_threshold": 0.1, "score_threshold": 0.2}


@composite(
    reference=_regular_reference,
    samples=[
        sample(f32[2, 9, 4], f32[2, 9, 4], **_limits(3, 5, 3)),
        sample(f32["b", 3, 4], f32["b", 3, 2], **_limits(2, 7, 2)),
        rejected(f32[1, 3, 4], f32[1, 3, 2], **_limits(2, 2, 3), match="3 classes"),
    ],
)
def regular_non_max_suppression(
    boxes: Node,
    scores: Node,
    *,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> list[Node]:
    """Return the boxes, float32 classes, scores and counts of the best detections, as TFLite does.

    The classes are the last columns of `scores` [batch, n, columns]. Each considers the boxes that reach
    `score_threshold`, and drops one whose overlap with a kept one is above `iou_threshold`. The results
    are padded with zeros to `max_detections`.
    """
    (batch, n, columns), each = dims(scores, rank=3), max_detections_per_class
    require(min(each, max_detections, num_classes) > 0, "the limits and num_classes must be positive")
    require(columns >= num_classes, f"there are {num_classes} classes, but scores for {columns}")
    require(n > 0, "there are no boxes")
    wanted = ops.slice_(
        scores, starts=(0, 0, columns - num_classes), sizes=(batch, n, num_classes), steps=(1, 1, 1)
    )
    by_class = ops.transpose(wanted, axes=(0, 2, 1))
    is_eligible, overlap = ops.greater_equal(by_class, score_threshold), constant(iou_threshold, boxes.dtype)
    kept = ops.non_max_suppression(boxes, by_class, is_eligible, overlap, count=each)

    def in_one_row(x: Node, spare: float) -> Node:
        missing = max(max_detections - num_classes * each, 0)
        return ops.pad(
            ops.reshape(x, shape=(batch, num_classes * each)), spare, padding=((0, 0), (0, missing))
        )

    kept_scores = ops.where(ops.greater_equal(kept, 0), ops.take_along(by_class, kept, axis=2), -math.inf)
    best, order = items(ops.top_k(in_one_row(kept_scores, -math.inf), k=max_detections, axis=1))
    chosen = ops.take_along(in_one_row(kept, -1), order, axis=1)
    is_used = ops.greater_equal(chosen, 0)
    return [
        picked(boxes, chosen, spare=0),
        ops.where(is_used, as_dtype(ops.floor_divide(order, each), float32), 0),
        ops.where(is_used, best, 0),
        ops.reduce_sum(as_dtype(is_used, int32), axes=(1,)),
    ]
