"""Relax's operators that put elements in order. All are stable, and NaN is greater than any number."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, dtype_of, float32
from baton.frontends.builders import flattened
from baton.frontends.relax.ops.vocabulary import call, operator, reference_of
from baton.graph import Node, Tuple, between, f16, f32, i32, items, rejected, sample
from baton.ops.edge_values import edges

_TIES = between(i32[7, 3], 0, 3)
_SAMPLES = [
    sample(f32[2, "n"]),
    sample(_TIES, axis=0, descending=True),
    sample(edges(float32), descending=True),
    rejected(f32[3], axis=1, match="no axis 1"),
]


def _order(x: Array, axis: int, descending: bool) -> Array:
    """For references: the positions that sort `x`."""
    keys = x.astype(dtype_of(x.dtype).accumulator.numpy)
    if not descending:
        return np.argsort(keys, axis, kind="stable")
    # Sorting from the far end keeps equal elements in their order once the result is turned round.
    from_the_end = np.argsort(np.flip(keys, axis), axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(from_the_end, axis))


@operator(
    "sort",
    reference=lambda x, axis, descending: np.take_along_axis(x, _order(x, axis, descending), axis),
    samples=_SAMPLES,
)
def sort(x: Node, axis: int = -1, descending: bool = False) -> Node:
    """Sort the elements along `axis`."""
    return ops.sort(x, axis=axis, descending=descending)


@operator(
    "argsort",
    reference=lambda x, axis, descending, dtype: _order(x, axis, descending).astype(dtype_of(dtype).numpy),
    samples=[*_SAMPLES, sample(f16[5], dtype="int64")],
)
def argsort(data: Node, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Node:
    """Find the positions that sort `data` along `axis`."""
    return call("argsort", data, axis=axis, is_ascend=not descending, dtype=dtype)


def _topk_reference(x: Array, *, k: int, axis: int, ret_type: str, largest: bool, dtype: str) -> Any:
    places = _order(x, axis, largest)[*[slice(None)] * (axis % x.ndim), : k if k > 0 else None]
    values, indices = np.take_along_axis(x, places, axis), places.astype(dtype_of(dtype).numpy)
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]


@operator(
    "topk",
    reference=_topk_reference,
    samples=[
        sample(f32["n", 6], k=3),
        sample(_TIES, k=4, axis=0, ret_type="indices", largest=False, dtype="int64"),
        sample(f32[2, 5], ret_type="values"),
        sample(f32[4], k=0),
        rejected(f32[4], ret_type="neither", match="ret_type must be"),
    ],
)
def topk(
    data: Node, k: int = 1, axis: int = -1, ret_type: str = "both", largest: bool = True, dtype: str = "int32"
) -> Node:
    """Find the `k` largest or smallest elements along `axis`, best first. A `k` below 1 means all."""
    return call("topk", data, k=k, axis=axis, ret_type=ret_type, is_ascend=not largest, dtype=dtype)


def _unique_reference(x: Array, *, sorted: bool, axis: int | None, **wanted: bool) -> Any:
    slices = x.ravel() if axis is None else x
    values, firsts, inverse, counts = reference_of("core.unique")(slices, axis=axis or 0, in_order=sorted)
    extras = {
        "return_index": firsts,
        "return_inverse": inverse.reshape(x.shape) if axis is None else inverse,
        "return_counts": counts,
    }
    chosen = [extra for name, extra in extras.items() if wanted[name]]
    return (values, *chosen) if chosen else values


@operator(
    "unique",
    reference=_unique_reference,
    samples=[
        sample(_TIES),
        sample(between(i32["n"], 0, 4), sorted=False, return_counts=True),
        sample(_TIES, return_index=True, return_inverse=True, return_counts=True),
        sample(np.array([[5, 2, 5], [1, 2, 1]], np.float32), return_inverse=True, axis=1),
    ],
)
def unique(
    x: Node,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Node:
    """Find the distinct elements, or the distinct slices along `axis`. Their number depends on the data.

    On request it also gives where each first appears, which of them each element is, and their counts.
    """
    found = ops.unique(flattened(x) if axis is None else x, axis=axis or 0, in_order=sorted)
    values, firsts, inverse, counts = items(found)
    extras = firsts, ops.reshape(inverse, shape=x.shape) if axis is None else inverse, counts
    chosen = list(itertools.compress(extras, (return_index, return_inverse, return_counts)))
    return Tuple((values, *chosen)) if chosen else values
