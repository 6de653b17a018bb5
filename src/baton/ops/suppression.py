"""Non-maximum suppression: of boxes that overlap, keep the one with the best score."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, DType, bool_, dtype_of, float32, int32, int64
from baton.graph import Node, between, boolean, f16, f32, f64, i32, rejected, sample, symbol
from baton.ops.binary import greater
from baton.ops.core import op
from baton.ops.elementwise import FLOATS, INTEGERS, as_dtype, where
from baton.ops.shape import reshape
from baton.ops.sorting import ranks_reference, sort_key
from baton.scalar import Extent
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import allocate, cast, const_range, output, parallel_grid, script, vectorize

_LANES = 16
_ROWS_BETWEEN_TESTS = 8
"""A candidate meets this many vectors of kept boxes before the lanes are searched for a hit."""
_FIRST_BATCH = 256
"""About this many candidates are put in order at first."""


@script
def _sink(heap: Any, size: Any, start: Any) -> None:
    """Move an entry down a heap, whose least is on top, to where it belongs."""
    entry, place, child = heap[start], cast(start, int64), cast(2 * start + 1, int64)
    while child < size:
        child += cast(heap[min(child + 1, size - 1)] < heap[child], int64)
        if heap[child] < entry:
            heap[place] = heap[child]
            place, child = child, 2 * child + 1
        else:
            child = size
    heap[place] = entry


@script
def _refill(heap: Any, keys: Any, count: Any, taken: Any) -> Any:
    """Move the least of `count` keys to an empty heap, and give its size.

    They are those up to the least of a sample, which shrinks as more are `taken`, so that they come in a
    few growing batches.
    """
    samples, pivot = count // (2 * taken + _FIRST_BATCH), cast(int64.highest, int64)
    for i in range(samples):
        pivot = min(pivot, keys[i * (count // samples)])
    size = 0
    for i in range(scalar.checked(count, keys.shape[0], "the number of keys")):
        key = keys[i]
        heap[size] = keys[i - size] = key
        size += cast(key <= pivot, int64)
    for i in range(size // 2):
        _sink(heap, size, size // 2 - 1 - i)
    return size


@script
def _is_suppressed(
    box: Any, kept: Any, labels: Any, label: Any, count: Any, bar: Any, inclusive: bool
) -> Any:
    """`box` has two low edges, two high edges and an area, and so has each of the first `count` in `kept`."""
    hits = allocate((_LANES,), int32)
    for lane in vectorize(_LANES):
        hits[lane] = 0
    rows, start, found = (count + _LANES - 1) // _LANES, 0, cast(0, int32)
    while start < rows and found == 0:
        for row in range(start, min(start + _ROWS_BETWEEN_TESTS, rows)):
            for lane in vectorize(_LANES):
                sides = [
                    _lesser(kept[row, 2 + k, lane], box[2 + k]) - _greater(kept[row, k, lane], box[k])
                    for k in (0, 1)
                ]
                shared = _greater(sides[0], 0) * _greater(sides[1], 0)
                overlap = shared / (kept[row, 4, lane] + box[4] - shared)
                is_hit = overlap >= bar if inclusive else overlap > bar
                hits[lane] |= cast(is_hit & (labels[row, lane] == label), int32)
        for lane in range(_LANES):
            found |= hits[lane]
        start += _ROWS_BETWEEN_TESTS
    return found != 0


def _lesser(a: Any, b: Any) -> Any:
    """One instruction, which `min` is not, since that passes NaN on. A NaN area decides anyway."""
    return scalar.select(a < b, a, b)


def _greater(a: Any, b: Any) -> Any:
    return scalar.select(a > b, a, b)


@script
def _suppress(
    boxes: Tensor,
    scores: Tensor,
    eligible: Tensor,
    bar: Tensor,
    limit: Any,
    labels: Any,
    most: Any,
    inclusive: bool,
) -> Any:
    """Candidates come off a heap, since a low limit leaves most of them never needing to be in order."""
    n, wide = boxes.shape[1], boxes.dtype.accumulator
    wanted = most if limit is None else min(max(limit[()], 0), most)
    rows = (wanted + _LANES - 1) // _LANES
    chosen = output((*scores.shape[:2], most), int64)
    for item, group in parallel_grid(scores.shape[:2]):
        keys, total = allocate((n + 1,), int64), 0
        for i in range(n):
            rank = cast(sort_key(cast(scores[item, group, i], float32), True), int64)
            keys[total] = rank << 32 | cast(i, int64)
            total += cast(eligible[item, group, i], int64)
        heap, size, waiting = allocate((n + 1,), int64), 0, total

        kept, kept_labels = allocate((rows, 5, _LANES), wide), allocate((rows, _LANES), int32)
        count = 0
        while size + waiting > 0 and count < wanted:
            if size == 0:
                size = _refill(heap, keys, waiting, total - waiting)
                waiting -= size
            best = heap[0] & 0xFFFFFFFF
            size -= 1
            heap[0] = heap[size]
            _sink(heap, size, 0)
            a, b, c, d = [cast(boxes[item, best, k], wide) for k in const_range(4)]
            box = (min(a, c), min(b, d), max(a, c), max(b, d), abs(c - a) * abs(d - b))
            label = cast(0 if labels is None else labels[item, best], int32)
            if not _is_suppressed(box, kept, kept_labels, label, count, cast(bar[()], wide), inclusive):
                row, lane = count // _LANES, count % _LANES
                if lane == 0:
                    # A lane that is not in use overlaps nothing.
                    for k in const_range(5):
                        for spare in vectorize(_LANES):
                            kept[row, k, spare], kept_labels[row, spare] = np.nan, 0
                for k in const_range(5):
                    kept[row, k, lane] = box[k]
                kept_labels[row, lane], chosen[item, group, count] = label, best
                count += 1
        for slot in range(count, most):
            chosen[item, group, slot] = -1
    return chosen


def suppression_reference(
    boxes: Array,
    scores: Array,
    eligible: Array,
    bar: Array,
    limit: Any = None,
    labels: Any = None,
    *,
    count: int,
    inclusive: bool,
) -> Array:
    corners = boxes.astype(dtype_of(boxes.dtype).accumulator.numpy).reshape(*boxes.shape[:2], 2, 2)
    lows, highs = corners.min(2), corners.max(2)
    areas, chosen = (highs - lows).prod(-1), np.full((*scores.shape[:2], count), -1)
    for item, group in np.ndindex(*scores.shape[:2]):
        order = np.argsort(-ranks_reference(scores[item, group].astype(np.float32)), kind="stable")
        rest, low, high, area = order[eligible[item, group, order]], lows[item], highs[item], areas[item]
        for slot in range(count if limit is None else min(count, int(limit))):
            if not rest.size:
                break
            best = chosen[item, group, slot] = rest[0]
            sides = np.minimum(high[rest], high[best]) - np.maximum(low[rest], low[best])
            shared = np.maximum(sides, 0).prod(-1)
            overlap = shared / (area[rest] + area[best] - shared)
            hit = overlap >= bar if inclusive else overlap > bar
            rest = rest[
                ~(hit & (labels is None or labels[item, rest] == labels[item, best])) & (rest != best)
            ]
    return chosen


_HALF, _ALL = np.array(0.5, np.float32), np.ones((1, 1, 3), np.bool_)
_TOUCHING = np.array([[[0, 0, 2, 2], [2, 1, 0, 0], [5, 5, 5, 5]]], np.float32)


@op(
    reference=suppression_reference,
    samples=[
        sample(f32[2, 20, 4], f32[2, 2, 20], boolean[2, 2, 20], between(f32[()], 0.05, 0.2), count=6),
        sample(f64[1, "n", 4], f16[1, 1, "n"], boolean[1, 1, "n"], np.array(0.1), count=symbol("n")),
        sample(
            f32[1, 40, 4],
            f32[1, 1, 40],
            np.ones((1, 1, 40), np.bool_),
            _HALF,
            np.array(35),
            between(i32[1, 40], 0, 2),
            count=41,
        ),
        *(sample(_TOUCHING, np.ones((1, 1, 3)), _ALL, _HALF, count=3, inclusive=on) for on in (False, True)),
        sample(f32[1, 0, 4], f32[1, 2, 0], boolean[1, 2, 0], _HALF, count=2),
        sample(_TOUCHING, f32[1, 1, 3], _ALL, _HALF, count=0),
        rejected(f32[1, 3, 5], f32[1, 1, 3], _ALL, _HALF, count=1, match="boxes has shape"),
    ],
)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    eligible: Tensor,
    threshold: Tensor,
    limit: Tensor | None = None,
    labels: Tensor | None = None,
    *,
    count: Extent,
    inclusive: bool = False,
) -> Tensor:
    """Return the int64 numbers [batch, groups, count] of the first boxes that are kept, and then -1.

    `boxes` [batch, n, 4] has pairs of opposite corners. In each group, those that are `eligible` are taken
    in falling order of `scores` [batch, groups, n] as float32, and the earlier of equals first. One is kept
    unless its intersection over union with a kept box is above `threshold`, or equal to it if `inclusive`.
    An int64 scalar `limit` stops the search early. With `labels` [batch, n], only boxes of one label
    suppress each other.
    """
    batch, _, n = dims(scores, rank=3)
    require_shape(boxes, (batch, n, 4), "boxes")
    require_shape(eligible, scores.shape, "eligible")
    require_shape(threshold, (), "threshold")
    require(eligible.dtype is bool_, f"eligible must be boolean, not {eligible.dtype}")
    require(n <= 1 << 32, f"{n} boxes are too many")
    same_dtype(boxes, threshold, kinds=FLOATS)
    if limit is not None:
        require_shape(limit, (), "limit")
        require(limit.dtype is int64, f"the limit must be an int64, not {limit.dtype}")
    if labels is not None:
        require_shape(labels, (batch, n), "labels")
        same_dtype(labels, kinds=INTEGERS)
    chosen: Tensor = _suppress(boxes, scores, eligible, threshold, limit, labels, count, inclusive)
    return chosen


def as_setting(x: Node, dtype: DType) -> Node:
    """A limit or a threshold, which is any tensor of one element, as a scalar of `dtype`."""
    return as_dtype(reshape(x, shape=()), dtype)


def overlap_bar(threshold: Node, dtype: DType) -> Node:
    """For the operators in which a threshold that is not positive turns suppression off."""
    same_dtype(threshold, kinds=FLOATS)
    bar = as_setting(threshold, dtype)
    return where(greater(bar, 0), bar, np.inf)
