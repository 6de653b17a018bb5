"""Relax's operators that pick some of a tensor's elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, int64
from baton.frontends.relax.ops.vocabulary import call, operator, reference_of
from baton.graph import Node, Operator, between, f16, f32, i32, i64, rejected, sample
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import FLOATS
from baton.ops.masks import as_positions
from baton.tensor import axis_of, require, require_one_of, same_dtype


def _take_reference(x: Array, indices: Array, *, axis: int | None, mode: str) -> Array:
    axis = (axis or 0) % x.ndim
    taken: Array = reference_of("take")(x, indices, axis=axis, mode="clip" if mode == "nan" else mode)
    if mode == "nan":
        taken[*[slice(None)] * axis, (indices < 0) | (indices >= x.shape[axis])] = np.nan
    return taken


_STRAY = np.array([[-4, -1, 0], [2, 3, 7]], np.int32)


@operator(
    "take",
    reference=_take_reference,
    samples=[
        sample(f32["n", 4, 2], between(i64[2, 3], 0, 4), axis=1),
        sample(i32[5], between(i32[()], 0, 5)),
        *(sample(f16[2, 3, 2], _STRAY, axis=-2, mode=mode) for mode in ("wrap", "clip", "nan")),
        rejected(f32[2, 3], i64[2], match="an axis is needed"),
        rejected(i32[3], i64[2], mode="nan", match="kind float"),
        rejected(f32[3], i64[2], mode="raise", match="mode must be"),
    ],
)
def take(x: Node, indices: Node, axis: int | None = None, mode: str = "fast") -> Node:
    """Pick slices along `axis`.

    An index outside the axis may "wrap", "clip" or give "nan". In the mode "fast", where TVM leaves it
    undefined, a negative index counts from the end, and any other is an error.
    """
    require_one_of("mode", mode, ("fast", "wrap", "clip", "nan"))
    require(axis is not None or x.rank == 1, f"an axis is needed for a tensor of rank {x.rank}")
    axis = axis_of(axis or 0, x.rank)
    if mode != "nan":
        return call("take", x, indices, axis=axis, mode=mode)
    same_dtype(x, kinds=FLOATS)
    places = ops.reshape(as_positions(indices), shape=indices.shape + (1,) * (x.rank - axis - 1))
    is_outside = ops.bitwise_or(
        ops.less(places, 0), ops.greater_equal(places, extent_as_value(x.shape[axis], int64))
    )
    return ops.where(is_outside, math.nan, call("take", x, indices, axis=axis, mode="clip"))


def _slice_reference(
    x: Array, *, axes: Any, begin: Any, end: Any, strides: Any, assume_inbound: bool
) -> Array:
    slices = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        slices[axis] = slice(*bounds)
    return np.array(x[tuple(slices)])


@operator(
    "strided_slice",
    reference=_slice_reference,
    samples=[
        sample(f32[3, 7], axes=(1,), begin=(1,), end=(6,), strides=(2,)),
        sample(i32["n", 2, 4], axes=(-1, 0), begin=(-3, 1), end=(2**63 - 1, -1)),
        sample(f32[5], axes=(0,), begin=(-1,), end=(-100,), strides=(-2,)),
        sample(f32[5], axes=(0,), begin=(1,), end=(3,), assume_inbound=True),
        rejected(f32[5, 2], axes=(0, 1), begin=(0,), end=(3,), match="an entry for each"),
    ],
)
def strided_slice(
    x: Node, axes: Any, begin: Any, end: Any, strides: Any = None, assume_inbound: bool = False
) -> Node:
    """Slice the given axes as Python does. `assume_inbound` is a hint, and the bounds are clamped anyway."""
    lengths = {len(entries) for entries in (axes, begin, end, strides or axes)}
    require(len(lengths) == 1, f"begin, end and strides need an entry for each of the {len(axes)} axes")
    return call("strided_slice", x, begin=begin, end=end, strides=strides, axes=axes)


def _triangle(name: str, reference: Callable[..., Array], side: str) -> Operator:
    @operator(
        name,
        reference=reference,
        samples=[
            sample(f32[3, "n"]),
            sample(i32[2, 4, 3], k=1),
            sample(f16[4, 4], k=-2),
            rejected(f32[3], match="rank 2"),
        ],
        doc=f"Keep what is on or {side} the `k`th diagonal of the last two axes, and put zeros elsewhere.",
    )
    def triangle(x: Node, k: int = 0) -> Node:
        return ops.trilu(x, extent_as_value(k, int64), upper=side == "above")

    return triangle


tril, triu = _triangle("tril", np.tril, "below"), _triangle("triu", np.triu, "above")
