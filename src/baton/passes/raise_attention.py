"""Raise spelled-out attention, `softmax(Q @ K) @ V`, to the operator, where K and V are a KV cache.

The operator reads a session's cache where it lies. The products would need a copy of it for every token, and
another to repeat its heads. So this runs before the state is prepared, and leaves all other attention alone.

The result is the same but for rounding, unless a query or a key is itself not finite.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from baton import ops, scalar
from baton.base.dtype import float32
from baton.base.span import located
from baton.graph import Call, Function, Node, constant, transform
from baton.ops.creation import extent_as_vector
from baton.ops.masks import attention_bias
from baton.passes.softmax_patterns import before_guard, before_softmax, is_nan_test, number_in
from baton.scalar import Extent

_HIDING = -1e30
"""Adding a number below this to a score gives that number, just as choosing it in place of the score does."""

_RESHAPES = (ops.reshape, ops.unsqueeze, ops.squeeze)

_Factor = tuple[str, Extent]
"""An axis of a cache, or the repeats of its heads, by name and extent."""


@dataclass
class _Scores:
    """They are `product * scale`, plus the bias."""

    product: Node
    scale: float
    bias: Node | None


def raise_attention(function: Function, state: Collection[str]) -> Function:
    """Rewrite each attention whose keys and values are appended to inputs that `state` names."""
    pasts = {x for x in function.params if x.name in state}

    def change(n: Node) -> Node:
        if n.head is not ops.matmul or n.rank != 4 or n.dtype is not float32:
            return n
        with located(n.span):
            return _raised(n, pasts) or n

    return function.with_body(transform(function.body, change))


def _raised(result: Node, pasts: Collection[Node]) -> Node | None:
    weights, values = result.operands
    if not (found_values := _cache_of(values, pasts, ("length", "depth"))) or found_values[1] != 1:
        return None
    weights, guard = before_guard(weights)
    if not (weights.rank == 4 and (logits := before_softmax(weights)) and (scores := _scores_of(logits))):
        return None
    q, keys = scores.product.operands
    if not (found_keys := _cache_of(keys, pasts, ("depth", "length"))):
        return None
    (k, key_scale), (v, _), (batch, heads, queries, _) = found_keys, found_values, result.shape
    if k.shape[:3] != v.shape[:3] or not (keys.shape[:2] == values.shape[:2] == (batch, heads)):
        return None
    if q.shape != (batch, heads, q.shape[-2], k.shape[3]) or not isinstance(heads, int):
        return None
    q = ops.transpose(ops.broadcast_to(q, shape=(batch, heads, queries, k.shape[3])), axes=(0, 2, 1, 3))
    whole = (batch, heads, queries, k.shape[2])
    biases = [attention_bias(scores.bias, whole)] if scores.bias else []
    spans = map(extent_as_vector, (0, k.shape[2]))
    y: Node = ops.attention(q, k, v, *spans, *biases, scale=scores.scale * key_scale)
    replaces_nans = is_nan_test(guard, weights)
    if biases and not replaces_nans:
        # The operator gives zeros to a query that sees nothing, where a softmax gives NaN.
        sees_nothing = ops.equal(ops.reduce_max(biases[0], axes=(3,), keepdims=True), -math.inf)
        y = ops.where(ops.transpose(sees_nothing, axes=(0, 2, 1, 3)), math.nan, y)
    if guard is not None and not replaces_nans:
        y = ops.where(ops.transpose(guard, axes=(0, 2, 1, 3)), 0, y)
    return ops.transpose(y, axes=(0, 2, 1, 3))


def _before_scaling(x: Node) -> tuple[Node, float] | None:
    """Match `x` as a tensor times a positive number."""
    if x.head is ops.multiply or x.head is ops.divide:
        for tensor, factor in (x.operands, x.operands[::-1])[: 1 + (x.head is ops.multiply)]:
            if tensor.type is x.type and (number := number_in(factor)) and 0 < number < math.inf:
                return tensor, number if x.head is ops.multiply else 1 / number
    return None


def _scores_of(logits: Node) -> _Scores | None:
    """Match masks and biases on a scaled product."""
    masks: list[tuple[Node, int]] = []
    while logits.head is ops.add or logits.head is ops.where:
        position = 0
        if logits.head is ops.where:
            position = 1 if number_in(logits.operands[1]) is None else 2
            if (fill := number_in(logits.operands[3 - position])) is None or not fill <= _HIDING:
                return None
        masks.append((logits, position))
        logits = logits.operands[position]
    # The bias is what the masks make of a score of zero.
    bias: Node = constant(0, float32)
    for mask, position in reversed(masks):
        bias = mask.with_operands((*mask.operands[:position], bias, *mask.operands[position + 1 :]))
    scale = 1.0
    while found := _before_scaling(logits):
        logits, scale = found[0], scale * found[1]
    is_product = logits.head is ops.matmul and logits.rank == 4
    return _Scores(logits, scale, bias if masks else None) if is_product else None


def _cache_of(x: Node, pasts: Collection[Node], last_axes: tuple[str, str]) -> tuple[Node, float] | None:
    """Match `x` as a growing cache times a number, with repeated heads and its last axes in this order."""
    views, scale = [], 1.0
    while x.head is not ops.concatenate:
        if found := _before_scaling(x):
            x, scale = found[0], scale * found[1]
        elif isinstance(x, Call) and x.op in (*_RESHAPES, ops.transpose, ops.broadcast_to):
            views.append(x)
            x = x.args[0]
        elif _is_widening(x):
            x = x.operands[0]
        else:
            return None
    first = x.operands[0]
    while _is_widening(first) or (first.head is ops.concatenate and len(first.operands) == 1):
        first = first.operands[0]
    if not (first in pasts and isinstance(x, Call) and x.rank == 4 and x.attrs["axis"] in (2, -2)):
        return None
    names = ("batch", "heads", "length", "depth")
    axes: list[list[_Factor]] | None = [
        [(name, n)] * (n != 1) for name, n in zip(names, x.shape, strict=True)
    ]
    for view in reversed(views):
        axes = axes and _axes_after(view, axes)
    wanted = [("batch",), ("heads", "repeats"), *((name,) for name in last_axes)]
    if not axes or len(axes) != 4 or not isinstance(x.shape[1], int):
        return None
    for factors, allowed in zip(axes, wanted, strict=True):
        present = [name for name, _ in factors]
        if present != [name for name in allowed if name in present]:
            return None
    return x, scale


def _is_widening(x: Node) -> bool:
    return x.head is ops.cast and x.dtype is float32 and x.operands[0].dtype.accumulator is float32


def _axes_after(view: Call, axes: list[list[_Factor]]) -> list[list[_Factor]] | None:
    """Return what each axis of a view is made of, given the same for its operand. None if a factor is cut."""
    if view.op is ops.transpose:
        return [axes[axis] for axis in view.attrs["axes"]]
    if view.op is ops.broadcast_to:
        triples = list(zip(axes, view.args[0].shape, view.shape, strict=False))
        if view.rank != len(axes) or any(old not in (1, new) for _, old, new in triples):
            return None
        return [factors if old == new else [("repeats", new)] for factors, old, new in triples]
    pending, regrouped = [factor for factors in axes for factor in factors], []
    for extent in view.shape:
        taken: list[_Factor] = []
        while scalar.volume(n for _, n in taken) != extent:
            if not pending:
                return None
            taken.append(pending.pop(0))
        regrouped.append(taken)
    return None if pending else regrouped
