"""Contractions on operands that are laid out for the register tile.

Weights are cut into panels of a few vectors' width, each stored in the order in which a tile reads it. For
the dot-product instructions, `dot` neighbouring steps of the sum lie side by side in each lane. The
attributes that a definition does not name are those of `plans.Plan.schedule`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from baton import scalar
from baton.backends.cpu.toom_cook import Filter
from baton.backends.products import products_of_rows
from baton.base.dtype import DType, float32, float64, uint64
from baton.graph import Fusion, Vocabulary, f16, f32, sample
from baton.ops.slicing import pick_piece
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent, Op
from baton.tensor import Tensor, broadcast_indices, broadcast_shapes, compute, sum_over

op = Vocabulary("cpu.").op

_ANY_PLAN = {"height": 0, "band": 0, "by_panel": None}
_WINDOW = {"strides": (1, 2), "dilation": (1, 1)}
_PADDING = ((1, 0), (0, 1))

PAIRED = 3
"""The `dot` of a step that `pairing` describes. Its weights lie in three rows, not side by side."""


def place_in_step(column: Extent, part: int, width: Extent, dot: int) -> Extent:
    return part * width + column if dot == PAIRED else column * dot + part


def step_of_sum(factors: Sequence[tuple[Expr, Expr]], dtype: DType) -> Expr:
    """What `dot` elements of a row, each with its weight, add to a total."""
    terms = [(x.cast(dtype), y.cast(dtype)) for x, y in factors]
    if len(terms) == PAIRED:
        (a0, b0), (a1, b1), plain = terms
        terms = [plain, (a0 + b1, a1 + b0)]
    return functools.reduce(Expr.__add__, [x * y for x, y in terms])


@op(
    fusion=Fusion.CONTRACTION,
    samples=[sample(f32[3, 5], f32[2, 5, 16], columns=19, dtype=float32, dot=1, **_ANY_PLAN)],
)
def packed_matmul(
    a: Tensor, b: Tensor, *, columns: Extent, dtype: DType, dot: int = 1, **_schedule: object
) -> Tensor:
    """`a` [..., m, k] times the first `columns` columns of `b` [..., panels, k / dot, width * dot]."""
    (*a_batch, rows, _), b_batch, width = a.shape, b.shape[:-3], b.shape[-1] // dot
    batch, wide = broadcast_shapes(a_batch, b_batch), dtype.accumulator

    def element(*point: Expr) -> Expr:
        *item, i, j = point
        a_item, b_item = broadcast_indices(a_batch, batch, item), broadcast_indices(b_batch, batch, item)

        def step(k: Expr) -> Expr:
            places = [place_in_step(j % width, part, width, dot) for part in range(dot)]
            weights = [b[*b_item, j // width, k, place] for place in places]
            return step_of_sum([(a[*a_item, i, k * dot + part], w) for part, w in enumerate(weights)], wide)

        return sum_over(b.shape[-2], step).cast(dtype)

    return compute((*batch, rows, columns), element)


@op(fusion=Fusion.CONTRACTION, samples=[sample(f32[2, 3, 19], f16[7, 19], dtype=float32)])
def row_products(a: Tensor, b: Tensor, *, dtype: DType) -> Tensor:
    """`a` [..., m, k] times the transpose of `b` [n, k], which is read where it lies."""
    return products_of_rows(a, b, dtype)


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(
            f32[1, 1, 2, 4, 4],
            f32[1, 1, 1, 2, 2, 4, 16],
            filters=16,
            block=16,
            dtype=float32,
            **_WINDOW,
            **_ANY_PLAN,
        )
    ],
)
def blocked_conv(
    x: Tensor,
    w: Tensor,
    *,
    filters: int,
    block: int,
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    dtype: DType,
    dot: int = 1,
    **_schedule: object,
) -> Tensor:
    """Of blocks, without padding. `w` is [groups, panels, runs, *window, run / dot, width * dot]."""
    (batch, _blocks, *image, x_block), (groups, _panels, runs, *size, steps, words) = x.shape, w.shape
    window, wide = Window.of(size, strides, None, dilation), dtype.accumulator
    run, width = steps * dot, words // dot

    def element(n: Expr, f_block: Expr, *rest: Expr) -> Expr:
        f = f_block * block + rest[-1]
        group, column = f // (filters // groups), f % (filters // groups)

        def factors(step: Sequence[Expr], part: int) -> tuple[Expr, Expr]:
            c = (group * runs + step[0]) * run + step[-1] * dot + part
            value = x[n, c // x_block, *window.source(rest[:-1], step[1:-1]), c % x_block]
            return value, w[group, column // width, *step, place_in_step(column % width, part, width, dot)]

        def one_step(*step: Expr) -> Expr:
            return step_of_sum([factors(step, part) for part in range(dot)], wide)

        return sum_over((runs, *size, steps), one_step).cast(dtype)

    return compute((batch, filters // block, *window.output_shape(image), block), element)


@op(fusion=Fusion.MOVEMENT, samples=[sample(f32[1, 2, 2, 3, 4], size=(2, 2), padding=_PADDING, **_WINDOW)])
def patches(
    x: Tensor, *, size: tuple[int, ...], strides: tuple[int, ...], padding: Padding, dilation: tuple[int, ...]
) -> Tensor:
    """For each window on the blocks `x`, a row of what is under it, in the order [blocks, *size, block]."""
    (batch, blocks, *image, block), window = x.shape, Window.of(size, strides, padding, dilation)
    steps = [blocks, *size, block]

    def element(n: Expr, _: Expr, *rest: Expr) -> Expr:
        c, *tap, lane = scalar.unravel(rest[-1], steps)
        source = window.source(rest[:-1], tap)
        return scalar.select(scalar.in_range(source, image), x[n, c, *source, lane], 0)

    return compute((batch, 1, *window.output_shape(image), scalar.volume(steps)), element)


@op(fusion=Fusion.REDUCTION, samples=[sample(f32[3, 6], f32[6], np.array([1, 0, 0, 1, 0, 0], np.float32))])
def balanced_rows(x: Tensor, steps: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of `x * steps`, each divided by a power of two to be of about 1; for each, the sum of the
    products of the neighbours that `starts` marks; and each one's power of two.

    Zeros follow each row. They fill its last step, and keep long rows out of each other's cache sets.
    """
    (*rows, depth), (length,) = x.shape, starts.shape
    weighted = compute(x.shape, lambda *at: x[at] * steps[at[-1]])

    def power_of_two(*row: Expr) -> Expr:
        # In float64, where no square overflows or vanishes. A row of zeros has the scale 0.
        size = scalar.apply(Op.SQRT, sum_over(depth, lambda k: _squared(weighted[*row[:-1], k])) / int(depth))
        bounded = scalar.minimum(scalar.maximum(size, 2.0**-126), 2.0**126)
        return scalar.select(
            size > 0, scalar.bitcast(scalar.bitcast(bounded, uint64) >> 52 << 52, float64), 0
        )

    scales = compute((*rows, 1), lambda *row: power_of_two(*row).cast(float32))

    def element(*at: Expr) -> Expr:
        inverse = 1 / scalar.maximum(scales[*at[:-1], 0], 2.0**-126)
        return scalar.select(at[-1] < depth, weighted[at], 0) * inverse

    balanced = compute((*rows, length + 16), element)

    def pairs(*row: Expr) -> Expr:
        return sum_over(length, lambda k: starts[k] * balanced[*row[:-1], k] * balanced[*row[:-1], k + 1])

    return balanced, compute((*rows, 1), pairs), scales


def _squared(x: Expr) -> Expr:
    return x.cast(float64) * x.cast(float64)


@op(
    fusion=Fusion.CONTRACTION,
    samples=[sample(f32[1, 1, 3, 4, 16], f32[1, 1, 3, 3, 16], padding=_PADDING, **_WINDOW)],
)
def depthwise_conv(
    x: Tensor, w: Tensor, *, strides: tuple[int, ...], padding: Padding, dilation: tuple[int, ...]
) -> Tensor:
    """Each channel of the blocks `x` under its own filter. `w` is [1, blocks, *window, block]."""
    (batch, blocks, *image, block), size = x.shape, w.shape[2:-1]
    window, wide = Window.of(size, strides, padding, dilation), x.dtype.accumulator

    def element(n: Expr, c: Expr, *rest: Expr) -> Expr:
        def product(*tap: Expr) -> Expr:
            source = window.source(rest[:-1], tap)
            value = scalar.select(scalar.in_range(source, image), x[n, c, *source, rest[-1]], 0)
            return value.cast(wide) * w[0, c, *tap, rest[-1]].cast(wide)

        return sum_over(size, product).cast(x.dtype)

    return compute((batch, blocks, *window.output_shape(image), block), element)


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(f32[1, 1, 3, 4, 16], f32[1, 16, 16, 16], filters=16, side=2, padding=_PADDING, **_ANY_PLAN)
    ],
)
def winograd_conv(
    x: Tensor, u: Tensor, *, filters: int, side: int, padding: Padding, **_schedule: object
) -> Tensor:
    """A convolution of blocks by weights that `Filter` has transformed: [panels, points, channels, width]."""
    (batch, _blocks, *image, block), (_panels, points, channels, width) = x.shape, u.shape
    how = Filter(side, count := math.isqrt(int(points)))
    output = Window.of([count - side + 1] * 2, None, padding).output_shape(image)
    tiles = [batch, *(scalar.ceildiv(n, side) for n in output)]

    def transformed(n: Expr, row: Expr, column: Expr, point: Expr, c: Expr) -> Expr:
        def pixel(i: int, j: int) -> Expr:
            at = [row * side + i - padding[0][0], column * side + j - padding[1][0]]
            return scalar.select(scalar.in_range(at, image), x[n, c // block, *at, c % block], 0)

        return _along_both_axes(how.of_inputs, count, pixel, point)

    v = compute((*tiles, points, channels), transformed)

    def summed(*at: Expr) -> Expr:
        return sum_over(channels, lambda c: v[*at[:-1], c] * u[at[-1] // width, at[-2], c, at[-1] % width])

    products = compute((*tiles, points, filters), summed)

    def element(n: Expr, f_block: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
        def product(i: int, j: int) -> Expr:
            return products[n, y // side, x // side, i * count + j, f_block * block + lane]

        return _along_both_axes(how.of_products, count, product, y % side * side + x % side)

    return compute((batch, filters // block, *output, block), element)


def _along_both_axes(
    transform: Callable[[Sequence[Expr]], list[Expr]],
    count: int,
    read: Callable[[int, int], Expr],
    position: Expr,
) -> Expr:
    columns = [transform([read(i, j) for i in range(count)]) for j in range(count)]
    results = [value for row in zip(*columns, strict=True) for value in transform(row)]
    return pick_piece(position, range(len(results)), results.__getitem__)
