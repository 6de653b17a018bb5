"""LSTM, GRU and RNN."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import fx

from baton import graph, ops
from baton.base.dtype import int64
from baton.base.errors import UnsupportedError
from baton.frontends.builders import (
    flattened,
    item,
    reshape,
    zeros,
)
from baton.frontends.torch.converters.shapes import cut
from baton.frontends.torch.operation import (
    Operation,
    converts,
    filled,
)
from baton.graph import Node
from baton.ops.recurrent import in_panels

# Where each of Baton's gates is among PyTorch's.
_GATES = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn_tanh": [0], "rnn_relu": [0]}


def has_projections(node: fx.Node) -> bool:
    """Whether it is an LSTM that Baton's own cannot stand for, and that PyTorch must unroll."""
    if node.target is not torch.ops.aten.lstm.input:
        return False
    hidden, cell = (x.meta["val"].shape[-1] for x in node.args[1])  # type: ignore[union-attr]
    return bool(hidden != cell)


@converts(*(f"{name}.input" for name in _GATES))
def recurrent(
    call: Operation,
    x: Node,
    initial: Node | Sequence[Node],
    weights: Sequence[Node],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Node]:
    directions, each = 1 + is_bidirectional, 4 if has_biases else 2
    if (dropout and is_training and layers > 1) or len(weights) != layers * directions * each:
        raise UnsupportedError(f"Baton does not support {call.name} with dropout or with projections")
    x = ops.transpose(x, axes=(1, 0, 2)) if is_batch_first else x
    states, finals = [initial] if isinstance(initial, Node) else initial, []
    for layer in range(layers):
        outputs = []
        for k in range(layer * directions, (layer + 1) * directions):
            first = [item(state, k) for state in states]
            y, *last = _one_way(call.name, x, first, weights[k * each :][:each], reverse=k % directions == 1)
            outputs.append(y)
            finals.append([ops.unsqueeze(state, axes=(0,)) for state in last])
        x = ops.concatenate(*outputs, axis=2)
    x = ops.transpose(x, axes=(1, 0, 2)) if is_batch_first else x
    return [x, *(ops.concatenate(*parts, axis=0) for parts in zip(*finals, strict=True))]


def _one_way(kind: str, x: Node, states: list[Node], weights: Sequence[Node], reverse: bool) -> list[Node]:
    (steps, batch, features), hidden, gates = x.shape, states[0].shape[1], len(_GATES[kind])
    reordered: list[Node] = [
        ops.take(reshape(y, (gates, hidden, *y.shape[1:])), graph.constant(_GATES[kind]), axis=0)
        for y in weights
    ]
    w, r, *biases = reordered
    bias, recurrent_bias = biases or [zeros((gates, hidden), x.dtype)] * 2
    if kind == "gru":
        # The candidate's recurrent bias goes under the reset gate, so it cannot join the input's.
        states = [*states, cut(recurrent_bias, 0, 2, 1)]
        recurrent_bias = ops.pad(cut(recurrent_bias, 0, 0, 2), 0, padding=((0, 1), (0, 0)))
        layer = functools.partial(ops.gru, reset_last=True)
    elif kind == "lstm":
        layer = functools.partial(ops.lstm)
    else:
        layer = functools.partial(ops.rnn, activations=[(kind.removeprefix("rnn_"), 0.0, 0.0)])
    projected: Node = ops.dense(x, reshape(w, (gates * hidden, features)))
    projected = reshape(
        ops.add(projected, flattened(ops.add(bias, recurrent_bias))), (steps, batch, gates, hidden)
    )
    r = in_panels(ops.transpose(r, axes=(0, 2, 1)))
    return graph.items(layer(projected, r, filled(steps, (batch,), int64), *states, reverse=reverse))
