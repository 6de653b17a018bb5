"""Sorting and searching. The order is total: the two zeros are equal, and NaN is the greatest."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, DType, bfloat16, dtype_of, float32, float64, int8, int64, uint64
from baton.graph import Node, boolean, f16, f32, i32, i64, rejected, sample, symbol, u8
from baton.ops.core import composite, op
from baton.ops.edge_values import edges
from baton.ops.indexing import take_along
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, axis_of, dims, require, require_shape, same_dtype
from baton.tensor.script import allocate, cast, output, parallel_grid, script

_LEAST_ROOM = 32
"""With room for fewer candidates than this, a short selection would sort too often."""


def sort_key(x: Expr, descending: bool = False) -> Expr:
    """An integer that is in the order of `x`, so that one comparison settles NaN and the direction too."""
    if x.dtype.is_float:
        wide = x.cast(x.dtype.accumulator)
        bits = scalar.bitcast(wide, dtype_of(f"int{wide.dtype.bits}"))
        highest = scalar.const(bits.dtype.highest, bits.dtype)
        x = scalar.select(wide.ne(wide), highest, scalar.select(bits < 0, -(bits & highest), bits))
    return ~x if descending else x


def key_dtype(x: Tensor) -> DType:
    return sort_key(scalar.const(0, x.dtype)).dtype


def ranks_reference(x: Array) -> Array:
    """For references: small integers in the order of the elements."""
    return np.unique(x.astype(dtype_of(x.dtype).accumulator.numpy), return_inverse=True)[1].reshape(x.shape)


@script
def merge_sort(keys: Any, places: Any, count: Any) -> None:
    """Sort the first `count` of `keys[0]`, stably, and `places[0]` with them. Row 1 of each is scratch."""
    side, width = 0, 1
    while width < count:
        start = 0
        while start < count:
            middle, end = min(start + width, count), min(start + 2 * width, count)
            i, j = start, middle
            for k in range(start, end):
                # No branch: the processor would guess half of them wrong.
                from_left = (j >= end) | ((i < middle) & (keys[side, i] <= keys[side, min(j, end - 1)]))
                source = i if from_left else j
                keys[1 - side, k], places[1 - side, k] = keys[side, source], places[side, source]
                i, j = i + cast(from_left, int64), j + cast(not from_left, int64)
            start = end
        side, width = 1 - side, 2 * width
    for k in range(keys.shape[1]):
        if side == 1 and k < count:
            keys[0, k], places[0, k] = keys[1, k], places[1, k]


@script
def _first_in_order(x: Tensor, axis: int, descending: bool, count: Any) -> Any:
    """Collect candidates. Whenever they fill their room, keep the best `count`, which raises the bar."""
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    room = min(n, max(2 * count, _LEAST_ROOM))
    order = output((*before, count, *after), int64)
    for row in parallel_grid((*before, *after)):
        keys, places = allocate((2, room), key_dtype(x)), allocate((2, room), int64)
        held, bar = 0, cast(0, keys.dtype)
        for i in range(n):
            key = sort_key(x[*row[:axis], i, *row[axis:]], descending)
            if i < room or key < bar:
                keys[0, held], places[0, held] = key, i
                held += 1
            if held == room or i == n - 1:
                merge_sort(keys, places, held)
                held, bar = count, keys[0, cast(max(count - 1, 0), int64)]
        for i in range(count):
            order[*row[:axis], i, *row[axis:]] = places[0, i]
    return order


def _argsort_reference(x: Array, *, axis: int, descending: bool, count: int | None = None) -> Array:
    order = np.argsort(ranks_reference(x) * (-1 if descending else 1), axis, kind="stable")
    return order if count is None else order.take(np.arange(count), axis)


_SAMPLES = [
    *(
        sample(x, axis=0, descending=descending)
        for x in (np.tile(edges(float32), 2), edges(int8))
        for descending in (False, True)
    ),
    sample(f32[2, "n", 3], axis=-2),
    sample(edges(bfloat16), axis=0),
    sample(f32[2, 0], axis=1),
    rejected(f32[()], axis=0, match="no axis 0"),
]


@op(
    reference=_argsort_reference,
    samples=[
        *_SAMPLES,
        sample(edges(float64), axis=0),
        sample(edges(uint64), axis=0, descending=True),
        sample(boolean[9, 2], axis=0, descending=True),
        sample(i32[2, 150], axis=1, count=20),
        sample(np.arange(100, dtype=np.float16), axis=0, descending=True, count=3),
        sample(u8["n"], axis=0, count=symbol("n") // 2),
        sample(f32[40], axis=0, count=0),
        rejected(f32[3], axis=0, count=4, match="4 of 3"),
    ],
)
def argsort(x: Tensor, *, axis: int, descending: bool = False, count: Extent | None = None) -> Tensor:
    """Return the int64 positions that sort `axis`. Equal elements keep their order, in either direction.

    With `count`, only that many of the first are found, in time proportional to n log `count`.
    """
    axis = axis_of(axis, x.rank)
    extent = x.shape[axis]
    kept = extent if count is None else count
    require(scalar.all_of([kept >= 0, kept <= extent]), f"cannot take {kept} of {extent} elements")
    order: Tensor = _first_in_order(x, axis, descending, kept)
    return order


@composite(
    reference=lambda x, axis, descending: np.take_along_axis(
        x, _argsort_reference(x, axis=axis, descending=descending), axis
    ),
    samples=_SAMPLES,
)
def sort(x: Node, *, axis: int, descending: bool = False) -> Node:
    """Return the elements in order along `axis`. NaN is the greatest."""
    return take_along(x, argsort(x, axis=axis, descending=descending), axis=axis)


def top_k_reference(x: Array, *, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    order = _argsort_reference(x, axis=axis, descending=largest, count=k)
    return np.take_along_axis(x, order, axis), order


@composite(
    reference=top_k_reference,
    samples=[
        sample(f32[2, 70], k=5, axis=-1),
        sample(edges(float32), k=4, axis=0),
        sample(i64["n", 2], k=symbol("n") - 1, axis=0, largest=False),
        rejected(f32[3], k=-1, axis=0, match="-1 of 3"),
    ],
)
def top_k(x: Node, *, k: Extent, axis: int, largest: bool = True) -> tuple[Node, Node]:
    """Return the `k` largest, or else smallest, along `axis`, best first, and their int64 positions."""
    order = argsort(x, axis=axis, descending=largest, count=k)
    return take_along(x, order, axis=axis), order


@script
def _bisect(table: Tensor, values: Tensor, right: bool) -> Any:
    found = output(values.shape, int64)
    for point in parallel_grid(values.shape):
        low: Extent = 0
        key, high = sort_key(values[point]), table.shape[-1]
        while low < high:
            middle = (low + high) // 2
            entry = sort_key(table[*point[: table.rank - 1], middle])
            is_later = entry <= key if right else entry < key
            low, high = middle + 1 if is_later else low, high if is_later else middle
        found[point] = low
    return found


def searchsorted_reference(table: Array, values: Array, *, right: bool) -> Array:
    """Not NumPy's own, whose answer for a table out of order depends on the values before."""
    low, high = np.zeros(values.shape, np.int64), np.full(values.shape, table.shape[-1])
    while (is_open := low < high).any():
        middle = np.where(is_open, (low + high) // 2, 0)
        entry = np.take_along_axis(table, middle, -1) if table.ndim > 1 else table[middle]
        is_later = ~_precedes(values, entry) if right else _precedes(entry, values)
        low, high = np.where(is_open & is_later, middle + 1, low), np.where(is_open & ~is_later, middle, high)
    return low


def _precedes(a: Array, b: Array) -> Array:
    return np.asarray((a < b) | ((a == a) & (b != b)))


@op(
    reference=searchsorted_reference,
    samples=[
        *(sample(np.sort(edges(float32)), edges(float32), right=right) for right in (False, True)),
        sample(np.array([[-3, 0, 0, 4], [1, 2, 2, 2]]), i64[2, "n"], right=True),
        sample(np.array([1, 5], np.uint8), u8[2, 3]),
        sample(np.array([0], np.float16), f16[()]),
        sample(f32[0], f32[3]),
        sample(f32[40], f32[9]),
        rejected(f32[2, 3], f32[3, 3], match="values has shape"),
        rejected(f32[3], i64[3], match="one dtype"),
    ],
)
def searchsorted(table: Tensor, values: Tensor, *, right: bool = False) -> Tensor:
    """Return the first int64 position, or with `right` the last, at which each value keeps `table` in order.

    A `table` [..., n] has a rising row for each row of `values` [..., m]. A vector serves any shape.
    In a row that does not rise, it is where bisection ends.
    """
    same_dtype(table, values)
    if batch := dims(table, min_rank=1)[:-1]:
        require_shape(values, (*batch, *dims(values, min_rank=1)[-1:]), "values")
    found: Tensor = _bisect(table, values, right)
    return found
