"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Sequence

from baton import graph, ops
from baton.base.dtype import int64
from baton.base.errors import FormatError
from baton.frontends.builders import item, reshape, zeros
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.recurrent import in_panels
from baton.ops.recurrent_cells import ACTIVATIONS, Activation
from baton.scalar import Extent
from baton.tensor import dims, require_shape, same_dtype

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}

# The defaults of alpha and beta, for the activations that take them.
_PARAMETERS = {
    "affine": (1.0, 0.0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "scaledtanh": (1.0, 1.0),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1.0,),
}


@converts(*_GATES)
def recurrent(node: Operation) -> list[Node]:
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    is_batch_first = node.choice("layout", 0, 1)

    def steps_first(x: Node) -> Node:
        return ops.transpose(x, axes=(1, 0, 2)) if is_batch_first else x

    def given(position: int, name: str, shape: Sequence[Extent], is_state: bool = False) -> Node:
        if (value := node.optional(position)) is None:
            return zeros(shape, x.dtype)
        dims(value, rank=len(shape))
        require_shape(value := steps_first(value) if is_state else value, shape, name)
        return reshape(value, shape)

    dims(node[0], rank=3)
    steps, batch, features = (x := steps_first(node[0])).shape
    hidden = node.attrs["hidden_size"] or dims(node[2], rank=3)[2]
    count, width = len(backwards), _GATES[node.operator] * hidden
    weights = [
        given(1, "W", (count, width, features)),
        given(2, "R", (count, width, hidden)),
        given(3, "B", (count, 2 * width)),
    ]
    extras = [given(5, "initial_h", (count, batch, hidden), is_state=True)]
    if node.operator == "LSTM":
        extras.append(given(6, "initial_c", (count, batch, hidden), is_state=True))
        extras += (
            [reshape(given(7, "P", (count, 3 * hidden)), (count, 3, hidden))] if node.optional(7) else []
        )
    same_dtype(x, *weights, *extras)
    lengths = node.optional(4) or ops.broadcast_to(extent_as_value(steps, int64), shape=(batch,))
    require_shape(lengths, (batch,), "sequence_lens")
    passes = [
        _one_way(node, x, lengths, [item(value, d) for value in (*weights, *extras)], activations, reverse)
        for d, (activations, reverse) in enumerate(zip(_activations(node, count), backwards, strict=True))
    ]
    y, *states = (_stacked(parts, int(n == 0)) for n, parts in enumerate(zip(*passes, strict=True)))
    return [ops.transpose(y, axes=(2, 0, 1, 3)) if is_batch_first else y, *map(steps_first, states)]


def _one_way(
    node: Operation,
    x: Node,
    lengths: Node,
    operands: Sequence[Node],
    activations: Sequence[Activation],
    reverse: bool,
) -> list[Node]:
    w, r, biases, *extras = operands
    gates, hidden = _GATES[node.operator], r.shape[1]
    bias, recurrent_bias = (item(reshape(biases, (2, gates, hidden)), half) for half in (0, 1))
    attrs = {"activations": activations, "clip": node.attrs["clip"], "reverse": reverse}
    if node.operator == "GRU":
        # The candidate's recurrent bias may go under the reset gate, so it cannot join the input's.
        early, late = graph.items(ops.split(recurrent_bias, sizes=(2, 1), axis=0))
        recurrent_bias = ops.pad(early, 0, padding=((0, 1), (0, 0)))
        extras.append(late)
        attrs["reset_last"] = bool(node.attrs["linear_before_reset"])
    elif node.operator == "LSTM":
        attrs["coupled"] = bool(node.attrs["input_forget"])
    projected = ops.add(ops.dense(x, w), reshape(ops.add(bias, recurrent_bias), (gates * hidden,)))
    r = in_panels(ops.transpose(reshape(r, (gates, hidden, hidden)), axes=(0, 2, 1)))
    layer = {"RNN": ops.rnn, "GRU": ops.gru, "LSTM": ops.lstm}[node.operator]
    y, *states = graph.items(
        layer(reshape(projected, (*x.shape[:2], gates, hidden)), r, lengths, *extras, **attrs)
    )
    if node.optional(4) is None:
        return [y, *states]
    # An item with no steps has no last output, and gives zeros rather than its initial state.
    has_steps = ops.unsqueeze(ops.greater(lengths, 0), axes=(1,))
    return [y, *(ops.where(has_steps, state, 0) for state in states)]


def _stacked(parts: Sequence[Node], axis: int) -> Node:
    parts = [ops.unsqueeze(part, axes=(axis,)) for part in parts]
    return ops.concatenate(*parts, axis=axis) if len(parts) > 1 else parts[0]


def _activations(node: Operation, directions: int) -> list[list[Activation]]:
    """Those of each direction. Only an activation that takes an alpha or a beta uses one up."""
    each = len(_USUAL[node.operator])
    names = node.attrs["activations"] or _USUAL[node.operator] * directions
    # The schema's default for RNN has two, whatever the direction.
    if len(names) not in (each * directions, each * 2):
        raise FormatError(f"activations must have {each * directions} entries, but is {names}")
    given = [iter(node.attrs[f"activation_{name}"] or ()) for name in ("alpha", "beta")]
    found: list[Activation] = []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise FormatError(f"{node.operator} has no activation {name!r}")
        taken = [
            next(values, default)
            for values, default in zip(given, _PARAMETERS.get(name.lower(), ()), strict=False)
        ]
        alpha, beta, *_ = *taken, 0.0, 0.0
        found.append((name.lower(), alpha, beta))
    return [found[d * each : (d + 1) * each] for d in range(directions)]
