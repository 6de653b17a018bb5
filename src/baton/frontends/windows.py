"""Parts of pooling and unpooling that importers share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.frontends.builders import flattened, provided, reshape, zeros
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.masks import positions
from baton.ops.padding import unpad
from baton.ops.windows import Window
from baton.scalar import Extent
from baton.tensor import dims, show


def rounding_up(window: Window) -> Window:
    """The window that `ceil_mode` asks for."""
    # Another `stride - 1` rounds the number of windows up, but none may start in the padding.
    axes = zip(window.padding, window.strides, window.reach, strict=True)
    padding = [(before, min(int(after) + step - 1, int(reach) - 1)) for (before, after), step, reach in axes]
    return replace(window, padding=tuple(padding))


def first_greatest(x: Node, pooled: Node, numbers: Node, window: Window) -> Node:
    """The least of `numbers` among the places where each window has its maximum, which is in `pooled`."""
    values, greatest = taps_of(x, window, 0), ops.unsqueeze(pooled, axes=range(x.rank, 2 * x.rank - 2))
    is_greatest = ops.bitwise_or(ops.equal(values, greatest), ops.not_equal(values, values))
    candidates = ops.where(is_greatest, taps_of(numbers, window, int64.highest), int64.highest)
    return ops.reduce_min(candidates, axes=range(x.rank, candidates.rank))


def taps_of(x: Node, window: Window, fill: float) -> Node:
    """What each window reads of `x` [n, c, *image], as [n, c, *windows, *taps]."""
    padded = ops.pad(x, fill, padding=[(0, 0), (0, 0), *window.padding])
    spans = ops.sliding_window(padded, axes=range(2, x.rank), sizes=window.reach, strides=window.strides)
    sizes, steps = (*spans.shape[: x.rank], *window.size), (*[1] * x.rank, *window.dilation)
    return ops.slice_(spans, starts=[0] * spans.rank, sizes=sizes, steps=steps)


def folded(columns: Node, image: Sequence[Extent], window: Window) -> Node:
    """Add the taps in `columns` [n, c * taps, windows] to the pixels of `image` that they came from."""
    (batch, rows, _), size, rank = dims(columns, rank=3), window.size, len(image)
    padded, blocks = window.padded_shape(image), window.output_shape(image)
    channels = rows // scalar.maximum(scalar.volume(size), 1)
    x = provided(
        columns,
        scalar.equal(columns.shape[2], scalar.volume(blocks)),
        f"the image has {show(blocks)} blocks, but the input is {columns.type}",
    )
    places: Node = graph.constant(0, int64)
    for k in range(rank):
        taps = ops.multiply(positions(size[k], 2 * rank - 1 - k), window.dilation[k])
        corners = ops.multiply(positions(blocks[k], rank - 1 - k), window.strides[k])
        places = ops.add(ops.multiply(places, extent_as_value(padded[k], int64)), ops.add(taps, corners))
    shape = (batch, channels, scalar.volume(places.shape))
    total = ops.scatter_elements(
        zeros((batch, channels, scalar.volume(padded)), x.dtype),
        ops.broadcast_to(flattened(places), shape=shape),
        reshape(x, shape),
        axis=2,
        reduction="add",
    )
    return unpad(reshape(total, (batch, channels, *padded)), [(0, 0), (0, 0), *window.padding])
