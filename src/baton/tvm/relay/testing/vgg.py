"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Sequence

from baton.tvm.ir.expr import Function
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    choose,
    dense_add_bias,
    input_of,
    network,
)

_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Function:
    net, x = ImageLayers(), input_of(batch_size, image_shape, dtype)
    for stage, count in enumerate(choose("num_layers", num_layers, _CONVOLUTIONS)):
        for place in (f"{stage + 1}_{i + 1}" for i in range(count)):
            x = net.bias(net.conv(x, f"conv{place}", min(64 << stage, 512), 3), f"conv{place}")
            x = net.norm_relu(x, f"bn{place}") if batch_norm else nn.relu(x)
        x = net.max_pool(x, 2, 2)
    x = nn.batch_flatten(x)
    for name in ("fc6", "fc7"):
        x = nn.dropout(nn.relu(dense_add_bias(x, units=4096, name=name)))
    return network(nn.softmax(dense_add_bias(x, units=num_classes, name="fc8")))


get_workload = workload_of(get_net)
