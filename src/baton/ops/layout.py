"""The channel-blocked layout: [n, c, *image] stored as [n, c / block, *image, block].

A vector then holds neighbouring channels of one pixel, however small the image is.
"""

from __future__ import annotations

import numpy as np

from baton.base.dtype import Array
from baton.graph import Fusion, f32, i64, rejected, sample
from baton.ops.core import op
from baton.ops.gradients import shaped_like
from baton.tensor import Tensor, compute, dims, require, require_equal


def _to_blocks_reference(x: Array, *, block: int) -> Array:
    return np.moveaxis(x.reshape(len(x), x.shape[1] // block, block, *x.shape[2:]), 2, -1)


@op(
    fusion=Fusion.MOVEMENT,
    reference=_to_blocks_reference,
    gradient=lambda g, y, x, block: [shaped_like(from_blocks(g), x)],
    samples=[
        sample(f32[2, 32, 3, 2], block=16),
        sample(i64["n", 3, "w"], block=3),
        rejected(f32[1, 5, 2], block=2, match="5 channels"),
    ],
)
def to_blocks(x: Tensor, *, block: int) -> Tensor:
    """Move each run of `block` channels to a new last axis."""
    batch, channels, *image = dims(x, min_rank=2)
    require(block > 0, f"block must be positive, not {block}")
    require_equal(channels % block, 0, f"{channels} channels do not divide into blocks of {block}")
    shape = batch, channels // block, *image, block
    return compute(shape, lambda n, c, *rest: x[n, c * block + rest[-1], *rest[:-1]])


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x: np.moveaxis(x, -1, 2).reshape(len(x), x.shape[1] * x.shape[-1], *x.shape[2:-1]),
    gradient=lambda g, y, x: [shaped_like(to_blocks(g, block=x.shape[-1]), x)],
    samples=[sample(f32[2, 2, 3, 19, 16]), sample(i64["n", 1, "w", 3])],
)
def from_blocks(x: Tensor) -> Tensor:
    """Undo `to_blocks`."""
    batch, blocks, *image, block = dims(x, min_rank=3)
    return compute((batch, blocks * block, *image), lambda n, c, *pixel: x[n, c // block, *pixel, c % block])
