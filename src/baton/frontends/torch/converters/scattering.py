"""Writing into a copy of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import ops, scalar
from baton.base.dtype import DType, bool_, int64
from baton.frontends.builders import (
    flattened,
    reshape,
    zeros,
)
from baton.frontends.torch.converters.indexing import AdvancedIndex, along
from baton.frontends.torch.converters.reductions import row_norms
from baton.frontends.torch.converters.shapes import cut, from_start, strided_positions
from baton.frontends.torch.layouts import inverse_permutation
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    filled,
    tensor,
    with_an_axis,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent

_REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "add": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}
_ON_BOOLEANS = {"add": "max", "mul": "min"}


def _reduction(name: str | None, dtype: DType) -> str:
    found = _REDUCTIONS[name] if name else "update"
    return _ON_BOOLEANS.get(found, found) if dtype is bool_ else found


@converts("scatter")
def scatter(
    call: Operation, x: Node, axis: int, indices: Node, source: Operand, reduce: str | None = None
) -> Node:
    """The source may be larger than the indices."""
    if 0 in indices.shape:
        return x
    x = with_an_axis(x)
    indices = along(call, x, axis, with_an_axis(indices))
    if isinstance(source, Node) and source.rank == indices.rank:
        source = ops.slice_(source, starts=[0] * x.rank, sizes=indices.shape, steps=[1] * x.rank)
    updates = filled(source, indices.shape, x.dtype)
    return ops.scatter_elements(x, indices, updates, axis=axis, reduction=_reduction(reduce, x.dtype))


@converts("scatter_add")
def scatter_add(call: Operation, x: Node, axis: int, indices: Node, source: Node) -> Node:
    return scatter(call, x, axis, indices, source, "sum")  # type: ignore[no-any-return]


@converts("scatter_reduce")
def scatter_reduce(
    call: Operation, x: Node, axis: int, indices: Node, source: Node, reduce: str, include_self: bool
) -> Node:
    if not include_self:
        identity = {"prod": 1, "amax": x.dtype.lowest, "amin": x.dtype.highest}.get(reduce, 0)
        x = scatter(call, x, axis, indices, identity)
    total: Node = scatter(call, x, axis, indices, source, reduce)
    if reduce != "mean":
        return total
    counts = scatter(call, filled(int(include_self), x.shape, int64), axis, indices, 1, "sum")
    divide = ops.divide if x.dtype.is_float else ops.floor_divide
    return divide(total, as_dtype(ops.maximum(counts, 1), x.dtype))


@converts("index_reduce")
def index_reduce(
    call: Operation, x: Node, axis: int, indices: Node, source: Node, reduce: str, include_self: bool
) -> Node:
    x, source = with_an_axis(x), with_an_axis(source)
    column = reshape(indices, (source.shape[axis], *[1] * (x.rank - 1 - axis % x.rank)))
    places = filled(column, source.shape, int64)
    return scatter_reduce(call, x, axis, places, source, reduce, include_self)  # type: ignore[no-any-return]


@converts("put")
def put(call: Operation, x: Node, indices: Node, source: Node, accumulate: bool) -> Node:
    return index_put(call, flattened(x), [flattened(indices)], flattened(source), accumulate)  # type: ignore[no-any-return]


@converts("embedding_renorm")
def embedding_renorm(call: Operation, table: Node, indices: Node, max_norm: Operand, p: float) -> Node:
    """Shorten each row that `indices` name, if its `p`-norm is above `max_norm`."""
    indices = flattened(indices)
    (rows,) = call.wide(ops.take(table, indices, axis=0))
    norms, most = ops.unsqueeze(row_norms(rows, p), axes=(-1,)), tensor(max_norm, rows.dtype)
    scales = ops.where(ops.greater(norms, most), ops.divide(most, ops.add(norms, 1e-7)), 1)
    return index_put(call, table, [indices], ops.multiply(rows, scales), False)  # type: ignore[no-any-return]


@converts("index_put", "_unsafe_index_put")
def index_put(
    call: Operation, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool
) -> Node:
    *whole, mask = indices
    if mask and mask.dtype is bool_ and not any(whole) and set(values.shape) <= {1} and not accumulate:
        # One value needs no count of the places that it goes to.
        mask = reshape(mask, (*mask.shape, *[1] * (x.rank - len(whole) - mask.rank)))
        return ops.where(mask, as_dtype(reshape(values, ()), x.dtype), x)
    how = AdvancedIndex.of(call, x, indices)
    moved, order = ops.transpose(x, axes=how.order), how.result_order()
    gathered = ops.gather_nd(moved, how.coordinates).shape
    values = reshape(values, values.shape[max(values.rank - len(order), 0) :])
    updates = ops.transpose(
        filled(values, [gathered[a] for a in order], x.dtype), axes=inverse_permutation(order)
    )
    reduction = _reduction("sum" if accumulate else None, x.dtype)
    if how.order[0] and how.coordinates.shape[1:] == (1,):
        # With no transposition of `x`, a write along a later axis, as to a KV cache, can be done in place.
        axis, updates = how.order[0], ops.transpose(updates, axes=order)
        places = reshape(how.coordinates, [n if a == axis else 1 for a, n in enumerate(updates.shape)])
        places = filled(places, updates.shape, int64)
        return ops.scatter_elements(x, places, updates, axis=axis, reduction=reduction)
    return ops.transpose(
        ops.scatter_nd(moved, how.coordinates, updates, reduction=reduction),
        axes=inverse_permutation(how.order),
    )


@converts("unfold_backward")
def overlap_and_add(call: Operation, frames: Node, _shape: Any, axis: int, size: int, step: int) -> Node:
    """As `istft` does. PyTorch's own decomposition may have a call for each frame."""
    if not (shape := call.shape):
        return frames
    axis %= len(shape)
    count = frames.shape[axis]
    order = [*range(axis + 1), len(shape), *range(axis + 1, len(shape))]
    before, after = shape[:axis], shape[axis + 1 :]
    frames = filled(ops.transpose(frames, axes=order), [*before, count, size, *after], frames.dtype)
    updates = reshape(frames, [*before, count * size, *after])
    places: Node = ops.add(ops.multiply(positions(count, 1), step), positions(size))
    places = filled(reshape(places, [count * size, *[1] * len(after)]), updates.shape, int64)
    total = zeros(shape, frames.dtype)
    return ops.scatter_elements(total, places, updates, axis=axis, reduction=_reduction("sum", frames.dtype))


@converts("masked_scatter")
def masked_scatter(call: Operation, x: Node, mask: Node, source: Node) -> Node:
    x, mask = flattened(filled(x, call.shape, x.dtype)), flattened(filled(mask, call.shape, bool_))
    is_enough = ops.less_equal(
        ops.reduce_sum(as_dtype(mask, int64), axes=(0,)), tensor(scalar.volume(source.shape), int64)
    )
    source = call.only_if(source, is_enough, "the source has fewer elements than the mask has ones")
    # A spare element at the front serves the places that the mask leaves alone.
    places = ops.where(mask, ops.cumulative_sum(as_dtype(mask, int64), axis=0), 0)
    return ops.where(mask, ops.take(ops.pad(flattened(source), 0, padding=[(1, 0)]), places, axis=0), x)


def _overwritten(x: Node, part: Node, axis: int, start: Extent, step: int = 1) -> Node:
    """Without a scatter, so that it fuses."""
    axis, size, extent = axis % x.rank, part.shape[axis], x.shape[axis]
    part = filled(part, [*x.shape[:axis], size, *x.shape[axis + 1 :]], x.dtype)
    if size == 0 or (start == 0 and size == extent):
        return x if size == 0 else part
    if step == 1:
        return ops.concatenate(
            cut(x, axis, 0, start), part, cut(x, axis, start + size, extent - start - size), axis=axis
        )
    places = ops.add(ops.multiply(positions(size, x.rank - 1 - axis), step), tensor(start, int64))
    return ops.scatter_elements(x, filled(places, part.shape, int64), part, axis=axis)


@converts("slice_scatter")
def slice_scatter(
    call: Operation, x: Node, part: Node, axis: int, start: Extent | None, end: Extent | None, step: int
) -> Node:
    return _overwritten(x, part, axis, ops.slice_bounds(x.shape[axis], start, end, step)[0], step)


@converts("select_scatter")
def select_scatter(call: Operation, x: Node, part: Node, axis: int, index: Extent) -> Node:
    return _overwritten(x, ops.unsqueeze(part, axes=(axis,)), axis, from_start(index, x.shape[axis]))


def _at_positions(x: Node, places: Node, part: Node) -> Node:
    updates = flattened(as_dtype(part, x.dtype))
    return reshape(ops.scatter_elements(flattened(x), flattened(places), updates, axis=0), x.shape)


@converts("diagonal_scatter")
def diagonal_scatter(call: Operation, x: Node, part: Node, offset: int, first: int, second: int) -> Node:
    numbers = reshape(positions(scalar.volume(x.shape)), x.shape)
    return _at_positions(x, ops.diagonal(numbers, axes=(first, second), offset=offset), part)


@converts("as_strided_scatter")
def as_strided_scatter(
    call: Operation,
    x: Node,
    part: Node,
    sizes: Sequence[Extent],
    strides: Sequence[Extent],
    offset: Extent | None,
) -> Node:
    order, places = strided_positions(call, call.node.all_input_nodes[0], sizes, strides, offset)
    return ops.transpose(
        _at_positions(ops.transpose(x, axes=order), places, part), axes=inverse_permutation(order)
    )


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    call: Operation,
    table: Node,
    indices: Node,
    offsets: Node,
    _scale_gradient: bool,
    mode: int,
    _sparse: bool,
    weights: Node | None,
    has_last_offset: bool,
    padding: int,
) -> list[Node]:
    """The other results serve only the gradient."""
    count, width = call.shape
    rows = ops.take(table, along(call, table, 0, indices), axis=0)
    rows = rows if weights is None else ops.multiply(rows, reshape(weights, (*weights.shape, 1)))
    offsets = call.in_bounds(offsets, indices.shape[0] + 1, "the offset")
    bags = ops.searchsorted(offsets, positions(indices.shape[0]), right=True)
    # What belongs to no bag goes to a spare one at either end.
    bags = ops.where(ops.equal(indices, padding), 0, bags)
    places, empty = (
        filled(reshape(bags, (*bags.shape, 1)), rows.shape, int64),
        zeros((count + 2, width), table.dtype),
    )
    totals = scatter_reduce(call, empty, 0, places, rows, ("sum", "mean", "amax")[mode], include_self=False)
    return [cut(totals, 0, 1, count)]
