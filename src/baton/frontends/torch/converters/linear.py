"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from baton import ops
from baton.base.dtype import bool_, int64
from baton.base.errors import UnsupportedError
from baton.frontends.builders import (
    as_matrix,
    matrix_product,
    reshape,
)
from baton.frontends.torch.converters import random
from baton.frontends.torch.converters.elementwise import times
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    filled,
    tensor,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent


@converts("mm.default", "bmm.default", "matmul")
def matmul(call: Operation, a: Node, b: Node) -> Node:
    return matrix_product(as_dtype(a, call.dtype), as_dtype(b, call.dtype))


@converts("addmm.default")
def addmm(call: Operation, bias: Node, a: Node, b: Node, beta: Operand, alpha: Operand) -> Node:
    bias, a, b = call.wide(bias, a, b)
    product = times(ops.matmul(a, b), alpha)
    return product if beta == 0 else ops.add(product, times(bias, beta))


@converts("addbmm")
def addbmm(call: Operation, bias: Node, a: Node, b: Node, beta: Operand, alpha: Operand) -> Node:
    bias, a, b = call.wide(bias, a, b)
    product = times(ops.einsum(a, b, equation="bik,bkj->ij"), alpha)
    return product if beta == 0 else ops.add(product, times(bias, beta))


@converts("_linalg_det")
def determinant(call: Operation, x: Node) -> list[Node]:
    return [ops.determinant(x)]


@converts("linear")
def linear(call: Operation, x: Node, w: Node, bias: Node | None) -> Node:
    # The bias is added before the sums are rounded.
    x, w = call.wide(x, w) if bias else (as_dtype(x, call.dtype), as_dtype(w, call.dtype))
    product = matrix_product(x, w) if w.rank == 1 else ops.dense(x if x.rank > 1 else as_matrix(x, 0), w)
    return product if bias is None else ops.add(product, *call.wide(bias))


@converts("bilinear")
def bilinear(call: Operation, a: Node, b: Node, w: Node, bias: Node | None) -> Node:
    a, b, w = call.wide(a, b, w)
    product = ops.einsum(ops.einsum(a, w, equation="...i,oij->...oj"), b, equation="...oj,...j->...o")
    return product if bias is None else ops.add(product, *call.wide(bias))


@converts("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_mm(call: Operation, x: Node, w: Node, ends: Node | None = None, *_: Any) -> Node:
    """Each run of rows by its own matrix. Every row meets every matrix, and then picks its own product."""
    if ends is None:
        return ops.matmul(x, w)
    if (x.rank, w.rank) != (2, 3):
        raise UnsupportedError("Baton supports a grouped product only of runs of rows by a stack of matrices")
    groups = ops.searchsorted(as_dtype(ends, int64), positions(x.shape[0]), right=True)
    products = ops.pad(ops.matmul(x, w), 0, padding=[(0, 1), (0, 0), (0, 0)])
    return ops.take_along(
        products, filled(reshape(groups, (1, x.shape[0], 1)), [1, *call.shape], int64), axis=0
    )


@converts("scaled_dot_product_attention")
def attention(
    call: Operation,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: float,
    is_causal: bool,
    scale: Operand | None,
    enable_gqa: bool,
) -> Node:
    query, key, value = call.wide(query, key, value)
    if enable_gqa:
        key, value = (with_heads(x, query.shape[-3]) for x in (key, value))
    if scale is None:
        width = query.shape[-1]
        scale = (
            1 / math.sqrt(max(width, 1)) if isinstance(width, int) else ops.rsqrt(tensor(width, query.dtype))
        )
    scores = times(ops.matmul(query, ops.transpose(key, axes=(*range(key.rank - 2), -1, -2))), scale)
    if is_causal:
        scores = ops.where(
            ops.less_equal(positions(key.shape[-2]), positions(query.shape[-2], 1)), scores, -math.inf
        )
    weights = ops.softmax(scores, axis=-1) if mask is None else _masked_softmax(scores, mask)
    return ops.matmul(random.dropout(call, weights, dropout, True)[0] if dropout else weights, value)


@converts("baton::attention")
def attention_for_training(call: Operation, *operands: Any) -> Node:
    query, key, value, mask, is_causal, scale = operands
    return attention(call, query, key, value, mask, 0, is_causal, scale, False)  # type: ignore[no-any-return]


def _masked_softmax(scores: Node, mask: Node) -> Node:
    bias = (
        ops.where(mask, tensor(0, scores.dtype), -math.inf)
        if mask.dtype is bool_
        else as_dtype(mask, scores.dtype)
    )
    # A query that may see no key gives zeros. Before the product, that is part of the fused kernel.
    sees_nothing = ops.equal(ops.reduce_max(bias, axes=(-1,), keepdims=True), -math.inf)
    return ops.where(sees_nothing, 0, ops.softmax(ops.add(scores, bias), axis=-1))


def with_heads(x: Node, heads: Extent) -> Node:
    *batch, groups, length, width = x.shape
    repeated = filled(ops.unsqueeze(x, axes=(-3,)), (*batch, groups, heads // groups, length, width), x.dtype)
    return reshape(repeated, (*batch, heads, length, width))
