"""What the converters of attention share: heads, caches, and the call of `ops.attention`."""

from __future__ import annotations

import math
from typing import Any

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.base.errors import FormatError
from baton.frontends.builders import as_float, reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.widening import narrowest
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.shape import require_broadcast
from baton.scalar import Extent
from baton.tensor import dims, require


def in_heads(x: Node, heads: Extent) -> Node:
    """Return `x` [batch, length, hidden] as [batch, length, heads, features]."""
    batch, length, hidden = dims(x, rank=3)
    require(scalar.equal(hidden % heads, 0), f"{hidden} features do not divide into {heads} heads")
    return reshape(x, (batch, length, heads, hidden // heads))


def without_heads(x: Node) -> Node:
    """Undo `in_heads`."""
    return reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))


def heads_first(x: Node) -> Node:
    """Swap the axes of the length and the heads. Twice is no change."""
    return ops.transpose(x, axes=(0, 2, 1, 3))


def has_past(node: Operation, position: int) -> bool:
    """Whether the node has past keys at `position` among its inputs, and past values after them."""
    if (node.optional(position) is None) != (node.optional(position + 1) is None):
        raise FormatError("past_key and past_value must be given together")
    return node.optional(position) is not None


def after_past(node: Operation, k: Node, v: Node, position: int) -> tuple[Node, Node, Extent]:
    """Return all the keys and all the values, and how many of them are past."""
    if not has_past(node, position):
        return k, v, 0
    past_k, past_v = node[position], node[position + 1]
    return ops.concatenate(past_k, k, axis=2), ops.concatenate(past_v, v, axis=2), past_k.shape[2]


def one_extent(extent: Extent) -> Node:
    """Return a start or a length that all the items of a batch share."""
    return graph.constant([extent], int64) if isinstance(extent, int) else ops.extents(values=(extent,))


def scale_for(q: Node, given: float | None) -> Node | float:
    """Return what multiplies the products of queries and keys."""
    if given is not None:
        return given
    if isinstance(features := q.shape[3], int):
        return 1 / math.sqrt(max(features, 1))
    return ops.rsqrt(extent_as_value(features, q.dtype.accumulator))


def attend(
    q: Node,
    k: Node,
    v: Node,
    starts: Node,
    lengths: Node,
    bias: Node | None,
    scale: float | None,
    bias_keys: Extent | None = None,
    **attrs: Any,
) -> Node:
    """Call `ops.attention`, with a bias that broadcasts as in NumPy, and perhaps the default scale.

    `bias_keys` is how many keys the bias is for, if the rest are a cache's spare room.
    """
    (batch, queries, heads, _), dtype, biases = q.shape, q.dtype, []
    if isinstance(factor := scale_for(q, scale), Node):
        q, factor = ops.multiply(as_float(q), factor), 1.0
    if bias is not None:
        require_broadcast(
            bias.shape, whole := (batch, heads, queries, k.shape[2] if bias_keys is None else bias_keys)
        )
        bias = reshape(narrowest(bias), (*[1] * (4 - bias.rank), *bias.shape))
        # The operator repeats only along leading axes that are known to be 1.
        shape = (*(1 if n == 1 else m for n, m in zip(bias.shape[:3], whole, strict=False)), whole[3])
        biases = [bias if bias.shape == shape else ops.broadcast_to(bias, shape=shape)]
    y = ops.attention(q, narrowest(k), narrowest(v), starts, lengths, *biases, scale=factor, **attrs)
    return as_dtype(y, dtype)
