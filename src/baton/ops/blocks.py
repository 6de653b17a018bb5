"""Rearranging the pixels of images [n, c, *image]."""

from __future__ import annotations

import functools
import math

import numpy as np

from baton import scalar
from baton.base.dtype import Array
from baton.graph import Fusion, Node, boolean, f16, f32, i64, rejected, sample
from baton.ops.core import composite, op
from baton.ops.gradients import sum_of_filling
from baton.ops.shape import require_one_per_axis, reshape, transpose
from baton.ops.slicing import slice_
from baton.scalar import Expr
from baton.tensor import Tensor, compute, dims, require, require_equal, require_shape, same_dtype, show


def _dilate_reference(x: Array, value: Array, *, strides: tuple[int, ...]) -> Array:
    result = np.full([(n - 1) * step + 1 for n, step in zip(x.shape, strides, strict=True)], value)
    result[*(slice(None, None, step) for step in strides)] = x
    return result


def _dilate_gradient(g: Node, y: Node, x: Node, value: Node, *, strides: tuple[int, ...]) -> list[Node]:
    kept = slice_(g, starts=[0] * x.rank, sizes=x.shape, steps=strides)
    return [kept, sum_of_filling(g, x, functools.partial(dilate, strides=strides))]


@op(
    fusion=Fusion.MOVEMENT,
    reference=_dilate_reference,
    gradient=_dilate_gradient,
    samples=[
        sample(f32[2, 9], f32[()], strides=(3, 2)),
        sample(i64[0, "n"], i64[()], strides=(1, 2)),
        rejected(f32[3], f32[()], strides=(0,), match="must be positive"),
    ],
)
def dilate(x: Tensor, value: Tensor, *, strides: tuple[int, ...]) -> Tensor:
    """Move the elements of `x` `strides` apart, and fill the gaps with the 0-d `value`."""
    same_dtype(x, value)
    require_shape(value, (), "value")
    require_one_per_axis(x.rank, strides=strides)
    require(all(step > 0 for step in strides), f"strides must be positive, not {show(strides)}")

    def element(*point: Expr) -> Expr:
        axes = list(zip(point, strides, strict=True))
        on_grid = scalar.all_of((i % step).eq(0) for i, step in axes)
        return scalar.select(on_grid, x[[i // step for i, step in axes]], value[()])

    return compute([(n - 1) * step + 1 for n, step in zip(x.shape, strides, strict=True)], element)


def _places(channels: int, blocks: tuple[int, ...], by_channel: bool) -> list[tuple[slice, list[slice]]]:
    """For references: the deep channels that hold each place in a block, and where that lies in space."""
    area = math.prod(blocks)
    return [
        (
            slice(k, None, area) if by_channel else slice(k * channels, (k + 1) * channels),
            [slice(i, None, block) for i, block in zip(place, blocks, strict=True)],
        )
        for k, place in enumerate(np.ndindex(*blocks))
    ]


def _depth_to_space_reference(x: Array, *, blocks: tuple[int, ...], by_channel: bool) -> Array:
    channels = x.shape[1] // math.prod(blocks)
    result = np.empty((len(x), channels, *np.multiply(x.shape[2:], blocks)), x.dtype)
    for deep, place in _places(channels, blocks, by_channel):
        result[:, :, *place] = x[:, deep]
    return result


def _space_to_depth_reference(x: Array, *, blocks: tuple[int, ...], by_channel: bool) -> Array:
    result = np.empty(
        (len(x), x.shape[1] * math.prod(blocks), *np.floor_divide(x.shape[2:], blocks)), x.dtype
    )
    for deep, place in _places(x.shape[1], blocks, by_channel):
        result[:, deep] = x[:, :, *place]
    return result


def _block_order(blocks: tuple[int, ...], by_channel: bool) -> list[int]:
    """The permutation of [n, c, rows, block, columns, block, ...] that gathers the blocks beside c."""
    require(all(block > 0 for block in blocks), f"blocks must be positive, not {show(blocks)}")
    coarse, fine = (range(first, 2 + 2 * len(blocks), 2) for first in (2, 3))
    return [0, 1, *fine, *coarse] if by_channel else [0, *fine, 1, *coarse]


@composite(
    reference=_depth_to_space_reference,
    samples=[
        sample(f32[1, 12, 2, 3], blocks=(2, 3)),
        sample(f16["n", 8, "h", 3], blocks=(2, 2), by_channel=True),
        sample(boolean[2, 6, 4], blocks=(3,)),
        rejected(f32[1, 6, 2, 2], blocks=(2, 2), match="6 channels"),
    ],
)
def depth_to_space(x: Node, *, blocks: tuple[int, ...], by_channel: bool = False) -> Node:
    """Spread the channels of `x` over `blocks` of pixels. It undoes `space_to_depth`."""
    batch, deep, *image = dims(x, rank=2 + len(blocks))
    order, area = _block_order(blocks, by_channel), math.prod(blocks)
    require_equal(deep % area, 0, f"{deep} channels do not divide into blocks of {show(blocks)}")
    axes = list(zip(image, blocks, strict=True))
    split = [batch, deep // area, *(n for pair in axes for n in pair)]
    spread = transpose(reshape(x, shape=[split[axis] for axis in order]), axes=np.argsort(order))
    return reshape(spread, shape=(*split[:2], *(n * block for n, block in axes)))


@composite(
    reference=_space_to_depth_reference,
    samples=[
        sample(f32[1, 2, 4, 6], blocks=(2, 3)),
        sample(i64["n", 2, 4, 2], blocks=(2, 2), by_channel=True),
        rejected(f32[1, 1, 4, 3], blocks=(2, 2), match="does not divide"),
    ],
)
def space_to_depth(x: Node, *, blocks: tuple[int, ...], by_channel: bool = False) -> Node:
    """Make channels of `blocks` of pixels, ordered by place in the block or else `by_channel` of `x`."""
    batch, channels, *image = dims(x, rank=2 + len(blocks))
    order, split = _block_order(blocks, by_channel), [batch, channels]
    for n, block in zip(image, blocks, strict=True):
        require_equal(n % block, 0, f"the extent {n} does not divide into blocks of {block}")
        split += [n // block, block]
    gathered = transpose(reshape(x, shape=split), axes=order)
    return reshape(gathered, shape=(batch, channels * math.prod(blocks), *split[2::2]))
