"""Detections as rows [batch, n, k], each with a score, a box and perhaps a class. A spare row is all -1."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import ops
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, float32, int32, int64
from baton.graph import Node, Tuple, between, constant, f16, f32, f64, i32, items, rejected, sample
from baton.ops.anchors import VARIANCES, Floats, multibox_transform_loc, transform_reference
from baton.ops.core import composite, op
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import FLOATS, INTEGERS, as_dtype
from baton.ops.masks import as_positions, positions
from baton.ops.suppression import as_setting, overlap_bar, suppression_reference
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import cast, output, parallel, script


@script
def _pack_valid(data: Tensor, bar: Tensor, id_index: int, score_index: int) -> Any:
    batch, n, width = data.shape
    counts, rows, origins = output((batch,), int32), output(data.shape, data.dtype), output((batch, n), int32)
    for item in parallel(batch):
        count = 0
        for i in range(n):
            has_class = id_index < 0 or data[item, i, id_index] >= 0
            if has_class and data[item, i, score_index] > cast(bar[()], data.dtype):
                for k in range(width):
                    rows[item, count, k] = data[item, i, k]
                origins[item, count] = i
                count += 1
        counts[item] = count
        for i in range(count, n):
            for k in range(width):
                rows[item, i, k] = -1
            origins[item, i] = -1
    return counts, rows, origins


def valid_reference(data: Array, bar: Array, *, id_index: int, score_index: int) -> list[Array]:
    is_valid = (data[..., score_index] > bar.astype(data.dtype)) & (id_index < 0 or data[..., id_index] >= 0)
    rows, origins = np.full_like(data, -1), np.full(data.shape[:2], -1, np.int32)
    for item, found in enumerate(map(np.flatnonzero, is_valid)):
        rows[item, : len(found)], origins[item, : len(found)] = data[item, found], found
    return [is_valid.sum(1, np.int32), rows, origins]


def _require_columns(data: Any, **first_and_last: tuple[int, int]) -> None:
    width = dims(data, rank=3)[2]
    same_dtype(data, kinds=FLOATS)
    for role, (first, last) in first_and_last.items():
        require(first >= 0 and last < width, f"{role} is {first}, which does not fit rows of {width} values")


@op(
    accuracy=Accuracy.EXACT,
    reference=valid_reference,
    samples=[
        sample(f32[2, 9, 6], np.array(0, np.float32)),
        sample(f16["b", "n", 5], np.array(0.2), id_index=-1, score_index=0),
        sample(f64[1, 0, 6], np.array(0, np.int32)),
        rejected(f32[1, 3, 4], f32[()], score_index=4, match="score_index is 4"),
    ],
)
def get_valid_counts(
    data: Tensor, score_threshold: Tensor, *, id_index: int = 0, score_index: int = 1
) -> tuple[Tensor, ...]:
    """Return how many of each item's rows are valid, those rows packed first, and their int32 positions.

    A valid row scores above the threshold, and its class is not negative. A negative `id_index` means
    that there are no classes.
    """
    _require_columns(data, score_index=(score_index, score_index), id_index=(max(id_index, 0), id_index))
    require_shape(score_threshold, (), "score_threshold")
    return tuple(_pack_valid(data, score_threshold, id_index, score_index))


def _columns(rows: Node, first: int, count: int = 1) -> Node:
    return ops.slice_(rows, starts=(0, 0, first), sizes=(*rows.shape[:2], count), steps=(1, 1, 1))


def picked(values: Node, places: Node, spare: float = -1) -> Node:
    """Of each item of `values` [batch, n, ...], the entries at `places` [batch, m], with `spare` for a -1."""
    found = ops.gather_nd(values, ops.unsqueeze(places, axes=(2,)), batch_dims=1)
    is_used = ops.unsqueeze(ops.greater_equal(places, 0), axes=range(2, values.rank))
    return ops.where(is_used, found, spare)


def _left_in_place(kept: Node) -> Node:
    """From places [batch, n] that are packed first, each at its own place and -1 between."""
    batch, n = kept.shape
    # One more column takes what is written to place -1.
    spare = ops.broadcast_to(constant(-1, int64), shape=(batch, n + 1))
    return ops.slice_(
        ops.scatter_elements(spare, kept, kept, axis=1), starts=(0, 0), sizes=(batch, n), steps=(1, 1)
    )


def _suppress_reference(
    data: Array,
    counts: Array,
    indices: Array,
    limit: Array,
    bar: Array,
    *,
    force_suppress: bool,
    top_k: int,
    coord_start: int,
    score_index: int,
    id_index: int,
    return_indices: bool,
    invalid_to_bottom: bool,
) -> Any:
    counts = counts.astype(np.int64)
    rows, found = np.full_like(data, -1), np.full(data.shape[:2], -1, np.int32)
    sizes = np.zeros((len(data), 1), np.int32)
    bar = np.where(bar > 0, bar, np.inf).astype(data.dtype)
    for item, count in enumerate(counts):
        scores = data[item, : max(count, 0), score_index].astype(np.float32)
        order = np.lexsort([-scores, ~np.isnan(scores)])[: top_k if top_k > 0 else None]
        best, alike = data[None, item, order], np.ones((1, 1, len(order)), np.bool_)
        labels = None if force_suppress or id_index < 0 else np.trunc(best[..., id_index])
        boxes, most = best[..., coord_start : coord_start + 4], None if limit < 0 else limit.item()
        kept = suppression_reference(boxes, alike, alike, bar, most, labels, count=len(order), inclusive=True)
        kept = kept[kept >= 0]
        sizes[item], found[item, : len(kept)] = len(kept), indices[item, order[kept]]
        rows[item, slice(len(kept)) if invalid_to_bottom else kept] = best[0, kept]
    return (found, sizes) if return_indices else rows


def _rows_sample(limit: int, bar: float, **attrs: Any) -> Any:
    settings = np.array(limit, np.int32), np.array(bar, np.float32)
    return sample(between(f32[2, 12, 6], 0, 2), np.array([12, 9], np.int32), i32[2, 12], *settings, **attrs)


@composite(
    reference=_suppress_reference,
    samples=[
        _rows_sample(3, 0.1),
        _rows_sample(-1, 0.1, return_indices=False, force_suppress=True, top_k=10),
        _rows_sample(-1, -1, return_indices=False, invalid_to_bottom=True, id_index=-1, coord_start=1),
        rejected(f32[1, 3, 5], i32[1], i32[1, 3], i32[()], f32[()], match="coord_start is 2"),
    ],
)
def suppress_rows(
    data: Node,
    valid_count: Node,
    indices: Node,
    max_output_size: Node,
    iou_threshold: Node,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Node:
    """Apply non-maximum suppression to the first `valid_count` rows of each item, or to their `top_k` best.

    In falling order of score, a row is dropped if its overlap with a kept row of its class, or of any with
    `force_suppress`, reaches a positive threshold. A `max_output_size` below 0 is no limit.
    The result is the int32 `indices` [batch, n] of the kept rows, then -1, and their counts [batch, 1].
    Without `return_indices` it is the rows in order, those that are dropped being spare, or last with
    `invalid_to_bottom`.
    """
    columns = {"coord_start": (coord_start, coord_start + 3), "id_index": (max(id_index, 0), id_index)}
    _require_columns(data, score_index=(score_index, score_index), **columns)
    batch, n, _ = data.shape
    require_shape(valid_count, (batch,), "valid_count")
    require_shape(indices, (batch, n), "indices")
    same_dtype(max_output_size, kinds=INTEGERS)

    def scores_of(rows: Node) -> Node:
        return as_dtype(ops.reshape(_columns(rows, score_index), shape=(batch, n)), float32)

    counts = ops.unsqueeze(as_positions(valid_count), axes=(1,))
    leaves_gaps = not (return_indices or invalid_to_bottom)
    if leaves_gaps or top_k > 0:
        scores = ops.where(ops.less(positions(n), counts), scores_of(data), -math.inf)
        order = ops.argsort(scores, axis=1, descending=True)
        data, indices = picked(data, order), ops.take_along(indices, order, axis=1)
        counts = ops.minimum(counts, top_k) if top_k > 0 else counts

    limit = as_setting(max_output_size, int64)
    labels = [] if force_suppress or id_index < 0 else [ops.squeeze(_columns(data, id_index), axes=(2,))]
    kept = ops.non_max_suppression(
        _columns(data, coord_start, 4),
        *(ops.unsqueeze(x, axes=(1,)) for x in (scores_of(data), ops.less(positions(n), counts))),
        overlap_bar(iou_threshold, data.dtype),
        ops.where(ops.less(limit, 0), extent_as_value(n, int64), limit),
        *(as_dtype(x, int32) for x in labels),
        count=n,
        inclusive=True,
    )
    places = ops.squeeze(kept, axes=(1,))
    if not return_indices:
        return picked(data, _left_in_place(places) if leaves_gaps else places)
    sizes = ops.reduce_sum(as_dtype(ops.greater_equal(places, 0), int32), axes=(1,), keepdims=True)
    return Tuple((picked(as_dtype(indices, int32), places), sizes))


def _as_rows(force_suppress: bool, top_k: int) -> dict[str, Any]:
    changed = {"force_suppress": force_suppress, "top_k": top_k, "return_indices": False}
    return suppress_rows.defaults | changed


def _detection_reference(
    *operands: Array, nms_threshold: float, force_suppress: bool, nms_topk: int, **decoding: Any
) -> Any:
    rows, counts = transform_reference(*operands, **decoding, keep_background=False)
    settings = np.zeros(rows.shape[:2], np.int32), np.array(-1), np.array(nms_threshold)
    return _suppress_reference(rows, counts, *settings, **_as_rows(force_suppress, nms_topk))


@composite(
    reference=_detection_reference,
    samples=[sample(f32[2, 3, 9], f32[2, 36], between(f32[1, 9, 4], 0, 1), nms_threshold=0.1, nms_topk=7)],
)
def multibox_detection(
    cls_prob: Node,
    loc_pred: Node,
    anchor: Node,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = VARIANCES,
    nms_topk: int = -1,
) -> Node:
    """Return the rows of `multibox_transform_loc` by falling score, with -1 for those suppressed."""
    decoding = {"clip": clip, "threshold": threshold, "variances": variances}
    rows, counts = items(multibox_transform_loc(cls_prob, loc_pred, anchor, **decoding))
    unused = ops.broadcast_to(constant(0, int32), shape=rows.shape[:2])
    settings = unused, constant(-1), constant(float(nms_threshold))
    return suppress_rows(rows, counts, *settings, **_as_rows(force_suppress, nms_topk))
