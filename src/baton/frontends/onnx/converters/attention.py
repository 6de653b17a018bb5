"""The standard Attention operator."""

from __future__ import annotations

import functools
import math

from baton import ops, scalar
from baton.base.dtype import DType, bool_, int64
from baton.frontends.builders import as_float, provided, reshape
from baton.frontends.onnx.converters.heads import (
    after_past,
    attend,
    heads_first,
    in_heads,
    one_extent,
    scale_for,
    without_heads,
)
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node, constant
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.ops.shape import require_broadcast
from baton.scalar import Extent, Facts
from baton.tensor import require, require_shape


@converts("Attention")
def attention(node: Operation) -> list[Node]:
    q = node[0] if node[0].rank == 4 else heads_first(in_heads(node[0], node.positive("q_num_heads")))
    k, v = (
        x if x.rank == 4 else heads_first(in_heads(x, node.positive("kv_num_heads")))
        for x in node.operands[1:3]
    )
    k, v, past = after_past(node, k, v, 4)
    is_plain = node.output_count < 4 and _softmax_dtype(node, q) is q.dtype.accumulator
    if is_plain and all(isinstance(x.shape[1], int) and x.shape[1] for x in (q, k)):
        y, scores = _by_the_operator(node, q, k, v, past), []
    else:
        y, *scores = _spelled_out(node, q, k, v, past)
    return [y if node[0].rank == 4 else without_heads(heads_first(y)), k, v, *scores]


def _by_the_operator(node: Operation, q: Node, k: Node, v: Node, past: Extent) -> Node:
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    starts, lengths = one_extent(past), one_extent(keys)
    if (given := node.optional(6)) is not None:
        require_shape(given, (batch,), "nonpad_kv_seqlen")
        lengths = as_dtype(given, int64)
        starts = starts if node.optional(4) else ops.subtract(lengths, extent_as_value(queries, int64))
    bias = node.optional(3) and _additive(node[3], q.dtype.accumulator, keys, node.version >= 24)
    y = attend(
        *(heads_first(q), k, v, starts, lengths, bias),
        scale=node.attrs["scale"],
        softcap=node.attrs["softcap"],
        left=max(node.attrs.get("left_window_size", -1), -1),
        right=0 if node.attrs["is_causal"] else max(node.attrs.get("right_window_size", -1), -1),
    )
    return heads_first(y)


def _spelled_out(node: Operation, q: Node, k: Node, v: Node, past: Extent) -> list[Node]:
    """Return the result and the scores, by two matrix products. `ops.attention` never has the scores."""
    # The four stages that `qk_matmul_output_mode` chooses from.
    products = _grouped_matmul(as_float(q), ops.transpose(as_float(k), axes=(0, 1, 3, 2)))
    scores = ops.multiply(products, scale_for(q, node.attrs["scale"]))
    cap = node.attrs["softcap"]
    capped = ops.multiply(ops.tanh(ops.divide(scores, cap)), cap) if cap else scores
    bias = _bias(node, capped, past)
    biased = capped if bias is None else ops.add(capped, bias)
    weights = _weights(node, biased, bias)
    y = as_dtype(_grouped_matmul(weights, as_dtype(v, weights.dtype)), q.dtype)
    stage = (scores, capped, biased, weights)[node.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [y, as_dtype(stage, q.dtype)]


def _grouped_matmul(a: Node, b: Node) -> Node:
    """Heads of `a` that share one of `b` get an axis of their own, along which `b` is broadcast."""
    (batch, heads, rows, depth), shared = a.shape, b.shape[1]
    if heads == shared:
        return ops.matmul(a, b)
    message = f"{heads} query heads do not divide among {shared} key and value heads"
    require(shared != 0 and scalar.equal(heads % shared, 0), message)
    product = ops.matmul(
        reshape(a, (batch, shared, heads // shared, rows, depth)), ops.unsqueeze(b, axes=(2,))
    )
    return reshape(product, (batch, heads, rows, b.shape[3]))


def _softmax_dtype(node: Operation, q: Node) -> DType:
    code = node.attrs["softmax_precision"]
    return q.dtype.accumulator if code is None else element_type(code, "the softmax")


def _bias(node: Operation, scores: Node, past: Extent) -> Node | None:
    """What the masks add to the scores."""
    (batch, _, queries, keys), dtype = scores.shape, scores.dtype
    offset, key, allowed = extent_as_value(past, int64), positions(keys), []
    if (lengths := node.optional(6)) is not None:
        require_shape(lengths, (batch,), "nonpad_kv_seqlen")
        lengths = reshape(as_dtype(lengths, int64), (batch, 1, 1, 1))
        allowed.append(ops.less(key, lengths))
        offset = offset if node.optional(4) else ops.subtract(lengths, extent_as_value(queries, int64))
    ahead = ops.subtract(key, ops.add(positions(queries, 1), offset))
    if (right := 0 if node.attrs["is_causal"] else node.attrs.get("right_window_size", -1)) >= 0:
        allowed.append(ops.less_equal(ahead, right))
    if (left := node.attrs.get("left_window_size", -1)) >= 0:
        allowed.append(ops.greater_equal(ahead, -left))
    bias = (mask := node.optional(3)) and _additive(mask, dtype, keys, may_be_short=node.version >= 24)
    if bias is not None:
        require_broadcast(bias.shape, scores.shape)
    if not allowed:
        return bias
    return ops.where(functools.reduce(ops.bitwise_and, allowed), bias or constant(0, dtype), -math.inf)


def _additive(mask: Node, dtype: DType, keys: Extent, may_be_short: bool) -> Node:
    """A mask that stops short of the last key forbids the rest."""
    bias = ops.where(mask, constant(0, dtype), -math.inf) if mask.dtype is bool_ else as_dtype(mask, dtype)
    if not (mask.rank and may_be_short) or Facts().prove(scalar.equal(mask.shape[-1], keys)):
        return bias
    missing = keys - mask.shape[-1]
    bias = provided(bias, missing >= 0, f"attn_mask has more than {keys} columns")
    return ops.pad(bias, -math.inf, padding=[*[(0, 0)] * (mask.rank - 1), (0, missing)])


def _weights(node: Operation, scores: Node, bias: Node | None) -> Node:
    """A query that may attend to nothing gives zeros. Causality alone always leaves it a key."""
    weights = as_dtype(ops.softmax(as_dtype(scores, _softmax_dtype(node, scores)), axis=-1), scores.dtype)
    may_be_blind = node.optional(3) or node.optional(6) or node.attrs.get("left_window_size", -1) >= 0
    if bias is None or not may_be_blind:
        return weights
    best = ops.reduce_max(bias, axes=(-1,), keepdims=True) if bias.rank else bias
    return ops.where(ops.equal(best, -math.inf), 0, weights)
