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

import numpy as np

from baton import scalar
from baton.backends.cpu.operators import op
from baton.base.dtype import Array
from baton.graph import Fusion, f32, sample
from baton.scalar import Expr, Extent, Op
from baton.tensor import Tensor, compute, sum_over

_MOST_UNEVEN = 30
"""A tile's Euclidean norm over its least half cell. ResNets on photographs reach 23, in one layer."""

_MOST_CONCENTRATED = 10
"""A filter's largest channel over its mean one. In ResNets it is below 6."""

_FAIR_SHARE = 1 / 8
"""Of a filter's mean channel, or its mean tap."""

_SMALLEST_SCALE = 2.0**-40
_LARGEST_WEIGHT = 2.0**40
"""An input whose square overflows fails the guard. Below that, no product with such a weight overflows."""

_VANISHING_SQUARES = 1e-30
"""It stands in for squares that underflow, so that a tile of such tiny values fails the guard."""


def channel_scales(weights: Array) -> Array | None:
    """Return how much each input channel can add to an error, and how much it surely adds to every output.

    The result is [2, channels], of at most 1, or None if the filters are too sparse or uneven.
    """
    sizes = np.abs(weights).reshape(*weights.shape[:2], -1)
    if not 0 < sizes.max() < _LARGEST_WEIGHT:
        return None
    taps, channels = np.einsum("fct->ft", sizes), np.einsum("fct->fc", sizes)
    # A filter or a channel of zeros contributes exactly nothing.
    channels = channels[channels.any(axis=1)].astype(np.float64)
    shares = channels / channels.sum(axis=1, keepdims=True)
    scales = np.maximum(shares.max(axis=0) / shares.max(), _SMALLEST_SCALE)
    balanced = shares / scales
    balanced /= balanced.mean(axis=1, keepdims=True)
    # A channel that some filter ignores must not make a cell look full.
    trust = np.minimum(balanced.min(axis=0) / _FAIR_SHARE, 1)
    is_masked = (taps < _FAIR_SHARE * taps.mean(axis=1, keepdims=True)).any()
    if is_masked or trust.mean() < 1 / 3 or balanced.max() > _MOST_CONCENTRATED:
        return None
    return np.array([scales, scales * trust], np.float32)


@op(fusion=Fusion.REDUCTION, samples=[sample(f32[2, 2, 3, 4, 8], f32[2, 2, 8], before=(1, 0), cells=(3, 2))])
def cell_sizes(x: Tensor, scales: Tensor, *, before: tuple[int, ...], cells: tuple[Extent, ...]) -> Tensor:
    """Measure the cells of a channel-blocked image that has `before` rows and columns of padding.

    The result is [batch, *cells, 2]: the sum of a cell's squares, and the sum of the magnitudes in the lesser
    half of its channels. With halves, one large channel cannot hide that the others are empty. The nearest
    pixel stands in for padding, so that cells at the edge are no smaller. `scales` is [2, blocks, block].
    """
    batch, blocks, *image, lanes = x.shape

    def pixels(at: Sequence[Expr], block: Expr) -> list[Expr]:
        n, row, column, lane = at
        sides = [
            [scalar.minimum(scalar.maximum(2 * cell + i - first, 0), extent - 1) for i in range(2)]
            for cell, first, extent in zip((row, column), before, image, strict=True)
        ]
        return [x[n, block, *pixel, lane] for pixel in itertools.product(*sides)]

    def squared(at: Sequence[Expr], block: Expr) -> Expr:
        scaled = [value * scales[0, block, at[-1]] for value in pixels(at, block)]
        return _total([value * value for value in scaled])

    def size(at: Sequence[Expr], block: Expr) -> Expr:
        return _total([abs(value) for value in pixels(at, block)]) * scales[1, block, at[-1]]

    shape, half = (batch, *cells, lanes), lanes // 2
    squares = compute(shape, lambda *at: sum_over(blocks, lambda block: squared(at, block)))
    sizes = compute(shape, lambda *at: sum_over(blocks, lambda block: size(at, block)))

    def element(*at: Expr) -> Expr:
        *cell, which = at
        low, high = (sum_over(half, lambda i, first=first: sizes[*cell, first + i]) for first in (0, half))
        total = sum_over(lanes, lambda i: squares[*cell, i])
        padded = scalar.select(low + high > 0, total + _VANISHING_SQUARES, total)
        return scalar.select(which < 1, padded, scalar.minimum(low, high))

    return compute((batch, *cells, 2), element)


def is_even(cells: Tensor, n: Expr, corner: Sequence[Expr], count: int) -> Expr:
    """Whether the tile of `count` by `count` padded pixels, from `corner` on, passes the guard."""
    places = list(itertools.product(*([first // 2 + i for i in range(count // 2)] for first in corner)))
    norm = scalar.apply(Op.SQRT, _total([cells[n, *place, 0] for place in places]))
    halves: list[Expr] = [cells[n, *place, 1] for place in places]
    least = functools.reduce(scalar.minimum, halves)
    return (norm <= _MOST_UNEVEN * least) & (norm < math.inf)


def _total(terms: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)
