"""Operators that read or write at the positions that a tensor holds."""

from __future__ import annotations

from collections.abc import Callable

from baton import graph, ops
from baton.base.dtype import bool_, float64, int64, uint64
from baton.base.errors import FormatError
from baton.frontends.builders import item, reshape, zeros
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node, Operator
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.tensor import axis_of, dims, require_shape


@converts("Gather")
def gather(node: Operation) -> Node:
    if node.attrs["axis"] in (0, -2) and (stored := node.quantized.matrix_of(node[0], is_transposed=False)):
        return as_dtype(node.quantized.packed(stored).rows_at(node[1]), node[0].dtype)
    return ops.take(node[0], node[1], axis=node.attrs["axis"])


@converts("GatherElements")
def gather_elements(node: Operation) -> Node:
    return ops.take_along(node[0], node[1], axis=node.attrs["axis"])


@converts("GatherND")
def gather_nd(node: Operation) -> Node:
    return ops.gather_nd(node[0], node[1], batch_dims=node.attrs.get("batch_dims", 0))


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Operation) -> Node:
    return _scatter(node, node[0], node[1], ops.scatter_elements, ops.take_along, axis=node.attrs["axis"])


@converts("ScatterND")
def scatter_nd(node: Operation) -> Node:
    x, indices = node[0], node[1]
    *outer, depth = dims(indices, min_rank=1)
    if depth == 0:
        # With no coordinates an update is to the whole tensor, which is the only item on a new axis.
        x, indices = reshape(x, (1, *x.shape)), zeros((*outer, 1), int64)
    return reshape(_scatter(node, x, indices, ops.scatter_nd, ops.gather_nd), node[0].shape)


def _scatter(node: Operation, x: Node, indices: Node, put: Operator, get: Operator, **attrs: int) -> Node:
    updates, how = node[2], node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if x.dtype is bool_:
        how = {"add": "max", "mul": "min"}.get(how, how)
    if how != "mean":
        return put(x, indices, updates, reduction="update" if how == "none" else how, **attrs)

    wide = float64 if x.dtype.is_float else int64 if x.dtype.is_signed else uint64
    first, others = (ops.broadcast_to(graph.constant(1, wide), shape=each.shape) for each in (x, updates))
    counts = put(first, indices, others, reduction="add", **attrs)

    def total(part: Callable[[Node, Node], Node]) -> Node:
        """Each term is divided before they are added, so that no sum overflows."""
        terms = part(as_dtype(updates, wide), get(counts, indices, **attrs))
        return put(part(as_dtype(x, wide), counts), indices, terms, reduction="add", **attrs)

    if x.dtype.is_float:
        return as_dtype(total(ops.divide), x.dtype)
    return as_dtype(ops.add(total(ops.floor_divide), ops.floor_divide(total(ops.floor_mod), counts)), x.dtype)


@converts("TensorScatter")
def tensor_scatter(node: Operation) -> Node:
    cache, update, starts = node[0], node[1], node.optional(2)
    if (axis := axis_of(node.attrs["axis"], cache.rank)) == 0:
        raise FormatError("the axis cannot be that of the batch")
    length = dims(update, rank=cache.rank)[axis]
    require_shape(update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]), "update")
    if starts is not None:
        require_shape(starts, cache.shape[:1], "write_indices")
    return written_from(cache, update, starts, axis, node.choice("mode", "linear", "circular") == "circular")


def written_from(cache: Node, update: Node, starts: Node | None, axis: int, wraps: bool = False) -> Node:
    """Return `cache` with `update` written along `axis`, from each item's own start."""
    places = positions(update.shape[axis], 1)
    if starts is not None:
        places = ops.add(reshape(starts, (*starts.shape, *[1] * (axis + 1))), places)
    if wraps:
        places = ops.floor_mod(places, extent_as_value(cache.shape[axis], int64))
    places = ops.broadcast_to(places, shape=(*update.shape[: axis + 1], 1))
    return ops.scatter_nd(cache, places, update, batch_dims=axis)


@converts("OneHot")
def one_hot(node: Operation) -> Node:
    indices, values = as_dtype(node[0], int64), node[2]
    require_shape(values, (2,), "values")
    (depth,) = node.extents_in(as_dtype(node.scalar(1), int64))
    if node.version >= 11:
        indices = ops.where(ops.less(indices, 0), ops.add(indices, extent_as_value(depth, int64)), indices)
    return ops.one_hot(indices, item(values, 1), item(values, 0), depth=depth, axis=node.attrs["axis"])


@converts("Trilu")
def trilu(node: Operation) -> Node:
    diagonal = node.scalar(1) if node.optional(1) else graph.constant(0, int64)
    return ops.trilu(node[0], diagonal, upper=bool(node.attrs["upper"]))


@converts("ReverseSequence")
def reverse_sequence(node: Operation) -> Node:
    x, time = node[0], node.choice("time_axis", 0, 1)
    batch, shape = node.choice("batch_axis", 1 - time), dims(x, min_rank=2)
    require_shape(node[1], [shape[batch]], "sequence_lens")
    steps = positions(shape[time], x.rank - 1 - time)
    lengths = reshape(node[1], (shape[batch], *[1] * (x.rank - 1 - batch)))
    sources = ops.where(ops.less(steps, lengths), ops.subtract(ops.subtract(lengths, 1), steps), steps)
    return ops.take_along(x, ops.broadcast_to(sources, shape=shape), axis=time)
