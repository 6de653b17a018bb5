"""MobileNet (Howard et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from baton.tvm.ir.expr import Function, var
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    conv2d,
    conv_kernel_layout,
    dense_add_bias,
    input_of,
    network,
)

_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
"""The channels and the stride of each separable convolution."""


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """`image_shape` is in the order of `layout`."""
    net, channels = ImageLayers(layout), 32
    layouts = {"data_layout": layout, "kernel_layout": conv_kernel_layout(layout, is_depthwise=True)}
    x = net.conv(input_of(batch_size, image_shape, dtype), "conv_block_1_conv", channels, 3, 2)
    x = net.norm_relu(x, "conv_block_1_bn")
    for i, (wider, stride) in enumerate(_BLOCKS, 1):
        name, shape = (
            f"separable_conv_block_{i}",
            (channels, 1, 3, 3) if layout == "NCHW" else (3, 3, channels, 1),
        )
        weight = var(f"{name}_weight", shape=shape, dtype=dtype)
        x = conv2d(
            x, weight, strides=stride, padding=1, groups=channels, channels=channels, kernel_size=3, **layouts
        )
        x = net.conv(net.norm_relu(x, f"{name}_bn1"), f"{name}_conv2", wider, 1)
        x, channels = net.norm_relu(x, f"{name}_bn2"), wider
    return network(nn.softmax(dense_add_bias(net.averages(x), units=num_classes, name="fc")))


get_workload = workload_of(get_net)
