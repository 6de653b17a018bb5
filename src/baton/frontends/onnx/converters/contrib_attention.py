"""ONNX Runtime's attention operators."""

from __future__ import annotations

import itertools

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.frontends.builders import item, provided, reshape, simplest
from baton.frontends.onnx.contrib import FLOATS, Required
from baton.frontends.onnx.converters.heads import (
    after_past,
    attend,
    heads_first,
    in_heads,
    one_extent,
    without_heads,
)
from baton.frontends.onnx.converters.kv_cache import Cache
from baton.frontends.onnx.converters.rotary import angles_at, rotated
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts_contrib
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor import require_shape, same_dtype


@converts_contrib(
    "MultiHeadAttention",
    """query:T key:T? value:T? bias:T? key_padding_mask:M? attention_bias:T? past_key:T? past_value:T?
    past_sequence_length:M? cache_indirection:M? -> output:T present_key:T? present_value:T? qk:QK?""",
    {"T": FLOATS, "QK": FLOATS, "M": "int32"},
    num_heads=Required(int),
    scale=0.0,
    unidirectional=0,
    mask_filter_value=-10000.0,
)
def multi_head_attention(node: Operation) -> list[Node]:
    node.refuse("past_sequence_length", "cache_indirection")
    q, k, v = _projections(node, node.positive("num_heads"))
    if node.attrs["unidirectional"]:
        # Otherwise nothing says which key is a query's own.
        is_aligned = scalar.equal(q.shape[1], k.shape[1]) | scalar.equal(q.shape[1], 1)
        q = provided(q, is_aligned, "unidirectional=1 needs one query, or as many as there are new keys")
    k, v, _ = after_past(node, heads_first(k), heads_first(v), 6)
    starts = one_extent(simplest(scalar.maximum(k.shape[2] - q.shape[1], 0)))
    bias, padding = node.optional(5), node.optional(4) and _padding_bias(node, q, k.shape[2])
    y = attend(
        *(q, k, v, starts, one_extent(k.shape[2])),
        bias=ops.add(bias, padding) if bias and padding else bias or padding,
        scale=node.attrs["scale"] or None,
        right=0 if node.attrs["unidirectional"] else -1,
    )
    return [without_heads(y), k, v]


def _projections(node: Operation, heads: int) -> list[Node]:
    """Return a MultiHeadAttention's queries, keys and values, each [batch, length, heads, features]."""
    given = [x for x in node.inputs[:3] if x]
    ranks = [x.rank for x in given]
    if ranks == [3, 3, 3]:
        parts = [in_heads(x, heads) for x in given]
    elif ranks == [3, 4, 4]:
        parts = [in_heads(given[0], heads), *map(heads_first, given[1:])]
    elif ranks in ([5], [3, 5]):
        *others, packed = given
        count = 3 - len(others)
        require_shape(packed, (*packed.shape[:2], heads, count, packed.shape[4]), "the packed input")
        parts = [*(in_heads(x, heads) for x in others), *(item(packed, i, axis=3) for i in range(count))]
    else:
        raise ShapeError(f"the query, key and value cannot be {', '.join(str(x.type) for x in given)}")
    if not (bias := node.optional(3)):
        return parts
    sizes = [heads * x.shape[3] for x in parts]
    require_shape(bias, (sum(sizes),), "bias")
    biased = [
        ops.add(x, reshape(part, x.shape[2:])) for x, part in zip(parts, _pieces(bias, sizes), strict=True)
    ]
    # Keys and values that come by heads are a cache of cross-attention, which has its bias already.
    return [biased[0], *parts[1:]] if ranks == [3, 4, 4] else biased


def _padding_bias(node: Operation, q: Node, keys: Extent) -> Node:
    """Return what key_padding_mask adds to the scores. It is finite, so a padded key still has a weight."""
    mask, (batch, queries, _, _) = node[4], q.shape
    if mask.rank == 1:
        if isinstance(batch, int) and mask.shape[0] == 3 * batch + 2:
            raise UnsupportedError("Baton does not support a key_padding_mask of cumulative lengths")
        require_shape(mask, (batch,), "key_padding_mask")
        is_kept = ops.less(positions(keys), reshape(as_dtype(mask, int64), (batch, 1, 1, 1)))
    else:
        require_shape(mask, (batch, keys) if mask.rank == 2 else (batch, queries, keys), "key_padding_mask")
        is_kept = reshape(ops.greater(mask, 0), (batch, 1, 1 if mask.rank == 2 else queries, keys))
    return ops.where(is_kept, graph.constant(0, q.dtype), node.attrs["mask_filter_value"])


def _pieces(x: Node, sizes: list[Extent], axis: int = 0) -> list[Node]:
    """Cut `x` into slices, each of which can be fused into its own reader."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return [
        ops.slice_(
            x,
            starts=[start if i == axis else 0 for i in range(x.rank)],
            sizes=(*before, size, *after),
            steps=[1] * x.rank,
        )
        for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]


@converts_contrib(
    "GroupQueryAttention",
    """query:T key:T? value:T? past_key:T_CACHE? past_value:T_CACHE? seqlens_k:M total_sequence_length:M
    cos_cache:T? sin_cache:T? position_ids:I? attention_bias:T? head_sink:T? k_scale:S? v_scale:S?
    q_norm_weight:T? k_norm_weight:T? query_seqlens:M?
    -> output:T present_key:T_CACHE? present_value:T_CACHE? output_qk:T?""",
    {"T": FLOATS, "T_CACHE": f"{FLOATS} uint8 int8", "S": "float", "M": "int32", "I": "int64"},
    num_heads=Required(int),
    kv_num_heads=Required(int),
    scale=0.0,
    softcap=0.0,
    causal=1,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    smooth_softmax=-1,
    qk_output=0,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=float,
    k_norm_epsilon=float,
)
def group_query_attention(node: Operation) -> list[Node]:
    node.refuse("k_quant_type", "v_quant_type", "kv_cache_bit_width", "k_scale", "v_scale")
    node.refuse("head_sink", "q_norm_weight", "k_norm_weight", "query_seqlens", "sliding_window_cache")
    if node.attrs["smooth_softmax"] > 0:
        node.refuse("smooth_softmax")
    window, is_causal = node.attrs["local_window_size"], node.choice("causal", 1, 0)
    if window != -1 and (window < 1 or not is_causal):
        raise FormatError(f"local_window_size must be -1, or positive with causal=1, but is {window}")
    q, k, v = _grouped_projections(node)
    (batch, count, _, _), cache = q.shape, Cache(node, k)
    if node.attrs["do_rotary"]:
        if not (node.optional(7) and node.optional(8)):
            raise FormatError("do_rotary needs cos_cache and sin_cache")
        ids = node.optional(9) or ops.add(reshape(cache.starts, (batch, 1)), positions(count))
        q, k = (rotated(x, *angles_at(node, 7, ids), bool(node.attrs["rotary_interleaved"])) for x in (q, k))
    (k, v), bias = cache.extended(k, v), node.optional(10)
    y = attend(
        *(q, k, v, cache.starts, cache.lengths, bias),
        scale=node.attrs["scale"] or None,
        bias_keys=bias.shape[-1] if bias else None,
        softcap=node.attrs["softcap"],
        left=max(window - 1, -1),  # The window includes the query's own position.
        right=0 if is_causal else -1,
    )
    return [without_heads(y), k, v]


def _grouped_projections(node: Operation) -> list[Node]:
    """Return a GroupQueryAttention's queries, keys and values, each [batch, length, heads, features]."""
    heads, shared = node.positive("num_heads"), node.positive("kv_num_heads")
    if not (node.optional(1) or node.optional(2)):
        return _pieces(in_heads(node[0], heads + 2 * shared), [heads, shared, shared], axis=2)
    if not (node.optional(1) and node.optional(2)):
        raise FormatError("key and value must be given together")
    same_dtype(node[0], node[1], node[2])
    batch, count, _, features = (q := in_heads(node[0], heads)).shape
    for position, name in ((1, "key"), (2, "value")):
        require_shape(node[position], (batch, count, shared * features), name)
    return [q, *(reshape(x, (batch, count, shared, features)) for x in (node[1], node[2]))]
