"""Rotary position embeddings (RoPE)."""

from __future__ import annotations

import numpy as np

from baton.base.dtype import Array
from baton.graph import Node, constant, f16, f32, rejected, sample
from baton.ops.binary import add, multiply
from baton.ops.core import composite
from baton.ops.elementwise import as_dtype, wide_floats
from baton.ops.shape import require_broadcast, reshape
from baton.ops.slicing import concatenate, flip, slice_
from baton.scalar import Extent
from baton.tensor import dims, require, require_shape


def _rotate_pairs_reference(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Array:
    pairs, y = np.arange(cos.shape[-1]), x.astype(np.float64)
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    a, b = y[..., first], y[..., second]
    y[..., first], y[..., second] = a * cos - b * sin, a * sin + b * cos
    return y.astype(x.dtype)


@composite(
    reference=_rotate_pairs_reference,
    samples=[
        sample(f32["n", 3, 8], f32["n", 1, 4], f32["n", 1, 4]),
        sample(f16[2, 7], f16[3], f16[3], interleaved=True),
        rejected(f32[2, 6], f32[4], f32[4], match="fewer than 4 pairs"),
        rejected(f32[2, 6], f32[3, 3], f32[3, 3], match="does not broadcast"),
    ],
)
def rotate_pairs(x: Node, cos: Node, sin: Node, *, interleaved: bool = False) -> Node:
    """Rotate the first pairs of `x` [..., features] by the angles of `cos` and `sin` [..., pairs].

    The two of a pair are neighbours if `interleaved`, and otherwise `pairs` apart.
    """
    (*leading, features), (*outer, pairs) = dims(x, min_rank=1), dims(cos, min_rank=1)
    require_shape(sin, cos.shape, "sin")
    require_broadcast(outer, leading)
    require(2 * pairs <= features, f"a head of {features} features has fewer than {pairs} pairs")

    def part(start: Extent, size: Extent) -> Node:
        starts = [*[0] * len(leading), start]
        return x if size == features else slice_(x, starts=starts, sizes=(*leading, size), steps=[1] * x.rank)

    head, cos, sin = wide_floats(part(0, 2 * pairs), cos, sin)
    axis, both, one = (-1, (pairs, 2), (pairs, 1)) if interleaved else (-2, (2, pairs), (1, pairs))
    paired = reshape(head, shape=(*leading, *both))
    cos, sin = (reshape(y, shape=(*outer, *one)) for y in (cos, sin))
    signed = multiply(sin, constant([-1, 1] if interleaved else [[-1], [1]], sin.dtype))
    turned = add(multiply(paired, cos), multiply(flip(paired, axes=(axis,)), signed))
    y = as_dtype(reshape(turned, shape=head.shape), x.dtype)
    return y if 2 * pairs == features else concatenate(y, part(2 * pairs, features - 2 * pairs), axis=-1)
