"""Operators that choose between values by comparing positions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from baton.base.dtype import Array, int64
from baton.graph import Node, between, boolean, constant, f16, f32, i8, i32, i64, rejected, sample, symbol
from baton.ops.binary import equal, greater_equal, less_equal, subtract
from baton.ops.core import composite
from baton.ops.creation import iota
from baton.ops.elementwise import INTEGERS, as_dtype, where
from baton.ops.shape import broadcast_to, require_broadcast, reshape, unsqueeze
from baton.scalar import Extent
from baton.tensor import axis_of, dims, require_shape, same_dtype


def positions(extent: Extent, trailing: int = 0) -> Node:
    """0, 1, ..., `extent` - 1 in int64, shaped to broadcast along an axis with `trailing` axes after it."""
    vector = iota(extent=extent, dtype=int64)
    return reshape(vector, shape=(extent, *[1] * trailing)) if trailing else vector


def attention_bias(bias: Node, scores: Sequence[Extent]) -> Node:
    """A bias that broadcasts to `scores` as in NumPy, in a shape that `attention` takes.

    That operator repeats a bias only along leading axes which are known to be 1.
    """
    require_broadcast(bias.shape, scores)
    given = (*[1] * (4 - bias.rank), *bias.shape)
    shape = (*(1 if n == 1 else m for n, m in zip(given[:3], scores, strict=False)), scores[3])
    return bias if bias.shape == shape else broadcast_to(bias, shape=shape)


def as_positions(x: Node) -> Node:
    """Integers of any width as int64, in which positions cannot wrap."""
    same_dtype(x, kinds=INTEGERS)
    return as_dtype(x, int64)


def _one_hot_reference(indices: Array, on: Array, off: Array, *, depth: int, axis: int) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


@composite(
    reference=_one_hot_reference,
    samples=[
        sample(i64[2, 3], f32[()], f32[()], depth=5),
        sample(between(i32["n", 2], 0, 5), i64[()], i64[()], depth=symbol("n"), axis=0),
        sample(np.array(-56, np.int8), f16[()], f16[()], depth=201),
        sample(i8[2], f32[()], f32[()], depth=0, axis=-2),
        rejected(f32[2], f32[()], f32[()], depth=2, match="kind int or uint"),
        rejected(i64[2], f32[2], f32[()], depth=2, match="on has shape"),
    ],
)
def one_hot(indices: Node, on: Node, off: Node, *, depth: Extent, axis: int = -1) -> Node:
    """Insert an `axis` that is `on` at each index and `off` elsewhere: all `off`, outside [0, `depth`)."""
    require_shape(on, (), "on")
    require_shape(off, (), "off")
    axis = axis_of(axis, indices.rank + 1)
    chosen = unsqueeze(as_positions(indices), axes=(axis,))
    return where(equal(chosen, positions(depth, indices.rank - axis)), on, off)


def _trilu_reference(x: Array, k: Array, *, upper: bool) -> Array:
    reach = sum(x.shape[-2:])
    diagonal = max(-reach, min(int(k.astype(np.int64)), reach))
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)


@composite(
    reference=_trilu_reference,
    samples=[
        sample(f32[2, 3, 5], np.array(1)),
        sample(i64["n", "m"], np.array(-2, np.int32), upper=False),
        sample(np.full((2, 2), np.nan, np.float32), np.array(0)),
        sample(boolean[3, 3], np.array(2**63 - 1), upper=False),
        sample(f16[0, 2], i64[()]),
        rejected(f32[3], i64[()], match="rank 2 or more"),
    ],
)
def trilu(x: Node, k: Node, *, upper: bool = True) -> Node:
    """Keep the `upper` or lower triangle of each matrix, up to diagonal `k`, and zero the rest."""
    *_, rows, columns = dims(x, min_rank=2)
    require_shape(k, (), "k")
    diagonals = subtract(positions(columns), positions(rows, 1))
    kept = (greater_equal if upper else less_equal)(diagonals, as_positions(k))
    return where(kept, x, constant(0, x.dtype))
