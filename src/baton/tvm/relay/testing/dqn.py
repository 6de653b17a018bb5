"""The deep Q-network (Mnih et al., Human-level control through deep reinforcement learning)."""

from __future__ import annotations

from collections.abc import Sequence

from baton.tvm.ir.expr import Function
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    dense_add_bias,
    input_of,
    network,
)


def get_net(
    batch_size: int = 1,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    net, x = ImageLayers(layout), input_of(batch_size, image_shape, dtype)
    for i, conv in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 1):
        x = net.conv_relu(x, f"conv{i}", *conv, pad=0)
    x = nn.relu(dense_add_bias(nn.batch_flatten(x), units=512, name="dense1"))
    return network(dense_add_bias(x, units=num_actions, name="dense2"))


get_workload = workload_of(get_net)
