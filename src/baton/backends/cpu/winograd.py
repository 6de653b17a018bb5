"""Winograd's convolution as an operator, and the operands that it needs.

`toom_cook` has the transforms, and `evenness` the guard that hands a tile to the direct algorithm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from baton import ops, scalar
from baton.backends.cpu.evenness import cell_sizes, is_even, reliance_of
from baton.backends.cpu.operators import ANY_PLAN, op
from baton.backends.cpu.plans import Plan
from baton.backends.cpu.toom_cook import Filter
from baton.base.dtype import Array
from baton.base.out_of_memory import require_room_for_blas
from baton.graph import Call, Constant, Fusion, Node, TensorType, constant, f32, sample
from baton.graph.deferred import DeferredConstant, derived
from baton.ops.slicing import pick_piece
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, compute, sum_over

_ONE_EMPTY_CELL = np.arange(12, dtype=np.float32).reshape(1, 2, 3, 2) // 2


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(
            *(f32[1, 1, 3, 4, 16], f32[1, 16, 16, 16], f32[1, 1, 3, 3, 16, 16], _ONE_EMPTY_CELL),
            filters=16,
            side=2,
            padding=((1, 0), (0, 1)),
            **ANY_PLAN,
        )
    ],
)
def winograd_conv(
    x: Tensor,
    u: Tensor,
    w: Tensor,
    cells: Tensor,
    *,
    filters: int,
    side: int,
    padding: Padding,
    **_schedule: object,
) -> Tensor:
    """Convolve a channel-blocked image, in output tiles of `side` by `side`.

    `u` is the weights as `Filter` transforms them: [panels, points, channels, width]. Tiles whose `cells`
    fail the guard use the weights themselves, `w`: [panels, blocks, *window, block, width].
    """
    (batch, _blocks, *image, block), (_panels, points, channels, width) = x.shape, u.shape
    how = Filter(side, count := math.isqrt(int(points)))
    output = Window.of(w.shape[2:4], None, padding).output_shape(image)
    tiles = [batch, *(scalar.ceildiv(n, side) for n in output)]

    def padded(n: Expr, c: Expr, row: Expr, column: Expr) -> Expr:
        at = [row - padding[0][0], column - padding[1][0]]
        return scalar.select(scalar.in_range(at, image), x[n, c // block, *at, c % block], 0)

    def transformed(n: Expr, row: Expr, column: Expr, point: Expr, c: Expr) -> Expr:
        return _along_both_axes(
            how.of_inputs, count, lambda i, j: padded(n, c, row * side + i, column * side + j), point
        )

    v = compute((*tiles, points, channels), transformed)

    def summed(*at: Expr) -> Expr:
        return sum_over(channels, lambda c: v[*at[:-1], c] * u[at[-1] // width, at[-2], c, at[-1] % width])

    products = compute((*tiles, points, filters), summed)

    def element(n: Expr, f_block: Expr, row: Expr, column: Expr, lane: Expr) -> Expr:
        f = f_block * block + lane

        def product(i: int, j: int) -> Expr:
            return products[n, row // side, column // side, i * count + j, f]

        def term(c: Expr, i: Expr, j: Expr, k: Expr) -> Expr:
            return padded(n, c * block + k, row + i, column + j) * w[f // width, c, i, j, k, f % width]

        fast = _along_both_axes(how.of_products, count, product, row % side * side + column % side)
        corner = [row // side * side, column // side * side]
        return scalar.select(
            is_even(cells, n, corner, count, int(channels)), fast, sum_over(w.shape[1:-1], term)
        )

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


def by_winograd(x: Node, weights: Constant, padding: Padding, plan: Plan, lanes: int) -> Node | None:
    """Return the convolution of `x` by `weights`, or None if they would not round well."""
    if (reliance := reliance_of(weights.value)) is None:
        return None
    (filters, channels, size, _), side = map(int, weights.shape), plan.winograd
    panels, how = -(-filters // plan.width), Filter(side, side + size - 1)

    def packed(elements: Array) -> Array:
        if spare := panels * plan.width - filters:
            elements = np.pad(elements, [(0, spare), (0, 0), (0, 0), (0, 0)])
        return elements.reshape(panels, plan.width, -1, lanes, size, size).transpose(0, 2, 4, 5, 3, 1)

    w = derived(
        TensorType((panels, channels // lanes, size, size, lanes, plan.width), x.dtype), packed, weights
    )
    u = DeferredConstant(
        TensorType((panels, (side + size - 1) ** 2, channels, plan.width), x.dtype),
        lambda room: _transformed(w.elements(), how, room),
    )
    output = Window.of((size, size), None, padding).output_shape(x.shape[2:])
    blocks = ops.to_blocks(x, block=lanes)
    cells = cell_sizes(
        blocks,
        constant(reliance.scales.reshape(2, -1, lanes)),
        constant([reliance.blind_spots], x.dtype),
        before=tuple([before for before, _ in padding]),
        cells=tuple([scalar.ceildiv(n, side) * (side // 2) + size // 2 for n in output]),
    )
    geometry = {"filters": filters, "side": side, "padding": padding}
    return ops.from_blocks(winograd_conv(blocks, u, w, cells, **geometry, **plan.schedule))


def _transformed(w: Array, how: Filter, u: Array | None) -> Array:
    """Transform packed weights in float64, so that each is rounded once, and one panel at a time."""
    (panels, blocks, *_, lanes, width), matrix = w.shape, np.kron(how.of_weights(), how.of_weights())
    require_room_for_blas(8 * len(matrix) * blocks * lanes * width)
    u = np.empty((panels, len(matrix), blocks * lanes, width), w.dtype) if u is None else u
    for points, taps in zip(u.reshape(panels, len(matrix), blocks, -1), w, strict=True):
        points.swapaxes(0, 1)[...] = matrix @ taps.reshape(blocks, -1, lanes * width)
    return u


def multiplications_of(call: Call) -> Extent:
    """Count the products of a `winograd_conv`. Its definition spells the transforms as dense sums."""
    (batch, _, *image, _), (_, points, channels, _) = call.shape, call.args[1].shape
    tiles = [scalar.ceildiv(n, call.attrs["side"]) for n in image]
    return scalar.volume([batch, *tiles, points, channels, call.attrs["filters"]])
