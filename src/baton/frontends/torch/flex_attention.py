"""`flex_attention`, as attention whose scores pass through the user's functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from baton import ops
from baton.base.dtype import bool_, int32
from baton.frontends.elimination import transposed
from baton.frontends.torch.converters.elementwise import times
from baton.frontends.torch.converters.linear import with_heads
from baton.frontends.torch.decompositions import decompositions
from baton.frontends.torch.operation import Operand, Operation, Subgraph, converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype

_AXES = 4
"""Scores are [batch, head, query, key], and each function takes a position on each axis."""


def _everywhere(
    call: Operation, function: Subgraph, scores: Node, captured: Sequence[Any], takes_score: bool
) -> Node:
    """Apply a function of one place in `scores` to all places. PyTorch's `vmap` gives it their axes."""
    query, key = (x.meta["val"] for x in call.node.args[:2] if isinstance(x, fx.Node))
    sizes, mapped = [*query.shape[:3], key.shape[2]], function.module.forward
    for axis in reversed(range(_AXES)):
        axes = [
            *[0] * takes_score,
            *(0 if a == axis else None for a in range(_AXES)),
            *[None] * len(captured),
        ]
        mapped = torch.vmap(mapped, in_dims=tuple(axes))
    formals = [x.meta["val"] for x in function.module.graph.find_nodes(op="placeholder")]
    with query.fake_mode:
        examples = [
            *(query.new_empty(sizes, dtype=x.dtype) for x in formals[:takes_score]),
            *(query.new_empty(n, dtype=torch.int32) for n in sizes),
            *formals[takes_score + _AXES :],
        ]
        module: fx.GraphModule = make_fx(lambda *args: mapped(*args), decompositions())(*examples)
    places = [ops.iota(extent=n, dtype=int32) for n in scores.shape]
    return replace(function, module=module)(*[scores] * takes_score, *places, *captured)[0]


@converts("higher_order::flex_attention")
def flex_attention(
    call: Operation,
    query: Node,
    key: Node,
    value: Node,
    score_mod: Subgraph,
    block_mask: Sequence[Any],
    scale: Operand,
    _options: Any,
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> list[Node]:
    """As in eager PyTorch, only a block mask's function counts, and not its lists of blocks.

    The second result is each query's log-sum-exp, as a logarithm to base 2.
    """
    query, key, value = call.wide(query, key, value)
    key, value = (with_heads(x, query.shape[1]) for x in (key, value))
    scores = times(ops.matmul(query, transposed(key)), scale)
    is_seen = as_dtype(_everywhere(call, block_mask[-1], scores, mask_captures, False), bool_)
    scores = as_dtype(_everywhere(call, score_mod, scores, score_captures, True), scores.dtype)
    scores = ops.where(is_seen, scores, -math.inf)
    greatest = ops.reduce_max(scores, axes=(-1,), keepdims=True)
    sees_nothing = ops.equal(greatest, -math.inf)
    weights = ops.where(sees_nothing, 0, ops.softmax(scores, axis=-1))
    shifted = ops.subtract(scores, ops.where(sees_nothing, 0, greatest))
    log_sum = ops.add(ops.log(ops.reduce_sum(ops.exp(shifted), axes=(-1,), keepdims=True)), greatest)
    return [ops.matmul(weights, value), ops.divide(log_sum, math.log(2))]
