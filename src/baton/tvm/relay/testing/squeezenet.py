"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from collections.abc import Sequence

from baton.tvm.ir.expr import Function
from baton.tvm.relay import op
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    choose,
    input_of,
    network,
)

_VERSIONS = {"1.0": (96, 7, (0, 3, 7)), "1.1": (64, 3, (0, 2, 4))}
"""The first convolution's channels and size, and the fire modules that a pool precedes."""


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Function:
    net, (channels, size, pooled) = ImageLayers(), choose("version", version, _VERSIONS)
    x = net.conv_relu(input_of(batch_size, image_shape, dtype), "conv1", channels, size, 2)
    for i in range(8):
        name, width = f"fire{i + 1}", 16 * (i // 2 + 1)
        x = net.conv_relu(net.max_pool(x, 3, 2) if i in pooled else x, f"{name}_input", width, 1)
        sides = [net.conv_relu(x, f"{name}_{side}", 4 * width, n) for side, n in (("left", 1), ("right", 3))]
        x = op.concatenate(sides, axis=1)
    return network(nn.softmax(net.averages(net.conv_relu(nn.dropout(x), "conv_final", num_classes, 1))))


get_workload = workload_of(get_net)
