"""Relay's operators on the diagonals of matrices, and on batches of sequences of different lengths."""

from __future__ import annotations

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.dtype import Array, dtype_of, int64
from baton.frontends.relay.ops.arguments import as_scalar, nearest
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Attrs, Node, between, constant, f32, i32, rejected, sample
from baton.graph.reference import apply_operator
from baton.ops.creation import extent_as_value
from baton.ops.masks import as_positions, positions
from baton.tensor import axes_of, dims, require, require_one_of, require_shape, same_dtype


@composite(
    reference=lambda data, k, upper: apply_operator(
        ops.trilu, [data, k.reshape(())], Attrs({"upper": upper})
    ),
    samples=[sample(f32[2, 3, "n"], np.array(1, np.int32)), sample(i32[4, 3], np.array([-1]), upper=0)],
)
def trilu(data: Node, k: Node, *, upper: bool = True) -> Node:
    """Keep the `upper` or lower triangle of each matrix, up to diagonal `k`, and zero the rest."""
    return ops.trilu(data, as_scalar(k), upper=bool(upper))


def _set_diagonals_reference(
    data: Array,
    diagonal: Array,
    *,
    k1: int,
    k2: int,
    super_diag_right_align: bool,
    sub_diag_right_align: bool,
) -> Array:
    result, bands = data.copy(), diagonal[..., None, :] if k1 == k2 else diagonal
    for k in range(k1, k2 + 1):
        rows, columns = np.nonzero(np.eye(data.shape[-2], data.shape[-1], k))
        right = super_diag_right_align if k > 0 else sub_diag_right_align
        skipped = bands.shape[-1] - len(rows) if right else 0
        result[..., rows, columns] = bands[..., k2 - k, skipped : skipped + len(rows)]
    return result


@composite(
    reference=_set_diagonals_reference,
    samples=[
        sample(f32["n", 3, 4], f32["n", 3]),
        sample(i32[4, 3], i32[2], k1=-2, k2=-2),
        sample(f32[2, 3, 4], f32[2, 5, 3], k1=-2, k2=2),
        sample(f32[4, 4], f32[4, 4], k1=-1, k2=2, super_diag_right_align=False, sub_diag_right_align=True),
        rejected(f32[3, 3], f32[2], match="diagonal has shape"),
        rejected(f32[3, 3], f32[3], k1=1, k2=0, match="do not lie in order"),
    ],
)
def matrix_set_diag(
    data: Node,
    diagonal: Node,
    *,
    k1: int = 0,
    k2: int = 0,
    super_diag_right_align: bool = True,
    sub_diag_right_align: bool = False,
) -> Node:
    """Replace diagonals `k2` down to `k1` by the rows of `diagonal`, in which short ones lie at one end."""
    *batch, rows, columns = dims(data, min_rank=2)
    same_dtype(data, diagonal)
    message = f"the diagonals {k1} to {k2} do not lie in order in a matrix of {rows} by {columns}"
    require(scalar.all_of([-rows < k1, k1 <= k2, k2 < columns]), message)
    longest = scalar.as_extent(scalar.minimum(rows + min(k2, 0), columns - max(k1, 0)))
    count = k2 - k1 + 1
    require_shape(diagonal, [*batch, *([count] if count > 1 else []), longest], "diagonal")

    i, j = positions(rows, 1), positions(columns)
    k, width = ops.subtract(j, i), extent_as_value(longest, int64)
    remaining = ops.minimum(
        ops.subtract(extent_as_value(rows, int64), i), ops.subtract(extent_as_value(columns, int64), j)
    )
    above, below = (
        ops.subtract(width, remaining) if right else ops.minimum(i, j)
        for right in (super_diag_right_align, sub_diag_right_align)
    )
    place = ops.add(ops.multiply(ops.subtract(k2, k), width), ops.where(ops.greater(k, 0), above, below))
    inside = ops.bitwise_and(ops.greater_equal(k, k1), ops.less_equal(k, k2))
    bands = ops.reshape(diagonal, shape=[*batch, count * longest])
    values = ops.take(bands, ops.where(inside, place, 0), axis=-1)
    return ops.where(inside, values, data)


def _steps_and_lengths(data: Node, lengths: Node, time: int, batch: int) -> tuple[Node, Node]:
    """Each element's position in its sequence and that sequence's length, to broadcast against `data`."""
    require_shape(lengths, [data.shape[batch]], "the vector of lengths")
    shape = [data.shape[batch], *[1] * (data.rank - 1 - batch)]
    return positions(data.shape[time], data.rank - 1 - time), ops.reshape(lengths, shape=shape)


def _reverse_reference(data: Array, seq_lengths: Array, *, seq_axis: int, batch_axis: int) -> Array:
    result = data.copy()
    sequences = np.moveaxis(result, (batch_axis, seq_axis), (0, 1))
    for sequence, length in zip(sequences, np.maximum(seq_lengths.astype(np.int64), 0), strict=True):
        sequence[:length] = sequence[:length][::-1]
    return result


@composite(
    reference=_reverse_reference,
    samples=[
        sample(f32[5, 4, 2], np.array([-1, 0, 3, 4, 9], np.int32)),
        sample(i32["n", 2, 3], between(i32[3], 1, 6), seq_axis=0, batch_axis=-1),
        rejected(f32[2, 3], i32[3], match="lengths has shape"),
        rejected(f32[2, 3], i32[2], seq_axis=0, match="twice"),
    ],
)
def reverse_sequence(data: Node, seq_lengths: Node, *, seq_axis: int = 1, batch_axis: int = 0) -> Node:
    """Reverse the first `seq_lengths[b]` elements of each sequence b."""
    time, batch = axes_of((seq_axis, batch_axis), data.rank)
    steps, lengths = _steps_and_lengths(data, as_positions(seq_lengths), time, batch)
    lengths = ops.minimum(lengths, extent_as_value(data.shape[time], int64))
    sources = ops.where(ops.less(steps, lengths), ops.subtract(ops.subtract(lengths, 1), steps), steps)
    return ops.take_along(data, ops.broadcast_to(sources, shape=data.shape), axis=time)


def _mask_reference(data: Array, valid_length: Array, *, mask_value: float, axis: int) -> Array:
    result, lengths = data.copy(), numerics.convert(valid_length, int64)
    for sequence, length in zip(np.moveaxis(result, axis, 1), lengths, strict=True):
        sequence[max(int(length), 0) :] = nearest(mask_value, dtype_of(data.dtype))
    return result


@composite(
    reference=_mask_reference,
    samples=[
        sample(f32["n", 3, 2], np.array([0, 2, 9], np.int32), mask_value=-1.5),
        sample(i32[2, 4], np.array([1, 3], np.float32), mask_value=7.0, axis=1),
        rejected(f32[2, 3, 4], i32[2], axis=2, match="axis must be"),
    ],
)
def sequence_mask(data: Node, valid_length: Node, *, mask_value: float = 0, axis: int = 0) -> Node:
    """Put `mask_value` past each sequence's length. Time is `axis`, and the batch the other of 0 and 1."""
    require_one_of("axis", axis, (0, 1))
    dims(data, min_rank=2)
    steps, lengths = _steps_and_lengths(data, ops.cast(valid_length, dtype=int64), axis, 1 - axis)
    return ops.where(ops.less(steps, lengths), data, constant(nearest(mask_value, data.dtype)))
