"""Decompositions of the fused operators that `torch.nn` calls in inference, or for tensors on a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_KEY_PADDING = 1
"""The `mask_type` of a mask of [batch, keys]. The others broadcast as they are."""


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    q, k, v = (
        torch.unflatten(functional.linear(*operands), -1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = q @ k.transpose(2, 3) / math.sqrt(q.shape[-1])
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    mixed = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return mixed, query.new_empty(0)
    return mixed, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(x: Tensor, features: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, is_norm_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, widening, narrowing = (rest[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*rest[15:], None, None)[:2]
    activation = functional.gelu if uses_gelu else functional.relu

    def attend(x: Tensor) -> Tensor:
        arguments: list[Any] = [x, x, x, features, heads, *projections, mask, False, False, mask_type]
        return _multi_head_attention(*arguments)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(x, *widening)), *narrowing)

    for block, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, [features], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [features], scale, shift, epsilon)
    return x


def _with_bias(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The last result is a workspace, which only the backward pass would read."""
    gates = _with_bias(of_input, input_bias) + _with_bias(of_hidden, hidden_bias)
    admit, keep, candidate, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, torch.empty_like(gates)


def _gru_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x, h = _with_bias(of_input, input_bias).chunk(3, 1), _with_bias(of_hidden, hidden_bias).chunk(3, 1)
    reset, update = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    candidate = (x[2] + reset * h[2]).tanh()
    return candidate + update * (hidden - candidate), hidden.new_empty(hidden.shape[0], 5 * hidden.shape[1])


FAST_PATHS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    torch.ops.aten._thnn_fused_lstm_cell.default: _lstm_cell,
    torch.ops.aten._thnn_fused_gru_cell.default: _gru_cell,
    # cuDNN samples only bilinearly, with zeros outside the image and with its corners aligned.
    torch.ops.aten.cudnn_grid_sampler.default: lambda x, grid: torch.grid_sampler_2d(x, grid, 0, 0, True),
}
