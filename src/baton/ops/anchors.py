"""A single-shot detector's anchors, and the boxes that its predictions make of them.

A box is `x1, y1, x2, y2`, in fractions of the image.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import ops
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, dtype_of, float32, int32
from baton.graph import Node, between, constant, f16, f32, f64, rejected, sample
from baton.ops.core import composite, op
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import FLOATS
from baton.scalar import Extent
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import cast, const_range, output, parallel, script

Floats = tuple[float, ...]
VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _prior_reference(
    data: Array, *, sizes: Floats, ratios: Floats, steps: Floats, offsets: Floats, clip: bool
) -> Array:
    height, width = data.shape[2:]
    boxes = []
    for i, j in np.ndindex(height, width):
        y = (i + offsets[0]) * (steps[0] if steps[0] > 0 else 1 / height)
        x = (j + offsets[1]) * (steps[1] if steps[1] > 0 else 1 / width)
        for size, ratio in [(s, 1.0) for s in sizes] + [(sizes[0], r) for r in ratios[1:]]:
            w, h = size * height / width * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2
            boxes.append([x - w, y - h, x + w, y + h])
    result = np.array(boxes, np.float32).reshape(1, len(boxes), 4)
    return result.clip(0, 1) if clip else result


@composite(
    accuracy=Accuracy.NORMWISE,
    reference=_prior_reference,
    samples=[
        sample(f32[1, 3, 2, 3], sizes=(0.5, 0.25), ratios=(1, 2, 0.5)),
        sample(f16[2, 1, "h", "w"], steps=(0.1, -1), offsets=(0.2, 0.3), clip=True),
        rejected(f32[3, 4, 4], match="rank 4"),
        rejected(f32[1, 1, 4, 4], sizes=(), match="a size and a ratio"),
    ],
)
def multibox_prior(
    data: Node,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
    clip: bool = False,
) -> Node:
    """Return the float32 anchors [1, boxes, 4] for the pixels of `data` [n, c, height, width], row by row.

    A pixel has a box of each size, and then one of the first size for each further ratio. `steps` and
    `offsets` place the centres, y first; a step that is not positive spreads them over the image.
    """
    _, _, height, width = dims(data, rank=4)
    require(bool(sizes and ratios), "there must be a size and a ratio")
    require(min(ratios) > 0, f"the ratios must be positive, not {list(ratios)}")
    require(len(steps) == len(offsets) == 2, "steps and offsets must have two values each")

    def centres(extent: Extent, offset: float, step: float) -> Node:
        places = ops.add(ops.iota(extent=extent, dtype=float32), offset)
        return (
            ops.multiply(places, step) if step > 0 else ops.divide(places, extent_as_value(extent, float32))
        )

    shapes = [(size, 1.0) for size in sizes] + [(sizes[0], math.sqrt(ratio)) for ratio in ratios[1:]]
    reach = constant(np.array([[-s * r, -s / r, s * r, s / r] for s, r in shapes]) / 2, float32)
    is_x = constant([True, False, True, False])
    aspect = ops.divide(extent_as_value(height, float32), extent_as_value(width, float32))
    ys = ops.reshape(centres(height, offsets[0], steps[0]), shape=(height, 1, 1, 1))
    xs = ops.reshape(centres(width, offsets[1], steps[1]), shape=(width, 1, 1))
    boxes = ops.add(ops.where(is_x, xs, ys), ops.multiply(reach, ops.where(is_x, aspect, 1)))
    boxes = ops.reshape(boxes, shape=(1, height * width * len(shapes), 4))
    return ops.clip(boxes, 0, 1) if clip else boxes


@script
def _decode(
    scores: Tensor,
    moves: Tensor,
    anchors: Tensor,
    clip: bool,
    bar: float,
    variances: Floats,
    background: bool,
) -> Any:
    (batch, classes, n), wide = scores.shape, scores.dtype.accumulator
    rows, counts = output((batch, n, 6), scores.dtype), output((batch,), int32)
    for item in parallel(batch):
        count = 0
        for i in range(n):
            label, best = 0, cast(-math.inf, wide)
            for c in range(0 if background else 1, classes):
                if cast(scores[item, c, i], wide) > best:
                    label, best = c, cast(scores[item, c, i], wide)
            label = label if best >= bar else 0
            if background or label > 0:
                rows[item, count, 0], rows[item, count, 1] = label if background else label - 1, best
                for k in const_range(2):
                    low, high = cast(anchors[0, i, k], wide), cast(anchors[0, i, k + 2], wide)
                    shift = cast(moves[item, 4 * i + k], wide) * variances[k]
                    growth = math.exp(cast(moves[item, 4 * i + k + 2], wide) * variances[k + 2])
                    centre, half = (low + high) / 2 + shift * (high - low), growth * (high - low) / 2
                    for column, edge in [(2 + k, centre - half), (4 + k, centre + half)]:
                        rows[item, count, column] = min(max(edge, 0), 1) if clip else edge
                count += 1
        counts[item] = count
        for i in range(count, n):
            for k in const_range(6):
                rows[item, i, k] = -1
    return rows, counts


def transform_reference(
    cls_prob: Array,
    loc_pred: Array,
    anchor: Array,
    *,
    clip: bool,
    threshold: float,
    variances: Floats,
    keep_background: bool,
) -> tuple[Array, Array]:
    (batch, _, n), wide = cls_prob.shape, dtype_of(cls_prob.dtype).accumulator.numpy
    scores, first = np.fmax(cls_prob.astype(wide), -np.inf), 0 if keep_background else 1
    scores[:, :first] = -np.inf
    best = scores.max(1)
    labels = np.where(best >= threshold, scores.argmax(1), 0)
    moves = loc_pred.astype(wide).reshape(batch, n, 4) * np.array(variances, wide)
    low, high = np.split(anchor.astype(wide), 2, -1)
    centres, halves = (
        (low + high) / 2 + moves[..., :2] * (high - low),
        np.exp(moves[..., 2:]) * (high - low) / 2,
    )
    boxes = np.concatenate([centres - halves, centres + halves], -1)
    found = np.dstack([labels - first, best, boxes.clip(0, 1) if clip else boxes])
    rows, is_kept = np.full((batch, n, 6), -1, cls_prob.dtype), labels >= first
    for item in range(batch):
        rows[item, : is_kept[item].sum()] = found[item, is_kept[item]]
    return rows, is_kept.sum(1, np.int32)


@op(
    reference=transform_reference,
    samples=[
        sample(f32[2, 3, 9], f32[2, 36], between(f32[1, 9, 4], 0, 1), threshold=0.3),
        sample(f64["b", 2, 4], f64["b", 16], f64[1, 4, 4], clip=False, keep_background=True, threshold=0.5),
        sample(f16[1, 1, 2], f16[1, 8], f16[1, 2, 4]),
        rejected(f32[1, 3, 9], f32[1, 9, 4], f32[1, 9, 4], match="loc_pred has shape"),
    ],
)
def multibox_transform_loc(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Floats = VARIANCES,
    keep_background: bool = False,
) -> tuple[Tensor, ...]:
    """Decode anchors into rows [batch, n, 6] of class, score and box, and count each item's in int32.

    Spare rows are -1.

    `cls_prob` [batch, classes, n] scores each `anchor` [1, n, 4], and `loc_pred` [batch, 4n] moves its
    centre and scales its size. One is kept if its best class, other than the background at 0, scores
    `threshold` or more; the classes are then numbered from 0. With `keep_background` every anchor is kept,
    the classes keep their numbers, and a low score means the background.
    """
    batch, classes, n = dims(cls_prob, rank=3)
    require_shape(loc_pred, (batch, 4 * n), "loc_pred")
    require_shape(anchor, (1, n, 4), "anchor")
    same_dtype(cls_prob, loc_pred, kinds=FLOATS)
    same_dtype(anchor, kinds=FLOATS)
    require(classes > 0, "there are no classes")
    require(len(variances) == 4, f"there must be four variances, not {len(variances)}")
    return tuple(_decode(cls_prob, loc_pred, anchor, clip, threshold, variances, keep_background))
