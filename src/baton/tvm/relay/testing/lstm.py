"""An LSTM (Hochreiter and Schmidhuber, 1997, with a forget gate), unrolled."""

from __future__ import annotations

from baton.tvm.ir.expr import Function
from baton.tvm.relay import op
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    dense_add_bias,
    input_of,
    network,
)


def get_net(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Function:
    """The last hidden state. Each step reads `data`, and has weights of its own."""
    data = input_of(batch_size, [num_hidden], dtype)
    hidden = cell = op.zeros((batch_size, num_hidden), dtype)
    for step in range(iterations):
        from_input = dense_add_bias(data, units=4 * num_hidden, name=f"i2h_{step}")
        from_state = dense_add_bias(hidden, units=4 * num_hidden, name=f"h2h_{step}")
        admit, keep, news, show = op.split(from_input + from_state, 4, axis=1)
        cell = op.sigmoid(keep) * cell + op.sigmoid(admit) * op.tanh(news)
        hidden = op.sigmoid(show) * op.tanh(cell)
    return network(hidden)


get_workload = workload_of(get_net)
