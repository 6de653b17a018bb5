"""The KV cache of ONNX Runtime's GroupQueryAttention.

The present cache either grows by the new tokens, or is as long as the past one, which is then a buffer for
the longest sequence. The value of total_sequence_length says which, and each item's new keys end at its own
length. Serving all that takes a copy of the cache. A session's cache is updated in place instead: it grows
if its length is symbolic, and is a buffer if its length is fixed. Calls that do otherwise are refused.
"""

from __future__ import annotations

from baton import ops, scalar
from baton.base.dtype import int64
from baton.frontends.builders import reshape, simplest, zeros
from baton.frontends.onnx.converters.heads import has_past, heads_first
from baton.frontends.onnx.converters.indexing import written_from
from baton.frontends.onnx.operation import Operation
from baton.graph import Node
from baton.ops.checks import only_if
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent
from baton.tensor import dims, require, require_shape, same_dtype


class Cache:
    """`starts` has the position of each item's first new token, and `lengths` how many keys it then has."""

    def __init__(self, node: Operation, new: Node) -> None:
        """`new` has the shape of the new keys: [batch, length, heads, features]."""
        batch, count, heads, features = new.shape
        empty = zeros((batch, heads, 0, features), node.narrow(0).dtype)
        self._pasts = [node.narrow(3), node.narrow(4)] if has_past(node, 3) else [empty, empty]
        past = dims(self._pasts[0], rank=4)[2]
        for x, name in zip(self._pasts, ("past_key", "past_value"), strict=True):
            same_dtype(x, kinds="float")
            require_shape(x, (batch, heads, past, features), name)
        is_state, total = node.state.issuperset(self._pasts), as_dtype(node.scalar(6), int64)
        self._appends = past == 0 or (is_state and not isinstance(past, int))
        grows, fits = ops.equal(total, _value(past + count)), ops.less_equal(total, _value(past))
        if self._appends:
            self._room, is_right, rule = past + count, grows, "the past's length plus that of the new tokens"
        elif is_state:
            self._room, is_right, rule = past, fits, f"at most {past}, the length of the session's cache"
        else:
            self._room = simplest(
                scalar.maximum(past, *node.extents_in(node[6] if node[6].rank < 2 else total))
            )
            is_right, rule = (
                ops.bitwise_or(grows, fits),
                "within the past, or its length plus that of the new tokens",
            )
        total = only_if(total, is_right, f"total_sequence_length must be {rule}")
        self.starts, self.lengths = self._spans(node, new, total)
        if self._appends and past != 0:
            message = (
                "in a session, each item's seqlens_k must count the whole cache: a batch cannot be padded"
            )
            self.starts = only_if(self.starts, ops.equal(self.starts, _value(past)), message)

    def _spans(self, node: Operation, new: Node, total: Node) -> tuple[Node, Node]:
        (batch, count, _, _), last = new.shape, node[5]
        # Exporters leave an axis of 1 after the batch.
        require(
            scalar.equal(scalar.volume(last.shape), batch),
            f"seqlens_k is {last.type}, for a batch of {batch}",
        )
        lengths = ops.add(reshape(as_dtype(last, int64), (batch,)), 1)
        # A first prompt may end in padding, which is not among its length.
        starts = ops.where(ops.equal(total, _value(count)), 0, ops.subtract(lengths, _value(count)))
        bias = node.optional(10)
        most = scalar.minimum(self._room, dims(bias, rank=4)[3]) if bias else self._room
        is_within = ops.bitwise_and(ops.greater(lengths, 0), ops.less_equal(lengths, _value(most)))
        is_right = ops.bitwise_and(is_within, ops.greater_equal(starts, 0))
        message = "seqlens_k + 1 must count the new tokens, and be no more than total_sequence_length"
        return only_if(starts, is_right, message), lengths

    def extended(self, k: Node, v: Node) -> list[Node]:
        """Return the present keys and values, given the new ones."""
        return [self._extended(past, x) for past, x in zip(self._pasts, (k, v), strict=True)]

    def _extended(self, past: Node, new: Node) -> Node:
        new = as_dtype(heads_first(new), past.dtype)
        if self._appends:
            return ops.concatenate(past, new, axis=2)
        if (more := simplest(self._room - past.shape[2])) != 0:
            past = ops.pad(past, 0, padding=[(0, 0), (0, 0), (0, more), (0, 0)])
        return written_from(past, new, self.starts, axis=2)


def _value(extent: Extent) -> Node:
    return extent_as_value(extent, int64)
