"""Choose the codes, scales and offsets that stand for blocks of weights with the least squared error.

A block's scale and offset are a byte each, times a float for the whole row. So a weight of 4 bits takes 4.5
in all, and one of 8 takes 8.25. docs/quantization.md gives the errors.
"""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.base.dtype import DType, float32, int8, uint8
from baton.graph import Node, Operator, constant
from baton.ops.elementwise import as_dtype

_TRIED = [(low, high) for low in (-0.25, 0.25, 0.75) for high in (-0.25, 0.25, 0.75)]
"""How many steps beyond the first and the last code a block's extremes may lie, in each trial."""

_SCALES_TRIED = 4

_TINY = 1e-30


def quantized_blocks(x: Node, bits: int) -> list[Node]:
    """Return the codes for `x` [rows, blocks, block], and then the terms, as `api.quantizing` lists them."""
    if bits == 8:
        scales, unit = _best_scale(x)
        return [as_dtype(_codes(x, _times(scales, unit), 255, zero=128), uint8), scales, unit]
    most = (1 << bits) - 1
    scale, offset = _best_line(x, most)
    scales, unit = _in_units(scale, 255, uint8, ops.ceil)
    offsets, offset_unit = _in_units(offset, 127, int8, ops.rint)
    codes = _codes(ops.subtract(x, _times(offsets, offset_unit)), _times(scales, unit), most)
    return [as_dtype(codes, uint8), scales, unit, offsets, offset_unit]


def _best_scale(x: Node) -> tuple[Node, Node]:
    """Clipping gains nothing at 8 bits. So try the least scale with room for a block, and the next few."""
    wanted = ops.divide(_over_block(ops.reduce_max, ops.abs_(x)), 127)
    least, unit = _in_units(wanted, 255 - _SCALES_TRIED, uint8, ops.ceil)
    tried = ops.add(least, constant(np.arange(_SCALES_TRIED, dtype=np.uint8)))
    x, step = ops.unsqueeze(x, axes=(2,)), ops.unsqueeze(_times(tried, unit), axes=(3,))
    error = ops.subtract(x, ops.multiply(ops.subtract(_codes(x, step, 255, zero=128), 128), step))
    best = ops.argmin(ops.reduce_sum(ops.multiply(error, error), axes=(3,)), axis=2, keepdims=True)
    return ops.take_along(tried, best, axis=2), unit


def _best_line(x: Node, most: int) -> tuple[Node, Node]:
    """Try several ranges. For each, round the weights, and fit a line to the codes by least squares."""
    x, size = ops.unsqueeze(x, axes=(2,)), int(x.shape[-1])
    below, above = (constant(np.array(side, np.float32)[:, None]) for side in zip(*_TRIED, strict=True))
    low, high = _over_block(ops.reduce_min, x), _over_block(ops.reduce_max, x)
    step = ops.divide(ops.subtract(high, low), ops.add(ops.add(below, above), most))
    codes = _codes(ops.subtract(x, ops.add(low, ops.multiply(below, step))), step, most)
    mean, mean_code = (ops.divide(_over_block(ops.reduce_sum, y), size) for y in (x, codes))
    centred = ops.subtract(codes, mean_code)
    covariance = _over_block(ops.reduce_sum, ops.multiply(centred, ops.subtract(x, mean)))
    slope = ops.divide(
        covariance, ops.maximum(_over_block(ops.reduce_sum, ops.multiply(centred, centred)), _TINY)
    )
    # The line's squared error is the block's variance less this.
    best = ops.argmax(ops.multiply(slope, covariance), axis=2, keepdims=True)
    lines = slope, ops.subtract(mean, ops.multiply(slope, mean_code))
    scale, offset = (ops.squeeze(ops.take_along(y, best, axis=2), axes=(2,)) for y in lines)
    return scale, offset


def _over_block(reduce: Operator, x: Node) -> Node:
    return reduce(x, axes=(x.rank - 1,), keepdims=True)


def _codes(x: Node, step: Node, most: int, zero: int = 0) -> Node:
    steps = ops.multiply(x, ops.divide(1, ops.maximum(step, _TINY)))
    return ops.minimum(ops.maximum(ops.add(ops.rint(steps), zero), 0), most)


def _in_units(x: Node, most: int, dtype: DType, rounded: Operator) -> tuple[Node, Node]:
    """Return a byte for each block, and a float for each row, whose products are about `x`."""
    unit = ops.divide(ops.reduce_max(ops.abs_(x), axes=(1, 2), keepdims=True), most)
    return as_dtype(rounded(ops.divide(x, ops.maximum(unit, _TINY))), dtype), unit


def _times(counts: Node, unit: Node) -> Node:
    return ops.multiply(as_dtype(counts, float32), unit)
