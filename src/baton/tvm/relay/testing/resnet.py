"""ResNet with pre-activation (He et al., Identity Mappings in Deep Residual Networks)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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

_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}
_EPSILON = 2e-5


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: object,  # TVM accepts other keywords, and reads none of them.
) -> Function:
    """`image_shape` is in the order of `layout`. An image of 32 rows or fewer is not shrunk at the start."""
    net, rows = ImageLayers(layout), image_shape[1]
    units, stem, is_bottleneck = _plan(num_layers, rows)
    x = net.norm(input_of(batch_size, image_shape, dtype), "bn_data", epsilon=_EPSILON, scale=False)
    if rows <= 32:
        x = net.conv(x, "conv0", stem, 3)
    else:
        x = net.max_pool(net.norm_relu(net.conv(x, "conv0", stem, 7, 2), "bn0", epsilon=_EPSILON), 3, 2, 1)
    for stage, count in enumerate(units):
        width = stem << stage
        convs = [(width, 1), (width, 3), (4 * width, 1)] if is_bottleneck else [(width, 3), (width, 3)]
        for unit in range(count):
            stride = 2 if stage and not unit else 1
            x = _unit(net, x, f"stage{stage + 1}_unit{unit + 1}", convs, stride, projects=not unit)
    features = net.averages(net.norm_relu(x, "bn1", epsilon=_EPSILON))
    return network(nn.softmax(dense_add_bias(features, units=num_classes, name="fc1")))


def _plan(num_layers: int, rows: int) -> tuple[Sequence[int], int, bool]:
    """The units in each stage, the first stage's width, and whether the units are bottlenecks."""
    is_bottleneck = num_layers >= 164
    count, rest = divmod(num_layers - 2, 9 if is_bottleneck else 6)
    if count > 0 and not rest and (rows <= 28 or num_layers not in _UNITS):
        return (count,) * 3, 16, is_bottleneck  # The paper's networks for CIFAR.
    return choose("num_layers, unless it is 6n + 2,", num_layers, _UNITS), 64, num_layers >= 50


def _unit(
    net: ImageLayers, x: Any, name: str, convs: list[tuple[int, int]], stride: int, projects: bool
) -> Any:
    shortcut = x
    for i, (channels, size) in enumerate(convs, 1):
        x = net.norm_relu(x, f"{name}_bn{i}", epsilon=_EPSILON)
        if i == 1 and projects:
            shortcut = net.conv(x, f"{name}_sc", convs[-1][0], 1, stride)
        x = net.conv(x, f"{name}_conv{i}", channels, size, stride if i == 1 else 1)
    return x + shortcut


get_workload = workload_of(get_net)
