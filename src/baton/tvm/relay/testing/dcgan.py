"""DCGAN's generator (Radford et al., 2015)."""

from __future__ import annotations

from collections.abc import Sequence

from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.ir.expr import Function, var
from baton.tvm.relay import op
from baton.tvm.relay.op import nn
from baton.tvm.relay.testing.init import workload_of
from baton.tvm.relay.testing.layers import (
    ImageLayers,
    conv2d_transpose,
    input_of,
    network,
)


def get_net(
    batch_size: int = 1,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """From `random_len` numbers to an image. `oshape` is its channels, rows and columns, in either layout."""
    net, (colours, rows, columns) = ImageLayers(layout), oshape
    if rows % 16 or columns % 16:
        raise TVMValueError(f"the image's sides must be multiples of 16, unlike {oshape}", span=here())
    seed = {"N": -1, "C": 8 * ngf, "H": rows // 16, "W": columns // 16}
    units = seed["C"] * seed["H"] * seed["W"]
    x = nn.relu(nn.dense(input_of(batch_size, [random_len], dtype), var("dense_1_weight"), units))
    x = op.reshape(x, [seed[axis] for axis in layout])
    doubling = {"kernel_size": 4, "strides": 2, "padding": 1, "data_layout": layout}
    for i, channels in enumerate([4 * ngf, 2 * ngf, ngf], 2):
        x = net.norm_relu(conv2d_transpose(x, name=f"g{i}_deconv", channels=channels, **doubling), f"g{i}_bn")
    return network(op.tanh(conv2d_transpose(x, name="g5_deconv", channels=colours, **doubling)))


get_workload = workload_of(get_net)
