"""Pooling over boxes in images [n, c, height, width].

A box is `x1, y1, x2, y2`, which `scale` turns into pixels. It is cut into a grid of `size` bins.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from baton import scalar
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, dtype_of, float64, int64
from baton.graph import between, f16, f32, f64, i32, i64, rejected, sample
from baton.graph.reference import check_indices
from baton.ops.core import op
from baton.ops.elementwise import FLOATS, INTEGERS
from baton.tensor import Tensor, dims, require, require_one_of, require_shape, same_dtype
from baton.tensor.script import allocate, cast, grid, output, parallel, script

_MOST_SAMPLES = 1 << 12
"""Along a side of a bin. It stops a box of absurd size from running for ever."""
_IMAGE = "the image of a box"


def _check(x: Tensor, boxes: Tensor, images: Tensor, size: tuple[int, int]) -> None:
    _, _, height, width = dims(x, rank=4)
    require_shape(boxes, (*dims(images, rank=1), 4), "boxes")
    same_dtype(x, boxes, kinds=FLOATS)
    same_dtype(images, kinds=INTEGERS)
    require(len(size) == 2 and min(size) > 0, f"the size must be two positive integers, not {list(size)}")
    require(scalar.all_of([height > 0, width > 0]), "the images have no pixels")


def _bins(start: Any, end: Any, count: int, samples: int, half_pixel: bool) -> tuple[Any, Any, Any]:
    """Along one axis: where the first bin starts, the length of each, and how many samples it has."""
    start, end = (start - 0.5, end - 0.5) if half_pixel else (start, end)
    length = (end - start if half_pixel else scalar.maximum(end - start, 1)) / count
    return (
        start,
        length,
        samples or scalar.minimum(scalar.apply(scalar.Op.CEIL, length).cast(int64), _MOST_SAMPLES),
    )


@script
def _neighbours(coordinate: Any, extent: Any) -> Any:
    """The two pixels around a coordinate, each with its weight. More than a pixel outside, those are 0."""
    is_near = cast((coordinate >= -1) & (coordinate <= cast(extent, coordinate.dtype)), coordinate.dtype)
    inside = min(coordinate if coordinate > 0 else 0, cast(extent - 1, coordinate.dtype))
    low = min(cast(inside, int64), extent - 1)
    share = inside - cast(low, coordinate.dtype)
    return (low, (1 - share) * is_near), (min(low + 1, extent - 1), share * is_near)


@script
def _align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    size: Any,
    scale: float,
    samples: int,
    half_pixel: bool,
    mode: str,
) -> Any:
    """Channels run innermost, so that they share the work of placing a sample."""
    (batch, channels, height, width), wide = x.shape, x.dtype.accumulator
    y = output((boxes.shape[0], channels, *size), x.dtype)
    for box in parallel(boxes.shape[0]):
        image, totals = scalar.checked(images[box], batch, _IMAGE), allocate((channels,), float64)
        x1, y1, x2, y2 = [cast(boxes[box, k], wide) * scale for k in (0, 1, 2, 3)]
        top, tall, rows = _bins(y1, y2, size[0], samples, half_pixel)
        left, broad, columns = _bins(x1, x2, size[1], samples, half_pixel)
        for i, j in grid(size):
            for c in range(channels):
                totals[c] = 0
            for p in range(rows):
                above = _neighbours(
                    top + (cast(i, wide) + (cast(p, wide) + 0.5) / cast(rows, wide)) * tall, height
                )
                for q in range(columns):
                    along = cast(j, wide) + (cast(q, wide) + 0.5) / cast(columns, wide)
                    beside = _neighbours(left + along * broad, width)
                    corners = [(u, v, a * b) for (u, a), (v, b) in list(itertools.product(above, beside))]
                    for c in range(channels):
                        terms = [cast(x[image, c, u, v], wide) * weight for u, v, weight in corners]
                        value = max(terms) if mode == "max_term" else sum(terms)
                        if mode == "mean":
                            totals[c] += value
                        else:
                            totals[c] = value if p + q == 0 else max(cast(totals[c], wide), value)
            divisor = cast(max(rows * columns, 1) if mode == "mean" else 1, wide)
            for c in range(channels):
                y[box, c, i, j] = cast(totals[c], wide) / divisor
    return y


def roi_align_reference(
    x: Array,
    boxes: Array,
    images: Array,
    *,
    size: Any,
    scale: float,
    samples: int,
    half_pixel: bool,
    mode: str,
) -> Array:
    def taps(start: Any, end: Any, bins: int, extent: int) -> tuple[Array, Array]:
        """Pixels and weights, each [bins, samples, 2]."""
        length = (end - start if half_pixel else np.maximum(end - start, 1)) / bins
        count = samples or int(np.clip(np.nan_to_num(np.ceil(length)), 0, _MOST_SAMPLES))
        # No wider than the boxes: a place that is whole has a weight of 0, which an infinity would show.
        firsts, steps = (np.arange(n, dtype=start.dtype) for n in (bins, count))
        places = start + (firsts[:, None] + (steps + 0.5) / max(count, 1)) * length
        low, share = np.divmod(np.clip(np.nan_to_num(places), 0, extent - 1), 1)
        is_near = (places >= -1) & (places <= extent)
        pixels = np.minimum(low[..., None] + [0, 1], extent - 1).astype(np.int64)
        return pixels, np.stack([1 - share, share], -1) * is_near[..., None]

    check_indices(images, len(x), _IMAGE)
    y = np.zeros((len(boxes), x.shape[1], *size))
    edges = boxes.astype(dtype_of(x.dtype).accumulator.numpy) * scale - 0.5 * half_pixel
    for box, (x1, y1, x2, y2) in enumerate(edges):
        (rows, a), (columns, b) = taps(y1, y2, size[0], x.shape[2]), taps(x1, x2, size[1], x.shape[3])
        terms = x[images[box]][:, rows][..., columns] * np.multiply.outer(a, b)
        if terms.size:
            values = terms.max((3, 6)) if mode == "max_term" else terms.sum((3, 6))
            y[box] = values.mean((2, 4)) if mode == "mean" else values.max((2, 4))
    return y.astype(x.dtype)


_BOXES = np.array(
    [[0.3, 0.6, 4.2, 3.9], [-3.1, 2.2, 8.3, 9.4], [3, 3, 1, 2], [2.5, 1.5, 2.5, 1.5]], np.float32
)
_IMAGES = np.array([0, 1, 1, 0])


@op(
    reference=roi_align_reference,
    samples=[
        *(sample(f32[2, 2, 5, 6], _BOXES, _IMAGES, size=(2, 3), mode=m) for m in ("mean", "max", "max_term")),
        sample(f32[2, "n", "h", "w"], _BOXES, _IMAGES, size=(1, 2), scale=0.5, samples=2, half_pixel=True),
        sample(f64[2, 1, 4, 4], _BOXES.astype(np.float64), _IMAGES, size=(2, 2), half_pixel=True),
        sample(f16[1, 2, 3, 3], f16[0, 4], i32[0], size=(2, 2)),
        rejected(f32[1, 2, 3, 3], f32[2, 5], i64[2], size=(2, 2), match="boxes has shape"),
    ],
)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    size: tuple[int, int],
    scale: float = 1.0,
    samples: int = 0,
    half_pixel: bool = False,
    mode: str = "mean",
) -> Tensor:
    """Return [boxes, c, *size]: the "mean" or "max" of points interpolated in each bin of the box's image.

    A bin has `samples` points along each side, or about one for each pixel if that is 0. With `half_pixel`
    the centres of pixels are at halves, and without it a box is at least a pixel long. The mode "max_term"
    is ONNX's maximum: that of the four weighted pixels of every point.
    """
    _check(x, boxes, images, size)
    require_one_of("mode", mode, ("mean", "max", "max_term"))
    require(samples >= 0, f"samples cannot be negative, but is {samples}")
    y: Tensor = _align(x, boxes, images, size, scale, samples, half_pixel, mode)
    return y


@script
def _pixels(start: Any, end: Any, place: Any, count: int, extent: Any) -> Any:
    """The range of pixels in one of `count` bins."""
    length: Any = max(end - start + 1, 1) / count
    first = start + np.floor(cast(place, length.dtype) * length)
    last = start + np.ceil(cast(place + 1, length.dtype) * length)
    return min(max(int(first), 0), extent), min(max(int(last), 0), extent)


@script
def _pool(x: Tensor, boxes: Tensor, images: Tensor, size: Any, scale: float) -> Any:
    (batch, channels, height, width), wide = x.shape, x.dtype.accumulator
    y = output((boxes.shape[0], channels, *size), x.dtype)
    for box in parallel(boxes.shape[0]):
        image = scalar.checked(images[box], batch, _IMAGE)
        x1, y1, x2, y2 = [_rounded(cast(boxes[box, k], wide) * scale) for k in (0, 1, 2, 3)]
        for i, j in grid(size):
            (top, bottom), (left, right) = (
                _pixels(y1, y2, i, size[0], height),
                _pixels(x1, x2, j, size[1], width),
            )
            for c in range(channels):
                greatest = cast(-math.inf, wide)
                for u in range(top, bottom):
                    for v in range(left, right):
                        greatest = max(greatest, cast(x[image, c, u, v], wide))
                y[box, c, i, j] = greatest if top < bottom and left < right else 0
    return y


def _rounded(x: Any) -> Any:
    """Halves go away from zero."""
    return scalar.apply(scalar.Op.TRUNC, x + scalar.select(x < 0, scalar.const(-0.5, x.dtype), 0.5))


def roi_pool_reference(x: Array, boxes: Array, images: Array, *, size: Any, scale: float) -> Array:
    def bins(start: Any, end: Any, count: int, extent: int) -> list[slice]:
        edges = np.arange(count + 1, dtype=start.dtype) * (np.maximum(end - start + 1, 1) / count)
        firsts, lasts = (
            np.clip(np.nan_to_num(start + f(edges)), 0, extent).astype(int) for f in (np.floor, np.ceil)
        )
        return list(map(slice, firsts[:-1], lasts[1:]))

    check_indices(images, len(x), _IMAGE)
    y = np.zeros((len(boxes), x.shape[1], *size), x.dtype)
    scaled = boxes.astype(dtype_of(x.dtype).accumulator.numpy) * scale
    for box, (x1, y1, x2, y2) in enumerate(np.trunc(scaled + np.copysign(0.5, scaled))):
        rows, columns = bins(y1, y2, size[0], x.shape[2]), bins(x1, x2, size[1], x.shape[3])
        for i, j in np.ndindex(*size):
            if (pixels := x[images[box], :, rows[i], columns[j]]).size:
                y[box, :, i, j] = pixels.max((1, 2))
    return y


@op(
    accuracy=Accuracy.EXACT,
    reference=roi_pool_reference,
    samples=[
        sample(f32[2, 2, 5, 6], _BOXES, _IMAGES, size=(2, 3)),
        sample(f16[2, "n", "h", "w"], between(f16[4, 4], 0, 9), _IMAGES, size=(3, 1), scale=0.5),
        rejected(f32[1, 2, 3, 3], f32[2, 4], i64[2], size=(0, 2), match="positive"),
    ],
)
def roi_pool(
    x: Tensor, boxes: Tensor, images: Tensor, *, size: tuple[int, int], scale: float = 1.0
) -> Tensor:
    """Return [boxes, c, *size]: the greatest pixel in each bin of the box's image, or 0 in an empty bin.

    A box is rounded to whole pixels, and includes its last row and column.
    """
    _check(x, boxes, images, size)
    y: Tensor = _pool(x, boxes, images, size, scale)
    return y
