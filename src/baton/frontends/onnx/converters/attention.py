"""Attention, and rotary position embeddings."""

from __future__ import annotations

import functools
import math

from baton import graph, ops, scalar
from baton.base.dtype import DType, bool_, int64
from baton.base.errors import FormatError
from baton.frontends.builders import as_float, provided, reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node, constant
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.ops.shape import require_broadcast
from baton.scalar import Extent, Facts
from baton.tensor import dims, require, require_shape


@converts("Attention")
def attention(node: Operation) -> list[Node]:
    q = _by_heads(node, node[0], "q_num_heads")
    k, v = (_by_heads(node, x, "kv_num_heads") for x in (node[1], node[2]))
    past_k, past_v = node.optional(4), node.optional(5)
    if (past_k is None) != (past_v is None):
        raise FormatError("past_key and past_value must be given together")
    if past_k and past_v:
        k, v = ops.concatenate(past_k, k, axis=2), ops.concatenate(past_v, v, axis=2)
    # The four stages that `qk_matmul_output_mode` chooses from.
    scores = _scaled(node, _grouped_matmul(as_float(q), ops.transpose(as_float(k), axes=(0, 1, 3, 2))), q)
    cap = node.attrs["softcap"]
    capped = ops.multiply(ops.tanh(ops.divide(scores, cap)), cap) if cap else scores
    bias = _bias(node, capped, past_k.shape[2] if past_k else 0)
    biased = capped if bias is None else ops.add(capped, bias)
    weights = _weights(node, biased, bias)
    y = as_dtype(_grouped_matmul(weights, as_dtype(v, weights.dtype)), q.dtype)
    stage = (scores, capped, biased, weights)[node.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [_like(node[0], y), k, v, as_dtype(stage, q.dtype)]


def _by_heads(node: Operation, x: Node, attribute: str) -> Node:
    """`x` as [batch, heads, length, features]."""
    if x.rank == 4:
        return x
    (batch, length, hidden), heads = dims(x, rank=3), node.attrs[attribute]
    if heads is None or heads < 1:
        raise FormatError(f"{attribute} must be given, and positive, for an input of rank 3")
    require(scalar.equal(hidden % heads, 0), f"{hidden} features do not divide into {heads} heads")
    return ops.transpose(reshape(x, (batch, length, heads, hidden // heads)), axes=(0, 2, 1, 3))


def _like(given: Node, y: Node) -> Node:
    """Undo `_by_heads`."""
    batch, heads, length, features = y.shape
    if given.rank == 4:
        return y
    return reshape(ops.transpose(y, axes=(0, 2, 1, 3)), (batch, length, heads * features))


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


def _scaled(node: Operation, scores: Node, q: Node) -> Node:
    if (scale := node.attrs["scale"]) is not None:
        return ops.multiply(scores, scale)
    if isinstance(features := q.shape[3], int):
        return ops.multiply(scores, 1 / math.sqrt(max(features, 1)))
    return ops.multiply(scores, ops.rsqrt(extent_as_value(features, scores.dtype)))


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
    code = node.attrs["softmax_precision"]
    precision = scores.dtype if code is None else element_type(code, "the softmax")
    weights = as_dtype(ops.softmax(as_dtype(scores, precision), axis=-1), scores.dtype)
    may_be_blind = node.optional(3) or node.optional(6) or node.attrs.get("left_window_size", -1) >= 0
    if bias is None or not may_be_blind:
        return weights
    best = ops.reduce_max(bias, axes=(-1,), keepdims=True) if bias.rank else bias
    return ops.where(ops.equal(best, -math.inf), 0, weights)


@converts("RotaryEmbedding")
def rotary_embedding(node: Operation) -> Node:
    x = _by_heads(node, node[0], "num_heads")
    *leading, features = x.shape
    rotated = node.attrs["rotary_embedding_dim"] or features
    require(scalar.equal(rotated % 2, 0), f"{rotated} features do not divide into pairs")
    half, ids = rotated // 2, node.optional(3)

    def angles(cache: Node, role: str) -> Node:
        batch, length, _ = dims(chosen := cache if ids is None else ops.take(cache, ids, axis=0), rank=3)
        require_shape(chosen, (batch, length, half), role)
        require_broadcast((batch, 1, length), leading)
        return reshape(chosen, (batch, 1, length, half))

    cos, sin = angles(node[1], "cos_cache"), angles(node[2], "sin_cache")
    head, rest = graph.items(ops.split(x, sizes=(rotated, features - rotated), axis=-1))
    # The two of a pair are neighbours, or else half the features apart.
    axis = -1 if node.attrs["interleaved"] else -2
    pairs = reshape(head, (*leading, half, 2) if axis == -1 else (*leading, 2, half))
    a, b = (
        ops.squeeze(part, axes=(axis,)) for part in graph.items(ops.split(pairs, sizes=(1, 1), axis=axis))
    )
    real = ops.subtract(ops.multiply(cos, a), ops.multiply(sin, b))
    imaginary = ops.add(ops.multiply(sin, a), ops.multiply(cos, b))
    turned = ops.concatenate(*(ops.unsqueeze(part, axes=(axis,)) for part in (real, imaginary)), axis=axis)
    y = reshape(turned, head.shape)
    return _like(node[0], y if rotated == features else ops.concatenate(y, rest, axis=-1))
