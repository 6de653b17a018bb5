"""Inception v3 (Szegedy et al., Rethinking the Inception Architecture), without its auxiliary head."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from baton.tvm.ir.expr import Function
from baton.tvm.relay import op
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    dense_add_bias,
    input_of,
    network,
)

_ROW, _COLUMN = (1, 7), (7, 1)


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 299, 299),
    dtype: str = "float32",
) -> Function:
    net, names = ImageLayers(), (f"conv{i}" for i in itertools.count())

    def tower(x: Any, *convs: tuple[Any, ...]) -> Any:
        """Each convolution is its channels and size, then maybe its stride and padding."""
        for conv, name in zip(convs, names, strict=False):
            x = net.norm_relu(net.conv(x, name, *conv), f"{name}_bn", epsilon=2e-5)
        return x

    def joined(*branches: Any) -> Any:
        return op.concatenate(branches, axis=1)

    def pooled(x: Any, channels: int) -> Any:
        return tower(nn.avg_pool2d(x, 3, 1, padding=1, count_include_pad=True), (channels, 1))

    def forked(x: Any) -> Any:
        return joined(tower(x, (384, (1, 3))), tower(x, (384, (3, 1))))

    x = tower(input_of(batch_size, image_shape, dtype), (32, 3, 2, 0), (32, 3, 1, 0), (64, 3))
    x = net.max_pool(tower(net.max_pool(x, 3, 2), (80, 1), (192, 3, 1, 0)), 3, 2)
    for n in (32, 64, 64):
        x = joined(
            tower(x, (64, 1)), tower(x, (48, 1), (64, 5)), tower(x, (64, 1), (96, 3), (96, 3)), pooled(x, n)
        )
    x = joined(tower(x, (384, 3, 2, 0)), tower(x, (64, 1), (96, 3), (96, 3, 2, 0)), net.max_pool(x, 3, 2))
    for n in (128, 160, 160, 192):
        once = tower(x, (n, 1), (n, _ROW), (192, _COLUMN))
        twice = tower(x, (n, 1), (n, _COLUMN), (n, _ROW), (n, _COLUMN), (192, _ROW))
        x = joined(tower(x, (192, 1)), once, twice, pooled(x, 192))
    wide = tower(x, (192, 1), (192, _ROW), (192, _COLUMN), (192, 3, 2, 0))
    x = joined(tower(x, (192, 1), (320, 3, 2, 0)), wide, net.max_pool(x, 3, 2))
    for _ in range(2):
        x = joined(
            tower(x, (320, 1)),
            forked(tower(x, (384, 1))),
            forked(tower(x, (448, 1), (384, 3))),
            pooled(x, 192),
        )
    return network(nn.softmax(dense_add_bias(net.averages(x), units=num_classes, name="fc1")))


get_workload = workload_of(get_net)
