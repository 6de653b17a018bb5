"""Pooling over axes 2, 3, ... of [n, c, *image, ...]. Any axes after the image are carried along."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, dtype_of, float32, int8
from baton.graph import Fusion, Node, between, constant, f16, f32, f64, i32, rejected, sample, u8
from baton.ops.binary import add, divide, divide_reference
from baton.ops.core import composite, op
from baton.ops.creation import extent_as_value
from baton.ops.edge_values import edge_pairs, edges
from baton.ops.elementwise import NUMBERS, as_dtype
from baton.ops.gradients import numbered, shaped_like, zeros_like
from baton.ops.padding import pad, unpad
from baton.ops.reduction import argmax, averaging_dtype
from baton.ops.shape import broadcast_to, reshape
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, compute, dims, max_over, same_dtype, sum_over

_SAME = ((1, 1), (1, 1))
_SAMPLES = [
    sample(f32[1, 2, 5, 6], size=(3, 3), strides=(2, 2), padding=_SAME),
    sample(f32["n", 1, "h", "w"], size=(2, 3), strides=(2, 1), padding=((0, 1), (2, 1))),
    sample(f32[1, 2, 3, 3, 16], size=(2, 2), strides=(2, 2), padding=((0, 1), (0, 1))),  # Blocked channels.
    sample(f32[1, 2, 23], size=(3,), dilation=(2,)),
    sample(f64[1, 1, 3, 2, 4], size=(2, 2, 2)),
    sample(f16[1, 2, 3, 3], size=(3, 3)),
    sample(i32[1, 1, 3, 3], size=(2, 2), padding=_SAME),
    sample(between(u8[1, 1, 4], 100, 256), size=(3,)),
    sample(edges(int8)[None, None], size=(2,), padding=((1, 0),)),
    sample(np.stack(edge_pairs(float32))[None, None], size=(2,)),
    sample(f32[1, 1, 2], size=(2,), padding=((3, 0),)),  # Some windows hold only padding.
    sample(f32[1, 2, 3, 4], size=(9, 2), strides=(2, 1), padding=((7, 8), (0, 1))),
    sample(f32[1, 1, 3, 4], size=(5, 5), padding=((2, 2), (2, 2))),
    sample(f32[0, 2, 4], size=(2,)),
    rejected(f32[1, 2, 4], size=(2, 2), match="rank 4 or more"),
    rejected(f32[1, 2, 4], size=(5,), match="window spans"),
    rejected(f32[1, 2, 4], size=(2,), strides=(0,), match="strides must be positive"),
]


def _pool(x: Tensor, window: Window, fold: Callable[..., Expr], fill: float, wide: DType) -> Tensor:
    end = 2 + len(window.size)
    image = dims(x, min_rank=end)[2:end]

    # Some models pool a whole image with a window many times its size, which is nearly all padding.
    is_wider = [
        isinstance(n, int) and isinstance(size, int) and size > 2 * n and step == 1
        for n, size, step in zip(image, window.size, window.dilation, strict=True)
    ]

    def element(*point: Expr) -> Expr:
        corner = window.source(point[2:end], [0] * len(image))

        def read(*steps: Expr) -> Expr:
            tap = [i - first if wider else i for i, first, wider in zip(steps, corner, is_wider, strict=True)]
            source = window.source(point[2:end], tap)
            is_under = scalar.in_range(tap, window.size) if any(is_wider) else True
            value = x[*point[:2], *source, *point[end:]]
            inside = scalar.all_of([is_under, scalar.in_range(source, image)])
            return scalar.select(inside, value, scalar.const(fill, x.dtype)).cast(wide)

        extents = [n if wider else size for n, size, wider in zip(image, window.size, is_wider, strict=True)]
        return fold(extents, read).cast(x.dtype)

    return compute((*x.shape[:2], *window.output_shape(image), *x.shape[end:]), element)


def _max_pool_reference(x: Array, **geometry: Any) -> Array:
    taps = Window.of(**geometry).taps(x, dtype_of(x.dtype).lowest)
    return functools.reduce(numerics.maximum, (under for _, under in taps))


def _sum_pool_reference(x: Array, **geometry: Any) -> Array:
    window = Window.of(**geometry)
    taps = window.taps(
        x.astype(numerics.summing_type(x.dtype, int(scalar.volume(window.size))), copy=False), 0
    )
    return np.asarray(sum(under for _, under in taps)).astype(x.dtype, copy=False)


def _max_pool_gradient(g: Node, y: Node, x: Node, **geometry: Any) -> list[Node]:
    """It goes to the first of the greatest in each window."""
    window = Window.of(**geometry)
    end = 2 + len(window.size)
    carried = x.shape[end:]
    padding = [(0, 0), (0, 0), *window.padding, *[(0, 0)] * len(carried)]
    padded = pad(x, x.dtype.lowest, padding=padding)

    windows = ops.sliding_window(padded, axes=range(2, end), sizes=window.reach, strides=window.strides)
    taps = _every(windows, (*y.shape, *window.size), (*[1] * x.rank, *window.dilation))
    best = argmax(reshape(taps, shape=(*y.shape, scalar.volume(window.size))), axis=-1)

    pixels = numbered(padded.shape[2:end])
    corners = reshape(
        _every(pixels, y.shape[2:end], window.strides), shape=y.shape[2:end] + (1,) * len(carried)
    )
    offsets = reshape(_every(pixels, window.size, window.dilation), shape=(scalar.volume(window.size),))
    places = add(corners, ops.take(offsets, best, axis=0))

    def flat(z: Node) -> Node:
        return reshape(z, shape=(*z.shape[:2], scalar.volume(z.shape[2:end]), *carried))

    sums = ops.scatter_elements(flat(zeros_like(padded)), flat(places), flat(g), axis=2, reduction="add")
    return [unpad(shaped_like(sums, padded), padding)]


def _every(x: Node, sizes: Sequence[Extent], steps: Sequence[int]) -> Node:
    return ops.slice_(x, starts=[0] * x.rank, sizes=sizes, steps=steps)


@op(
    fusion=Fusion.CONTRACTION,
    accuracy=Accuracy.EXACT,
    reference=_max_pool_reference,
    gradient=_max_pool_gradient,
    samples=_SAMPLES,
)
def max_pool(
    x: Tensor,
    *,
    size: tuple[Extent, ...],
    strides: tuple[int, ...] | None = None,
    padding: Padding | None = None,
    dilation: tuple[int, ...] | None = None,
) -> Tensor:
    """Return the greatest of each window over the `len(size)` axes from axis 2.

    Padding is the dtype's lowest.
    """
    return _pool(x, Window.of(size, strides, padding, dilation), max_over, x.dtype.lowest, x.dtype)


def _sum_pool_gradient(g: Node, y: Node, x: Node, **geometry: Any) -> list[Node]:
    """The same pooling of `g`, spread out to where its windows began."""
    window, carried = Window.of(**geometry), x.rank - 2 - len(geometry["size"])
    axes = zip(window.reach, window.padding, window.unreached(x.shape[2 : x.rank - carried]), strict=True)
    margins = [(reach - 1 - before, reach - 1 - after + rest) for reach, (before, after), rest in axes]
    spread = ops.dilate(g, 0, strides=(1, 1, *window.strides, *[1] * carried))
    padded = pad(spread, 0, padding=[(0, 0), (0, 0), *margins, *[(0, 0)] * carried])
    return [shaped_like(sum_pool(padded, size=window.size, dilation=window.dilation), x)]


@op(fusion=Fusion.CONTRACTION, reference=_sum_pool_reference, gradient=_sum_pool_gradient, samples=_SAMPLES)
def sum_pool(
    x: Tensor,
    *,
    size: tuple[Extent, ...],
    strides: tuple[int, ...] | None = None,
    padding: Padding | None = None,
    dilation: tuple[int, ...] | None = None,
) -> Tensor:
    """Return the sum of each window over the `len(size)` axes from axis 2. Padding is zero."""
    wide = same_dtype(x, kinds=NUMBERS).accumulator
    return _pool(x, Window.of(size, strides, padding, dilation), sum_over, 0, wide)


def _average_pool_reference(x: Array, *, counted_padding: Padding | None, **geometry: Any) -> Array:
    window: Any = Window.of(**geometry)
    total = _sum_pool_reference(x.astype(averaging_dtype(dtype_of(x.dtype)).numpy), **geometry)
    count = np.ones((), total.dtype)
    for k, (before, after) in enumerate(counted_padding or [(0, 0)] * len(window.size)):
        first = np.arange(total.shape[2 + k]) * window.strides[k] - window.padding[k][0]
        under = first[:, None] + np.arange(window.size[k]) * window.dilation[k]
        inside = ((under >= -before) & (under < x.shape[2 + k] + after)).sum(1).astype(total.dtype)
        count = count * inside.reshape(len(first), *[1] * (x.ndim - 3 - k))
    return divide_reference(total, count).astype(x.dtype)


@composite(
    reference=_average_pool_reference,
    samples=[
        *_SAMPLES,
        sample(f32[1, 2, 3, 4], size=(3, 3), padding=_SAME, counted_padding=_SAME),
        sample(f32[1, 1, "w"], size=(3,), strides=(2,), padding=((1, 2),), counted_padding=((1, 1),)),
        sample(f32[1, 1, 4], size=(3,), padding=((1, 2),), counted_padding=((5, 0),)),
        rejected(f32[1, 1, 4], size=(3,), counted_padding=_SAME, match="2 entries for 1"),
    ],
)
def average_pool(
    x: Node,
    *,
    size: tuple[Extent, ...],
    strides: tuple[int, ...] | None = None,
    padding: Padding | None = None,
    dilation: tuple[int, ...] | None = None,
    counted_padding: Padding | None = None,
) -> Node:
    """`sum_pool` divided by the number of taps that fall in the image or in its `counted_padding`."""
    wide = averaging_dtype(same_dtype(x, kinds=NUMBERS))
    total = sum_pool(as_dtype(x, wide), size=size, strides=strides, padding=padding, dilation=dilation)
    window, counted = Window.of(size, strides, padding, dilation), Window.of(size, padding=counted_padding)
    return as_dtype(divide(total, tap_counts(x.shape, window, counted.padding, wide)), x.dtype)


def tap_counts(shape: tuple[Extent, ...], window: Window, counted: Padding, dtype: DType) -> Node:
    """One number if every tap counts; otherwise one for each position, by pooling an image of ones."""

    def excess(amount: Extent, kept: Extent) -> Extent:
        return scalar.as_extent(scalar.simplify(scalar.maximum(amount - kept, 0)))

    ignored = [list(map(excess, *sides)) for sides in zip(window.padding, counted, strict=True)]
    if all(pair == [0, 0] for pair in ignored):
        return extent_as_value(scalar.volume(window.size), dtype)
    end = 2 + len(window.size)
    image = [n - sum(pair) for n, pair in zip(window.padded_shape(shape[2:end]), ignored, strict=True)]
    ones = broadcast_to(constant(1, dtype), shape=(1, 1, *image))
    counts = sum_pool(
        ones, size=window.size, strides=window.strides, padding=ignored, dilation=window.dilation
    )
    return reshape(counts, shape=counts.shape + (1,) * len(shape[end:])) if shape[end:] else counts
