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
from baton.backends.products import products_of_rows
from baton.base.dtype import Array, DType, bfloat16, float32, uint16, uint32
from baton.graph import Fusion, Vocabulary, bf16, f16, f32, sample
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, broadcast_indices, broadcast_shapes, compute, sum_over

op = Vocabulary("cpu.").op

ANY_PLAN = {"height": 0, "band": 0, "by_panel": None}
_WINDOW = {"strides": (1, 2), "dilation": (1, 1)}
_PADDING = ((1, 0), (0, 1))
_ONE_PLAIN_ROW = np.array([[False], [True], [False]])

PAIRED = 3
"""The `dot` of a step that `pairing` describes. Its weights lie in three rows, not side by side."""


def place_in_step(column: Extent, part: int, width: Extent, dot: int) -> Extent:
    """Return where, in one step of a panel, a column's weight number `part` lies."""
    return part * width + column if dot == PAIRED else column * dot + part


def word_of(first: Expr, second: Expr) -> Expr:
    """Return the 32 bits that two neighbouring bfloat16 are in memory."""
    low, high = (scalar.bitcast(x, uint16).cast(uint32) for x in (first, second))
    return low | high << 16


def half_of(word: Expr, part: int) -> Expr:
    """Return one of the two numbers that `word_of` took."""
    return scalar.bitcast((word >> 16 if part else word).cast(uint16), bfloat16)


def factors_in(x: Expr) -> list[Expr]:
    """Return the halves of a word, or else a float itself."""
    return [half_of(x, part) for part in (0, 1)] if x.dtype is uint32 else [x]


def step_of_sum(factors: Sequence[tuple[Expr, Expr]], dtype: DType, in_pairs: bool) -> Expr:
    """Return what `dot` elements of a row, each with its weight, add to a total."""
    terms = [(x.cast(dtype), y.cast(dtype)) for x, y in factors]
    if in_pairs:
        (a0, b0), (a1, b1), plain = terms
        terms = [plain, (a0 + b1, a1 + b0)]
    return functools.reduce(Expr.__add__, [x * y for x, y in terms])


def _sum_of_steps(
    steps: Sequence[Extent],
    factors: Callable[..., list[tuple[Expr, Expr]]],
    dtype: DType,
    is_plain: Expr | None,
) -> Expr:
    """Add up the products of `factors(*step)`. They are paired where `is_plain` is given and false."""

    def total(in_pairs: bool) -> Expr:
        return sum_over(steps, lambda *step: step_of_sum(factors(*step), dtype.accumulator, in_pairs))

    return (total(False) if is_plain is None else scalar.select(is_plain, total(False), total(True))).cast(
        dtype
    )


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(f32[3, 5], f32[2, 5, 16], columns=19, dtype=float32, dot=1, **ANY_PLAN),
        sample(f32[3, 6], f32[2, 2, 48], _ONE_PLAIN_ROW, columns=19, dtype=float32, dot=PAIRED, **ANY_PLAN),
    ],
)
def packed_matmul(
    a: Tensor,
    b: Tensor,
    is_plain: Tensor | None = None,
    *,
    columns: Extent,
    dtype: DType,
    dot: int = 1,
    **_schedule: object,
) -> Tensor:
    """Multiply `a` [..., m, k] by the first `columns` columns of `b` [..., panels, k / dot, width * dot].

    Paired products come with `is_plain` [..., m, 1], which marks the rows that are multiplied as written.
    """
    (*a_batch, rows, _), b_batch, width = a.shape, b.shape[:-3], b.shape[-1] // dot
    batch = broadcast_shapes(a_batch, b_batch)

    def element(*point: Expr) -> Expr:
        *item, i, j = point
        a_item, b_item = broadcast_indices(a_batch, batch, item), broadcast_indices(b_batch, batch, item)

        def factors(k: Expr) -> list[tuple[Expr, Expr]]:
            places = [place_in_step(j % width, part, width, dot) for part in range(dot)]
            weights = [b[*b_item, j // width, k, place] for place in places]
            return [(a[*a_item, i, k * dot + part], w) for part, w in enumerate(weights)]

        return _sum_of_steps(
            [b.shape[-2]], factors, dtype, None if is_plain is None else is_plain[*a_item, i, 0]
        )

    return compute((*batch, rows, columns), element)


@op(fusion=Fusion.CONTRACTION, samples=[sample(f32[2, 3, 19], f16[7, 19], dtype=float32)])
def row_products(a: Tensor, b: Tensor, *, dtype: DType) -> Tensor:
    """Multiply `a` [..., m, k] by the transpose of `b` [n, k], which is read where it lies."""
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
            **ANY_PLAN,
        )
    ],
)
def blocked_conv(
    x: Tensor,
    w: Tensor,
    is_plain: Tensor | None = None,
    *,
    filters: int,
    block: int,
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    dtype: DType,
    dot: int = 1,
    **_schedule: object,
) -> Tensor:
    """Convolve an image in a channel-blocked layout (NCHWc) that is already padded.

    `w` is [groups, panels, runs, *window, run / dot, width * dot]. Paired products come with `is_plain`
    [batch, 1, *output, 1], which marks the pixels that are multiplied as written.
    """
    (batch, _blocks, *image, x_block), (groups, _panels, runs, *size, steps, words) = x.shape, w.shape
    window = Window.of(size, strides, None, dilation)
    run, width = steps * dot, words // dot

    def element(n: Expr, f_block: Expr, *rest: Expr) -> Expr:
        f = f_block * block + rest[-1]
        group, column = f // (filters // groups), f % (filters // groups)

        def pair(step: Sequence[Expr], part: int) -> tuple[Expr, Expr]:
            c = (group * runs + step[0]) * run + step[-1] * dot + part
            value = x[n, c // x_block, *window.source(rest[:-1], step[1:-1]), c % x_block]
            return value, w[group, column // width, *step, place_in_step(column % width, part, width, dot)]

        def factors(*step: Expr) -> list[tuple[Expr, Expr]]:
            return [pair(step, part) for part in range(dot)]

        mark = None if is_plain is None else is_plain[n, 0, *rest[:-1], 0]
        return _sum_of_steps((runs, *size, steps), factors, dtype, mark)

    return compute((batch, filters // block, *window.output_shape(image), block), element)


@op(fusion=Fusion.MOVEMENT, samples=[sample(bf16[3, 2, 5]), sample(bf16["n", 4])])
def image_pairs(x: Tensor) -> Tensor:
    """Put the same element of each two bfloat16 images into one word, for a sum over the batch.

    A last image with no partner gets one of zeros.
    """
    batch, *image = x.shape

    def element(pair: Expr, *at: Expr) -> Expr:
        return word_of(x[2 * pair, *at], scalar.select(2 * pair + 1 < batch, x[2 * pair + 1, *at], 0))

    return compute((scalar.ceildiv(batch, 2), *image), element)


def _pairs(*shape: int) -> Array:
    """Return sample words that each hold two small whole numbers."""
    return (np.arange(2 * math.prod(shape)) % 7).astype(bfloat16.numpy).view(np.uint32).reshape(shape)


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(f32[2, 2, 4, 5, 3], f32[2, 2, 3, 2, 16], filters=19, size=(2, 2), **_WINDOW),
        sample(_pairs(1, 1, 3, 3, 2), _pairs(1, 1, 2, 1, 16), filters=16, size=(2, 2), **_WINDOW),
    ],
)
def filter_sums(
    x: Tensor,
    g: Tensor,
    *,
    filters: int,
    size: tuple[int, ...],
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
) -> Tensor:
    """Correlate the first `filters` channels of `g` with what each tap of a window reads of `x`.

    Both are channel-blocked, and `x` is padded. The result is [filters, channels * taps]: the gradient of a
    convolution's weights, if `g` is that of its result. The operands are float32, or `image_pairs`.
    """
    (_, blocks, *_, x_block), (batch, _, *output, block) = x.shape, g.shape
    window, steps = Window.of(size, strides, None, dilation), [blocks, x_block, *size]

    def element(f: Expr, k: Expr) -> Expr:
        c, lane, *tap = scalar.unravel(k, steps)

        def product(n: Expr, *at: Expr) -> Expr:
            pair = x[n, c, *window.source(at, tap), lane], g[n, f // block, *at, f % block]
            return step_of_sum(list(zip(*map(factors_in, pair), strict=True)), float32, in_pairs=False)

        return sum_over((batch, *output), product)

    return compute((filters, scalar.volume(steps)), element)


@op(fusion=Fusion.MOVEMENT, samples=[sample(f32[1, 2, 2, 3, 4], size=(2, 2), padding=_PADDING, **_WINDOW)])
def patches(
    x: Tensor, *, size: tuple[int, ...], strides: tuple[int, ...], padding: Padding, dilation: tuple[int, ...]
) -> Tensor:
    """Gather each window of a channel-blocked image into a row [blocks, *size, block], as im2col does."""
    (batch, blocks, *image, block), window = x.shape, Window.of(size, strides, padding, dilation)
    steps = [blocks, *size, block]

    def element(n: Expr, _: Expr, *rest: Expr) -> Expr:
        c, *tap, lane = scalar.unravel(rest[-1], steps)
        source = window.source(rest[:-1], tap)
        return scalar.select(scalar.in_range(source, image), x[n, c, *source, lane], 0)

    return compute((batch, 1, *window.output_shape(image), scalar.volume(steps)), element)


@op(
    fusion=Fusion.CONTRACTION,
    samples=[sample(f32[1, 1, 3, 4, 16], f32[1, 1, 3, 3, 16], padding=_PADDING, **_WINDOW)],
)
def depthwise_conv(
    x: Tensor, w: Tensor, *, strides: tuple[int, ...], padding: Padding, dilation: tuple[int, ...]
) -> Tensor:
    """Convolve each channel of a blocked image with its own filter. `w` is [1, blocks, *window, block]."""
    (batch, blocks, *image, block), size = x.shape, w.shape[2:-1]
    window, wide = Window.of(size, strides, padding, dilation), x.dtype.accumulator

    def element(n: Expr, c: Expr, *rest: Expr) -> Expr:
        def product(*tap: Expr) -> Expr:
            source = window.source(rest[:-1], tap)
            value = scalar.select(scalar.in_range(source, image), x[n, c, *source, rest[-1]], 0)
            return value.cast(wide) * w[0, c, *tap, rest[-1]].cast(wide)

        return sum_over(size, product).cast(x.dtype)

    return compute((batch, blocks, *window.output_shape(image), block), element)
