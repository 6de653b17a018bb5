"""A perceptron of three layers."""

from __future__ import annotations

from collections.abc import Sequence

from baton.tvm.ir.expr import Function
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    dense_add_bias,
    input_of,
    network,
)


def get_net(
    batch_size: int = 1,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Function:
    x = nn.batch_flatten(input_of(batch_size, image_shape, dtype))
    x = nn.relu(dense_add_bias(x, units=128, name="fc1"))
    x = nn.relu(dense_add_bias(x, units=64, name="fc2"))
    return network(nn.softmax(dense_add_bias(x, units=num_classes, name="fc3")))


get_workload = workload_of(get_net)
