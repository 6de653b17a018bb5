"""The guard on Winograd's convolution, which says where it rounds well enough to be used.

The transforms mix all the pixels of a tile, so each output errs in proportion to the whole tile, and a NaN
reaches every output. That is harmless if each output's own terms are a fair share of the tile. It takes
filters that read all their taps and most channels, which is checked when compiling, and a tile with no part
much smaller than the whole, which is checked as the model runs.

The parts are cells of 2x2 pixels, since a tile is made of whole cells and every window holds one.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from baton import scalar
from baton.backends.cpu.operators import op
from baton.base.dtype import Array
from baton.graph import Fusion, f32, sample
from baton.scalar import Expr, Extent, Op
from baton.tensor import Tensor, compute, sum_over

_MOST_UNEVEN = 200
"""The limit on a tile's norm over its least cell, times the root of the channels. Error grows with that.

ResNets on photographs reach 185 in one layer, and otherwise 50.
"""

_FEWEST_CHANNELS = 64
"""With fewer channels, the transforms' own rounding is most of the error."""

_MOST_CONCENTRATED = 7
"""The limit on a filter's largest channel over its mean one. In ResNets the ratio is below 6."""

_FAIR_SHARE = 1 / 8
"""A channel or a tap counts in full if it has this fraction of its filter's mean one."""

_NEGLIGIBLE = 1 / 1024
"""A weight is negligible below this fraction of its filter's mean weight."""

_MOST_NEGLIGIBLE = 1 / 16
"""At most this fraction of a cell's weights may be negligible, or most cells after a ReLU would fail."""

_SMALLEST_SCALE = 2.0**-40
_LARGEST_WEIGHT = 2.0**40
"""An input whose square overflows fails the guard. Below that, no product with such a weight overflows."""

_VANISHING_SQUARES = 1e-30
"""It stands in for squares that underflow, so that a tile of such tiny values fails the guard."""


class Reliance(NamedTuple):
    """How a layer's filters rely on their input."""

    scales: Array
    """[2, channels], of at most 1: how much a channel can add to an error, and surely adds to each output."""
    blind_spots: int
    """The most elements of one cell that meet negligible weights of one filter."""


def reliance_of(weights: Array) -> Reliance | None:
    """Measure the filters, or return None if they are too sparse or uneven for Winograd's algorithm."""
    sizes = np.abs(weights).reshape(*weights.shape[:2], -1)
    if not 0 < sizes.max() < _LARGEST_WEIGHT:
        return None
    taps, channels = np.einsum("fct->ft", sizes), np.einsum("fct->fc", sizes)
    # A filter or a channel of zeros contributes exactly nothing.
    is_alive = channels.any(axis=1)
    channels = channels[is_alive].astype(np.float64)
    shares = channels / channels.sum(axis=1, keepdims=True)
    scales = np.maximum(shares.max(axis=0) / shares.max(), _SMALLEST_SCALE)
    balanced = shares / scales
    balanced /= balanced.mean(axis=1, keepdims=True)
    # A channel that some filter ignores must not make a cell look full.
    trust = np.minimum(balanced.min(axis=0) / _FAIR_SHARE, 1)
    is_masked = (taps < _FAIR_SHARE * taps.mean(axis=1, keepdims=True)).any()
    if is_masked or trust.mean() < 1 / 3 or balanced.max() > _MOST_CONCENTRATED:
        return None
    units = np.zeros(len(sizes), np.float32)
    units[is_alive] = (channels / scales).mean(axis=1) / sizes.shape[-1]
    limits = np.outer(_NEGLIGIBLE * units, (scales * trust).astype(np.float32))
    by_tap = np.einsum("fct->ft", sizes < limits[..., None], dtype=np.int32).reshape(-1, *weights.shape[2:])
    blind_spots = int(sliding_window_view(by_tap, (2, 2), axis=(1, 2)).sum(axis=(3, 4)).max())
    if blind_spots > _MOST_NEGLIGIBLE * 4 * max(len(scales), _FEWEST_CHANNELS):
        return None
    return Reliance(np.array([scales, scales * trust], np.float32), blind_spots)


@op(
    fusion=Fusion.REDUCTION,
    samples=[sample(f32[2, 2, 3, 4, 8], f32[2, 2, 8], np.full(1, 2, "f"), before=(1, 0), cells=(3, 2))],
)
def cell_sizes(
    x: Tensor, scales: Tensor, blind_spots: Tensor, *, before: tuple[int, ...], cells: tuple[Extent, ...]
) -> Tensor:
    """Measure the cells of a channel-blocked image that has `before` rows and columns of padding.

    The result is [batch, *cells, 2]: the sum of a cell's squares, and how much of it every filter surely
    reads. That is the sum of the magnitudes in the lesser half of its channels, or else half of what is left
    when its largest elements meet a filter's blind spots. A cell that would hold padding moves inwards, where
    it is still inside its window. The other operands are a `Reliance`, with `scales` in blocks.
    """
    batch, blocks, *image, lanes = x.shape

    def sides_of(cell: Sequence[Expr]) -> list[list[Expr]]:
        starts = [
            scalar.maximum(scalar.minimum(2 * position - first, extent - 2), 0)
            for position, first, extent in zip(cell, before, image, strict=True)
        ]
        return [[i, scalar.minimum(i + 1, extent - 1)] for i, extent in zip(starts, image, strict=True)]

    def pixels(at: Sequence[Expr], block: Expr) -> list[Expr]:
        return [x[at[0], block, *pixel, at[-1]] for pixel in itertools.product(*sides_of(at[1:3]))]

    def squared(at: Sequence[Expr], block: Expr, scale: int) -> Expr:
        scaled = [value * scales[scale, block, at[-1]] for value in pixels(at, block)]
        return _total([value * value for value in scaled])

    def size(at: Sequence[Expr], block: Expr) -> Expr:
        return _total([abs(value) for value in pixels(at, block)]) * scales[1, block, at[-1]]

    shape, half = (batch, *cells, lanes), lanes // 2
    squares = compute(shape, lambda *at: sum_over(blocks, lambda block: squared(at, block, 0)))
    trusted = compute(shape, lambda *at: sum_over(blocks, lambda block: squared(at, block, 1)))
    sizes = compute(shape, lambda *at: sum_over(blocks, lambda block: size(at, block)))

    def element(*at: Expr) -> Expr:
        *cell, which = at
        low, high = (sum_over(half, lambda i, first=first: sizes[*cell, first + i]) for first in (0, half))
        total = sum_over(lanes, lambda i: squares[*cell, i])
        padded = scalar.select(low + high > 0, total + _VANISHING_SQUARES, total)
        spots: Expr = blind_spots[0]
        for first, second in sides_of(cell[1:]):  # In an image of one row, each pixel is there twice.
            spots = scalar.select(first < second, spots, 2 * spots)
        # By Cauchy's inequality, n elements add up to no more than the root of n times the sum of squares.
        left = low + high - scalar.apply(Op.SQRT, spots * sum_over(lanes, lambda i: trusted[*cell, i]))
        return scalar.select(which < 1, padded, scalar.minimum(scalar.minimum(low, high), left / 2))

    return compute((batch, *cells, 2), element)


def is_even(cells: Tensor, n: Expr, corner: Sequence[Expr], count: int, channels: int) -> Expr:
    """Return whether the tile of `count` by `count` padded pixels, from `corner` on, passes the guard."""
    places = list(itertools.product(*([first // 2 + i for i in range(count // 2)] for first in corner)))
    norm = scalar.apply(Op.SQRT, _total([cells[n, *place, 0] for place in places]))
    halves: list[Expr] = [cells[n, *place, 1] for place in places]
    least = functools.reduce(scalar.minimum, halves)
    limit = _MOST_UNEVEN / math.sqrt(max(channels, _FEWEST_CHANNELS))
    return (norm <= limit * least) & (norm < math.inf)


def _total(terms: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)
