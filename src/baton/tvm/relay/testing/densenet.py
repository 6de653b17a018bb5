"""DenseNet-BC (Huang et al., 2016)."""

from __future__ import annotations

from collections.abc import Sequence

from baton.tvm.ir.expr import Function
from baton.tvm.relay import op
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    choose,
    dense_add_bias,
    input_of,
    network,
)

_SIZES = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
}
"""The channels that each layer adds, and the layers in each block."""


def get_net(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_classes: int | None = None,
) -> Function:
    net, (growth, blocks) = ImageLayers(), choose("densenet_size", densenet_size, _SIZES)
    x = net.conv(input_of(batch_size, image_shape, dtype), "conv0", channels := 2 * growth, 7, 2)
    x = net.max_pool(net.norm_relu(x, "bn0"), 3, 2, 1)
    for block, count in enumerate(blocks, 1):
        if block > 1:
            name, channels = f"transition{block - 1}", channels // 2
            x = nn.avg_pool2d(net.conv(net.norm_relu(x, f"{name}_bn"), f"{name}_conv", channels, 1), 2, 2)
        for name in (f"block{block}_layer{i + 1}" for i in range(count)):
            new = net.conv(net.norm_relu(x, f"{name}_bn1"), f"{name}_conv1", 4 * growth, 1)
            new = net.conv(net.norm_relu(new, f"{name}_bn2"), f"{name}_conv2", growth, 3)
            x, channels = op.concatenate([x, new], axis=1), channels + growth
    features = net.averages(net.norm_relu(x, "bn1"))
    return network(nn.softmax(dense_add_bias(features, units=num_classes or classes, name="dense")))


get_workload = workload_of(get_net)
