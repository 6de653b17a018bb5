"""Operators that keep some elements, chosen by their values."""

from __future__ import annotations

from baton import graph, ops, scalar
from baton.base.dtype import bool_
from baton.frontends.builders import flattened, item, reshape, simplest
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.tensor import dims


@converts("NonZero")
def non_zero(node: Operation) -> Node:
    return ops.transpose(node.bindings.named(ops.nonzero(node[0])), axes=(1, 0))


@converts("Compress")
def compress(node: Operation) -> Node:
    """The condition may be shorter than the axis."""
    dims(node[1], rank=1)
    x, axis = _along(node)
    return ops.take(x, item(node.bindings.named(ops.nonzero(node[1])), 0, axis=1), axis=axis)


@converts("Unique")
def unique(node: Operation) -> list[Node]:
    x, axis = _along(node)
    found = node.bindings.named(ops.unique(x, axis=axis, in_order=bool(node.attrs["sorted"])))
    distinct, firsts, groups, counts = graph.items(found)
    # Each of three has a symbol of its own for the same count.
    shape = [distinct.shape[axis]]
    return [distinct, reshape(firsts, shape), groups, reshape(counts, shape)]


def _along(node: Operation) -> tuple[Node, int]:
    axis = node.attrs["axis"]
    return (flattened(node[0]), 0) if axis is None else (node[0], axis)


@converts("TopK")
def top_k(node: Operation) -> list[Node]:
    k, largest = node.extent("k" if node.version < 10 else "K"), bool(node.attrs.get("largest", 1))
    return graph.items(ops.top_k(node[0], k=k, axis=node.attrs["axis"], largest=largest))


@converts("NonMaxSuppression")
def non_max_suppression(node: Operation) -> Node:
    boxes, scores = node[0], node[1]
    if node.choice("center_point_box", 0, 1):
        centres, sizes = graph.items(ops.split(boxes, sizes=(2, 2), axis=-1))
        halves = ops.multiply(sizes, 0.5)
        boxes = ops.concatenate(ops.subtract(centres, halves), ops.add(centres, halves), axis=-1)
    (limit,) = node.extents_in(node.scalar(2), signed=True) if node.optional(2) else [0]
    count = simplest(scalar.minimum(scalar.maximum(limit, 0), dims(scores, rank=3)[2]))
    if node.optional(4):
        candidates: Node = ops.greater(scores, node.scalar(4))
    else:
        candidates = ops.broadcast_to(graph.constant(True, bool_), shape=scores.shape)
    overlap = node.scalar(3) if node.optional(3) else graph.constant(0, boxes.dtype)
    kept = ops.non_max_suppression(
        boxes, scores, candidates, overlap, count=node.bindings.settled([count])[0]
    )
    places = node.bindings.named(ops.nonzero(ops.greater_equal(kept, 0)))
    groups = ops.slice_(places, starts=(0, 0), sizes=(places.shape[0], 2), steps=(1, 1))
    return ops.concatenate(groups, ops.unsqueeze(ops.gather_nd(kept, places), axes=(1,)), axis=1)
