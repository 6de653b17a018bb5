"""Reading at positions that tensors hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from baton import graph, ops, scalar
from baton.base.dtype import bool_, int64, uint8
from baton.base.errors import UnsupportedError
from baton.frontends.builders import (
    flattened,
    item,
    reshape,
    zeros,
)
from baton.frontends.torch.operation import (
    Operation,
    converts,
    filled,
    tensor,
    with_an_axis,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.ops.shape import of_shape
from baton.scalar import Extent
from baton.tensor.broadcast import broadcast_shapes


def along(call: Operation, x: Node, axis: int, indices: Node) -> Node:
    """Check `indices` for an axis of `x`. Most of PyTorch's operators refuse one that counts from the end."""
    return call.in_bounds(indices, x.shape[axis], f"the index on axis {axis % x.rank}")


def _check_from_either_end(call: Operation, indices: Node, extent: Extent, what: str) -> None:
    """Refuse the call if an index is outside [-`extent`, `extent`), whether or not its element is read."""
    limit = tensor(extent, int64)
    is_from_end = ops.bitwise_and(ops.less(indices, 0), ops.greater_equal(indices, ops.negative(limit)))
    call.in_bounds(ops.where(is_from_end, ops.add(indices, limit), indices), extent, what)


@converts("embedding")
def embedding(call: Operation, table: Node, indices: Node, *_: Any) -> Node:
    return ops.take(table, along(call, table, 0, indices), axis=0)


@converts("index_select")
def index_select(call: Operation, x: Node, axis: int, indices: Node) -> Node:
    x = with_an_axis(x)
    return ops.take(x, along(call, x, axis, indices), axis=axis)


@converts("take")
def take(call: Operation, x: Node, indices: Node) -> Node:
    _check_from_either_end(call, as_dtype(indices, int64), scalar.volume(x.shape), "the index")
    return ops.take(flattened(x), indices, axis=0)


@converts("gather")
def gather(call: Operation, x: Node, axis: int, indices: Node) -> Node:
    if 0 in indices.shape:
        return zeros(call.shape, x.dtype)
    x = with_an_axis(x)
    return ops.take_along(x, along(call, x, axis, with_an_axis(indices)), axis=axis)


@converts("one_hot")
def one_hot(call: Operation, classes: Node, depth: Extent) -> Node:
    """A depth of -1 leaves it to the greatest class."""
    if depth == -1:
        greatest = ops.reduce_max(flattened(classes), axes=(0,), keepdims=True)
        (depth,) = call.context.bindings.read(ops.add(greatest, 1))
    classes = call.in_bounds(classes, depth, "the class")
    return ops.one_hot(classes, tensor(1, int64), tensor(0, int64), depth=depth)


@converts("nonzero")
def nonzero(call: Operation, x: Node) -> Node:
    return ops.nonzero(x)


@converts("nonzero_static")
def nonzero_static(call: Operation, x: Node, size: Extent, fill_value: int) -> Node:
    found = ops.first_nonzero(x, count=size)
    return ops.where(ops.less(found, 0), fill_value, found)


@dataclass(frozen=True)
class AdvancedIndex:
    """NumPy's indexing by tensors, as `gather_nd` of a transposed operand."""

    order: list[int]
    """The indexed axes, and then the others."""
    coordinates: Node
    place: int
    """Where the axes of the indices go among the others: first, unless the indexed axes are adjacent."""

    @staticmethod
    def of(call: Operation, x: Node, indices: Sequence[Node | None]) -> AdvancedIndex:
        by_axis: list[Node | None] = []
        from_masks: list[int] = []
        for index in indices:
            if index is not None and index.dtype in (bool_, uint8):
                mask = of_shape(index, x.shape[len(by_axis) :][: index.rank], "the mask")
                found = call.named(ops.nonzero(mask))
                from_masks += range(len(by_axis), len(by_axis) + index.rank)
                by_axis += [item(found, k, axis=1) for k in range(index.rank)]
            else:
                by_axis.append(index)
        given = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        shape = broadcast_shapes(*(index.shape for index in given.values()))
        columns = [reshape(filled(index, shape, int64), (*shape, 1)) for index in given.values()]
        coordinates = ops.concatenate(*columns, axis=-1) if len(columns) > 1 else columns[0]
        place = min(given) if max(given) - min(given) < len(given) else 0
        others = [axis for axis in range(x.rank) if axis not in given]
        # PyTorch looks at an index only when it moves an element.
        moves = ops.greater(tensor(scalar.volume([x.shape[axis] for axis in others]), int64), 0)
        for axis, column in zip(given, columns, strict=True):
            if axis not in from_masks:
                used = ops.where(moves, column, 0)
                _check_from_either_end(call, used, x.shape[axis], f"the index on axis {axis}")
        return AdvancedIndex([*given, *others], coordinates, place)

    def result_order(self) -> list[int]:
        """The axes of what `gather_nd` gives, in the order in which PyTorch has them."""
        own = self.coordinates.rank - 1
        others = range(own, own + len(self.order) - int(self.coordinates.shape[-1]))
        return [*others[: self.place], *range(own), *others[self.place :]]


@converts("index.Tensor")
def index(call: Operation, x: Node, indices: Sequence[Node | None]) -> Node:
    how = AdvancedIndex.of(call, x, indices)
    if how.coordinates.shape[-1] == 1:
        return ops.take(x, reshape(how.coordinates, how.coordinates.shape[:-1]), axis=how.place)
    return ops.transpose(
        ops.gather_nd(ops.transpose(x, axes=how.order), how.coordinates), axes=how.result_order()
    )


@converts("searchsorted", "bucketize")
def searchsorted(
    call: Operation, a: Any, b: Any, right: bool, side: str | None = None, sorter: Node | None = None
) -> Node:
    table, values = (
        tensor(x, call.common_dtype()) for x in ((a, b) if call.name == "searchsorted" else (b, a))
    )
    if sorter is not None:
        table = ops.take_along(table, call.in_bounds(sorter, table.shape[-1], "the sorter"), axis=-1)
    return ops.searchsorted(table, values, right=right or side == "right")


@converts("_unique2")
def unique(call: Operation, x: Node, *_: Any) -> list[Node]:
    distinct, _firsts, groups, counts = graph.items(call.named(ops.unique(flattened(x))))
    return _as_asked(call, [distinct, groups, counts])


@converts("unique_consecutive")
def unique_consecutive(
    call: Operation, x: Node, _inverse: bool, _counts: bool, axis: int | None
) -> list[Node]:
    if axis is not None and x.rank > 1:
        raise UnsupportedError("Baton does not support unique_consecutive along an axis of a matrix")
    row, count = flattened(x), scalar.volume(x.shape)
    earlier = ops.pad(row, 0, padding=[(1, -1)])
    is_first = ops.bitwise_or(ops.not_equal(row, earlier), ops.equal(positions(count), 0))
    starts = flattened(call.named(ops.nonzero(is_first)))
    groups = ops.subtract(ops.cumulative_sum(as_dtype(is_first, int64), axis=0), 1)
    lengths = ops.subtract(ops.pad(starts, tensor(count, int64), padding=[(-1, 1)]), starts)
    return _as_asked(call, [ops.take(row, starts, axis=0), groups, lengths])


def _as_asked(call: Operation, results: Sequence[Node]) -> list[Node]:
    pairs = zip(results, call.node.meta["val"], strict=True)
    return [zeros((0,), y.dtype) if _is_left_out(traced) else y for y, traced in pairs]


def _is_left_out(traced: torch.Tensor) -> bool:
    return any(isinstance(n, int) and n == 0 for n in traced.shape)


@converts("repeat_interleave.Tensor")
def repeat_interleave(call: Operation, repeats: Node) -> Node:
    repeats = as_dtype(repeats, int64)
    repeats = call.only_if(repeats, ops.greater_equal(repeats, 0), "a count of repeats is negative")
    count = ops.reduce_sum(repeats, axes=(0,), keepdims=True)
    if call.context.symbols.knows(call.result.shape[0]):
        total = call.shape
        is_right = ops.equal(count, tensor(total[0], int64))
        repeats = call.only_if(repeats, is_right, "output_size is not the sum of the repeats")
    else:
        total = call.context.bindings.read(count)
    return ops.searchsorted(ops.cumulative_sum(repeats, axis=0), positions(total[0]), right=True)


@converts("masked_select")
def masked_select(call: Operation, x: Node, mask: Node) -> Node:
    shape = broadcast_shapes(x.shape, mask.shape)
    return index(call, flattened(filled(x, shape, x.dtype)), [flattened(filled(mask, shape, bool_))])  # type: ignore[no-any-return]
