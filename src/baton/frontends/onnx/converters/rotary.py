"""Rotary position embeddings (RoPE): the standard operator, and ONNX Runtime's."""

from __future__ import annotations

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.base.errors import ShapeError, UnsupportedError
from baton.frontends.builders import reshape
from baton.frontends.onnx.contrib import FLOATS
from baton.frontends.onnx.converters.heads import heads_first, in_heads, without_heads
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts, converts_contrib
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.ops.shape import require_broadcast
from baton.tensor import dims, require, require_shape


@converts("RotaryEmbedding")
def rotary_embedding(node: Operation) -> Node:
    x = heads_first(node[0]) if node[0].rank == 4 else in_heads(node[0], node.positive("num_heads"))
    ids = node.optional(3)
    cos, sin = (table if ids is None else ops.take(table, ids, axis=0) for table in (node[1], node[2]))
    return _rotated_input(node, x, cos, sin)


@converts_contrib(
    "RotaryEmbedding",
    "input:T position_ids:M cos_cache:T sin_cache:T -> output:T",
    {"T": FLOATS, "M": "int64"},
    num_heads=0,
    rotary_embedding_dim=0,
    interleaved=0,
    is_packed_batching=0,
    scale=1.0,
)
def contrib_rotary_embedding(node: Operation) -> Node:
    node.refuse("is_packed_batching", "scale")
    x, ids, (_, pairs) = node[0], node[1], dims(node[2], rank=2)
    if x.rank == 4:
        x = heads_first(x)
    elif node.attrs["num_heads"] or node.attrs["rotary_embedding_dim"]:
        x = in_heads(x, node.positive("num_heads"))
    elif isinstance(pairs, int) and pairs:
        x = in_heads(x, scalar.maximum(dims(x, rank=3)[2] // (2 * pairs), 1))
    else:
        raise UnsupportedError(
            f"without num_heads, cos_cache must have a known width, but it is {node[2].type}"
        )
    if ids.rank < 2:
        ids = ops.add(as_dtype(node.scalar(1), int64), reshape(positions(x.shape[1]), (1, x.shape[1])))
    return _rotated_input(node, x, *angles_at(node, 2, ids))


def _rotated_input(node: Operation, x: Node, cos: Node, sin: Node) -> Node:
    features = node.attrs["rotary_embedding_dim"] or x.shape[3]
    require(scalar.equal(features % 2, 0), f"{features} features do not divide into pairs")
    require_shape(cos, (*dims(cos, rank=3)[:2], features // 2), "cos_cache")
    y = rotated(x, cos, sin, bool(node.attrs["interleaved"]))
    return heads_first(y) if node[0].rank == 4 else without_heads(y)


def angles_at(node: Operation, position: int, ids: Node) -> tuple[Node, Node]:
    """Return rows of the cosines at `position` among the node's inputs, and of the sines after them."""
    if ids.rank != 2:
        raise ShapeError(f"position_ids must be [batch, length], not {ids.type}")
    ids = ops.in_bounds(ids, limit=dims(node[position], rank=2)[0], what="the position")
    cos, sin = (
        as_dtype(ops.take(node.narrow(i), ids, axis=0), node[i].dtype) for i in (position, position + 1)
    )
    return cos, sin


def rotated(x: Node, cos: Node, sin: Node, is_interleaved: bool) -> Node:
    """Rotate the first features of `x` [batch, length, heads, features] by angles [batch, length, pairs]."""
    (*leading, features), (batch, length, pairs) = x.shape, cos.shape
    require_shape(sin, cos.shape, "sin_cache")
    require_broadcast((batch, length, 1), leading)
    require(2 * pairs <= features, f"a head of {features} features has fewer than {pairs} pairs")
    if 2 * pairs != features:
        head, rest = (
            ops.slice_(x, starts=(0, 0, 0, start), sizes=(*leading, size), steps=(1, 1, 1, 1))
            for start, size in ((0, 2 * pairs), (2 * pairs, features - 2 * pairs))
        )
        return ops.concatenate(rotated(head, cos, sin, is_interleaved), rest, axis=-1)
    # The two of a pair are neighbours, or else half the features apart.
    axis, both, one = (-1, (pairs, 2), (pairs, 1)) if is_interleaved else (-2, (2, pairs), (1, pairs))
    paired, (cos, sin) = (
        reshape(x, (*leading, *both)),
        (reshape(y, (batch, length, 1, *one)) for y in (cos, sin)),
    )
    signs = graph.constant([-1, 1] if is_interleaved else [[-1], [1]], sin.dtype)
    crossed = ops.multiply(ops.flip(paired, axes=(axis,)), ops.multiply(sin, signs))
    return reshape(ops.add(ops.multiply(paired, cos), crossed), x.shape)
