"""Contractions on operands that are laid out for the register tile.

Weights are cut into panels of a few vectors' width, each stored in the order in which a tile reads it. For
the dot-product instructions, `dot` neighbouring steps of the sum lie side by side in each lane. The
attributes that a definition does not name are those of `plans.Plan.schedule`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from baton import scalar
from baton.backends.cpu.toom_cook import Filter
from baton.base.dtype import DType
from baton.graph import Fusion, Vocabulary
from baton.ops.slicing import pick_piece
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, broadcast_indices, broadcast_shapes, compute, sum_over

op = Vocabulary("cpu.").op


@op(fusion=Fusion.CONTRACTION)
def packed_matmul(
    a: Tensor, b: Tensor, *, columns: Extent, dtype: DType, dot: int = 1, **_: object
) -> Tensor:
    """`a` [..., m, k] times the first `columns` of `b`, which is [..., panels, k / dot, width * dot]."""
    (*a_batch, rows, depth), b_batch, width = a.shape, b.shape[:-3], b.shape[-1] // dot
    batch, wide = broadcast_shapes(a_batch, b_batch), dtype.accumulator

    def element(*point: Expr) -> Expr:
        *item, i, j = point
        a_item, b_item = broadcast_indices(a_batch, batch, item), broadcast_indices(b_batch, batch, item)

        def product(k: Expr) -> Expr:
            return a[*a_item, i, k].cast(wide) * b[
                *b_item, j // width, k // dot, j % width * dot + k % dot
            ].cast(wide)

        return sum_over(depth, product).cast(dtype)

    return compute((*batch, rows, columns), element)


@op(fusion=Fusion.CONTRACTION)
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
    **_: object,
) -> Tensor:
    """An unpadded convolution of blocks. `w` is [groups, panels, runs, *window, run / dot, width * dot]."""
    (batch, _blocks, *image, x_block), (groups, _panels, runs, *size, steps, words) = x.shape, w.shape
    window, wide = Window.of(size, strides, None, dilation), dtype.accumulator
    run, width = steps * dot, words // dot

    def element(n: Expr, f_block: Expr, *rest: Expr) -> Expr:
        f = f_block * block + rest[-1]
        group, column = f // (filters // groups), f % (filters // groups)

        def product(*step: Expr) -> Expr:
            c = (group * runs + step[0]) * run + step[-1]
            value = x[n, c // x_block, *window.source(rest[:-1], step[1:-1]), c % x_block]
            weight = w[
                group, column // width, *step[:-1], step[-1] // dot, column % width * dot + step[-1] % dot
            ]
            return value.cast(wide) * weight.cast(wide)

        return sum_over((runs, *size, run), product).cast(dtype)

    return compute((batch, filters // block, *window.output_shape(image), block), element)


@op(fusion=Fusion.CONTRACTION)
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


@op(fusion=Fusion.CONTRACTION)
def winograd_conv(x: Tensor, u: Tensor, *, filters: int, side: int, padding: Padding, **_: object) -> Tensor:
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
