"""Relay's operators that order and search. Every sort is stable, and NaN is the greatest."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, dtype_of, int32, int64
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Tuple, between, boolean, f32, i32, i64, items, rejected, sample
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import as_positions, positions
from baton.ops.selection import group_rows_reference
from baton.ops.sorting import searchsorted_reference, top_k_reference
from baton.scalar import Extent
from baton.tensor import axis_of, dims, require_one_of


def _sorted_reference(data: Array, axis: int, is_ascend: bool, k: int = 0) -> tuple[Array, Array]:
    return top_k_reference(data, k=k if k > 0 else data.shape[axis], axis=axis, largest=not is_ascend)


@composite(
    reference=lambda data, axis, is_ascend: _sorted_reference(data, axis, is_ascend)[0],
    samples=[sample(f32[2, "n"]), sample(i32[9, 2], axis=0, is_ascend=0), rejected(f32[()], match="no axis")],
)
def sort(data: Node, *, axis: int = -1, is_ascend: bool = True) -> Node:
    """The elements in order along `axis`."""
    return ops.sort(data, axis=axis, descending=not is_ascend)


@composite(
    reference=lambda data, axis, is_ascend, dtype: _sorted_reference(data, axis, is_ascend)[1].astype(dtype),
    samples=[sample(f32[2, "n"]), sample(i32[19, 2], axis=0, is_ascend=False, dtype="float32")],
)
def argsort(data: Node, *, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Node:
    """The positions that put `axis` in order."""
    return as_dtype(ops.argsort(data, axis=axis, descending=not is_ascend), dtype_of(dtype))


def _topk_reference(data: Array, *, k: int, axis: int, ret_type: str, is_ascend: bool, dtype: str) -> Any:
    values, order = _sorted_reference(data, axis, is_ascend, k)
    return {"both": (values, order.astype(dtype)), "values": values, "indices": order.astype(dtype)}[ret_type]


def _top(data: Node, k: Extent, axis: int, ret_type: str, is_ascend: bool, dtype: str) -> Node:
    require_one_of("ret_type", ret_type, ("both", "values", "indices"))
    values, order = items(ops.top_k(data, k=k, axis=axis, largest=not is_ascend))
    indices = as_dtype(order, dtype_of(dtype))
    return {"both": Tuple((values, indices)), "values": values, "indices": indices}[ret_type]


@composite(
    reference=_topk_reference,
    samples=[
        sample(f32[2, 5]),
        sample(i32["n", 2], k=3, axis=0, ret_type="indices", is_ascend=True, dtype="int64"),
        sample(f32[2, "n"], k=0, ret_type="values"),
        rejected(f32[3], k=4, match="4 of 3"),
        rejected(f32[3], ret_type="all", match="ret_type must be"),
    ],
)
def topk(
    data: Node,
    *,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Node:
    """The `k` largest along `axis`, or all if `k` is below 1: their "values", their "indices", or "both"."""
    return _top(data, k if k > 0 else data.shape[axis_of(axis, data.rank)], axis, ret_type, is_ascend, dtype)


@dynamic_form(
    topk,
    "k",
    read=np.ndarray.item,
    samples=[
        sample(f32[2, 5], np.array([3])),
        sample(i32["n", 2], np.array(0, np.int32), axis=0, ret_type="indices", is_ascend=True),
    ],
)
def dyn_topk(
    data: Node,
    k: Node,
    *,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Node:
    """`topk`, with `k` in a tensor of one element."""
    given = ops.reshape(as_positions(k), shape=(1,))
    count = ops.where(
        ops.greater(given, 0), given, extent_as_value(data.shape[axis_of(axis, data.rank)], int64)
    )
    return ops.with_extents(count, lambda n: _top(data, n, axis, ret_type, is_ascend, dtype))


@composite(
    reference=lambda table, values, right, dtype: searchsorted_reference(table, values, right=right).astype(
        dtype
    ),
    samples=[
        sample(np.array([-1, 0, 0.5], np.float32), f32[2, "n"]),
        sample(np.array([[-3, 0, 0], [1, 2, 5]]), i64[2, 9], right=True, dtype="int64"),
    ],
)
def searchsorted(sorted_sequence: Node, values: Node, *, right: bool = False, dtype: str = "int32") -> Node:
    """The first position, or with `right` the last, at which each value keeps its row in order."""
    return as_dtype(ops.searchsorted(sorted_sequence, values, right=bool(right)), dtype_of(dtype))


def _unique_reference(data: Array, *, is_sorted: bool, return_counts: bool) -> list[Array]:
    firsts, groups, sizes, count = (
        x.astype(np.int32) for x in group_rows_reference(data, in_order=is_sorted)
    )
    values = np.pad(data[firsts[: count[0]]], (0, len(data) - count[0]))
    return [values, firsts, groups, count, sizes][: 5 if return_counts else 4]


@composite(
    reference=_unique_reference,
    samples=[
        sample(i32[19]),
        sample(between(i64["n"], 1, 4), is_sorted=False, return_counts=True),
        sample(f32[0]),
        rejected(i32[2, 2], match="rank 1"),
    ],
)
def unique(data: Node, *, is_sorted: bool = True, return_counts: bool = False) -> list[Node]:
    """The distinct values, where each first is, which each element is, how many there are, and their counts.

    Those with an entry for each distinct value are padded with zeros to the length of `data`.
    """
    (length,) = dims(data, rank=1)
    firsts, groups, sizes, count = items(
        ops.group_rows(ops.unsqueeze(data, axes=(1,)), in_order=bool(is_sorted))
    )
    values = ops.where(ops.less(positions(length), count), ops.take(data, firsts, axis=0), 0)
    return [values, *(as_dtype(x, int32) for x in (firsts, groups, count, sizes))][
        : 5 if return_counts else 4
    ]


@composite(
    reference=lambda condition: np.argwhere(condition).astype(np.int32),
    samples=[sample(boolean["n", 3]), sample(f32[4]), sample(i32[2, 0])],
)
def argwhere(condition: Node) -> Node:
    """The int32 coordinates [?, rank] of the elements that are not zero."""
    return as_dtype(ops.nonzero(condition), int32)
