"""The forms of composite operators from which AOTAutograd derives a backward pass."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from baton.frontends.torch import private
from baton.frontends.torch.decompositions import composite_overrides, decompositions
from baton.frontends.torch.operation import converter_of
from baton.frontends.torch.private import must_recompute

aten = torch.ops.aten


@contextlib.contextmanager
def differentiable_composites() -> Iterator[None]:
    """Within this, PyTorch breaks composite operators up in Baton's ways, and differentiates the pieces.

    It stands in for `composite_overrides`, since an operator that is kept whole has no derivative.
    A checkpoint keeps its random numbers.
    """
    ours = {op: decompositions()[op] for op in composite_overrides() if not converter_of(op)}
    ours[aten.scaled_dot_product_attention.default] = _attention
    before = {op: dict(op.py_kernels) for op in ours}

    def install(kernels: Mapping[Any, Mapping[Any, Callable[..., Any]]]) -> None:
        for op, its_kernels in kernels.items():
            private.set_python_kernels(op, dict(its_kernels))

    install({op: before[op] | {private.COMPOSITE: ours[op]} for op in ours})
    try:
        with private.aot_config.patch(joint_custom_pass=_keep_random_numbers):
            yield
    finally:
        install(before)


def _keep_random_numbers(joint: fx.GraphModule, _: Any) -> fx.GraphModule:
    """Save what a checkpoint drew. To draw it again, PyTorch would have to run the operator itself."""
    for node in list(joint.graph.nodes):
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if not (is_random and must_recompute(node)):
            continue
        if node.target is aten.native_dropout.default and node.args[2] is not False:
            _drop_by_the_mask(node)
        for kept in (node, *(x for x in node.users if x.target is operator.getitem)):
            kept.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    joint.recompile()
    return joint


def _drop_by_the_mask(dropout: fx.Node) -> None:
    """Compute a dropout's result from its mask, so that only that need be saved: a byte for each element."""
    graph, (x, chance, _) = dropout.graph, cast(Any, dropout.args)
    for result in [user for user in dropout.users if user.args[1] == 0]:
        with graph.inserting_before(result):
            mask = graph.call_function(operator.getitem, (dropout, 1))
            masked = graph.call_function(aten.mul.Tensor, (x, mask))
        mask.meta, masked.meta = result.meta | {"val": dropout.meta["val"][1]}, dict(result.meta)
        result.target, result.args = aten.mul.Tensor, (masked, 0 if chance == 1 else 1 / (1 - chance))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Spell attention out only where its weights must be kept: for dropout, or a mask that is learned."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if scale is None:
        scale = 1 / math.sqrt(max(int(query.shape[-1]), 1))
    if not dropout_p and isinstance(scale, float) and not (attn_mask is not None and attn_mask.requires_grad):
        return _fused_attention(query, key, value, attn_mask, is_causal, scale)  # type: ignore[no-any-return]
    weights = torch.dropout(_weights(query, key, attn_mask, is_causal, scale), dropout_p, True)
    return weights.to(value.dtype) @ value


def _wide(x: Tensor) -> Tensor:
    """Scores in 16 bits could overflow, and a softmax would magnify their rounding."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    with torch.autocast(query.device.type, enabled=False):
        scores = _wide(query) @ _wide(key).mT * scale
    if is_causal:
        rows, columns = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -math.inf)
    if mask is None:
        return scores.softmax(-1)
    bias = torch.where(mask, 0.0, -math.inf) if mask.dtype is torch.bool else mask
    # A query that may see no key gives zeros, and so does its gradient.
    sees_nothing = (bias == -math.inf).all(-1, keepdim=True)
    return torch.where(sees_nothing, 0, (scores + torch.where(sees_nothing, 0, bias)).softmax(-1))


@torch.library.custom_op("baton::attention", mutates_args=())
def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    """Attention whose backward pass computes the weights again, so that no layer keeps a square of them."""
    return _weights(query, key, mask, is_causal, scale).to(value.dtype) @ value


@_fused_attention.register_fake
def _shape_of_attention(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))  # type: ignore[no-untyped-call]
    return query.new_empty([*batch, query.shape[-2], value.shape[-1]])


def _keep_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.is_causal, ctx.scale = inputs[4:]


def _attention_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    query, key, value, mask = ctx.saved_tensors
    weights = _weights(query, key, mask, ctx.is_causal, ctx.scale)
    with torch.autocast(query.device.type, enabled=False):
        gradient = _wide(gradient)
        of_weights = gradient @ _wide(value).mT
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * ctx.scale
        found = of_scores @ _wide(key), of_scores.mT @ _wide(query), weights.mT @ gradient
    pairs = zip(found, (query, key, value), strict=True)
    return *(x.sum_to_size(operand.shape).to(operand.dtype) for x, operand in pairs), None, None, None


_fused_attention.register_autograd(_attention_backward, setup_context=_keep_operands)
