"""`relax.op.nn`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton import ops
from baton.frontends.relay.ops.arguments import as_tuple
from baton.graph import Node, constant
from baton.tensor import axes_of, require
from baton.tvm.relax.op.defining import operator, relay


@operator("nn.relu")
def relu(data: Node) -> Node:
    return ops.relu(data)


@operator("nn.leakyrelu")
def leakyrelu(data: Node, alpha: float = 0.01) -> Node:
    return ops.leaky_relu(data, alpha=alpha)


@operator("nn.gelu")
def gelu(data: Node) -> Node:
    return ops.gelu(data)


@operator("nn.gelu_tanh")
def gelu_tanh(data: Node) -> Node:
    return ops.gelu(data, approximate=True)


@operator("nn.silu")
def silu(data: Node) -> Node:
    return ops.multiply(data, ops.sigmoid(data))


@operator("nn.softmax")
def softmax(data: Node, axis: int = -1) -> Node:
    return ops.softmax(data, axis=axis)


@operator("nn.log_softmax")
def log_softmax(data: Node, axis: int = -1) -> Node:
    return ops.log_softmax(data, axis=axis)


@operator("nn.dropout")
def dropout(data: Node, rate: float = 0.5) -> Node:
    return relay("nn.dropout", data, rate=rate)


@operator("nn.pad")
def pad(data: Node, pad_width: Any, pad_value: float = 0.0, pad_mode: str = "constant") -> Node:
    """The widths are before and after the first axis, then the second, and so on."""
    pairs = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    return relay("nn.pad", data, pad_value, pad_width=pairs, pad_mode=pad_mode)


def _spread(parameter: Node, data: Node, axes: Any) -> Node:
    """A parameter for `axes`, shaped to broadcast against `data`."""
    own = axes_of(as_tuple(axes), data.rank)
    require(parameter.rank == len(own), f"{len(own)} axes need parameters of that rank, not {parameter.rank}")
    in_order = ops.transpose(parameter, axes=sorted(range(len(own)), key=own.__getitem__))
    return ops.unsqueeze(in_order, axes=[axis for axis in range(data.rank) if axis not in own])


@operator("nn.layer_norm")
def layer_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    factor = _spread(gamma, data, axes) if scale else constant(1, data.dtype)
    shift = _spread(beta, data, axes) if center else constant(0, data.dtype)
    return ops.layer_norm(data, factor, shift, axes=as_tuple(axes), epsilon=epsilon)


@operator("nn.rms_norm")
def rms_norm(data: Node, weight: Node, axes: Any = -1, epsilon: float = 1e-5) -> Node:
    return ops.rms_norm(data, _spread(weight, data, axes), axes=as_tuple(axes), epsilon=epsilon)


@operator("nn.batch_norm")
def batch_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    moving_mean: Node,
    moving_var: Node,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
) -> Node:
    """For inference: it normalises by the moving statistics, and gives them back."""
    operands = data, gamma, beta, moving_mean, moving_var
    return relay("nn.batch_norm", *operands, axis=axis, epsilon=epsilon, center=center, scale=scale)


@operator("nn.group_norm")
def group_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    covered = sorted(axes_of([0, channel_axis, *as_tuple(axes)], data.rank))
    require(covered == list(range(data.rank)), "axes must be all but those of the batch and the channels")
    options = {"epsilon": epsilon, "center": center, "scale": scale}
    return relay("nn.group_norm", data, gamma, beta, num_groups=num_groups, axis=channel_axis, **options)


def _windowed(space: str) -> dict[str, Callable[..., Any]]:
    """The convolutions and pools over the spatial axes that have these letters."""
    rank, usual = len(space), f"NC{space}"

    @operator(f"nn.conv{rank}d")
    def conv(
        data: Node,
        weight: Node,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = usual,
        kernel_layout: str = f"OI{space}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Node:
        window = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
        layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_layout": out_layout or ""}
        return relay(f"nn.conv{rank}d", data, weight, **window, **layouts, out_dtype=out_dtype)

    @operator(f"nn.conv{rank}d_transpose")
    def conv_transpose(
        data: Node,
        weight: Node,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = usual,
        kernel_layout: str = f"IO{space}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Node:
        window = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
        layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_layout": out_layout or ""}
        name = f"nn.conv{rank}d_transpose"
        return relay(
            name, data, weight, **window, **layouts, output_padding=output_padding, out_dtype=out_dtype
        )

    def pooling(name: str) -> Callable[..., Any]:
        @operator(name)
        def pool(
            data: Node,
            pool_size: Any = 1,
            strides: Any = 1,
            padding: Any = 0,
            dilation: Any = 1,
            ceil_mode: bool = False,
            count_include_pad: bool = False,
            layout: str = usual,
            out_layout: str | None = None,
        ) -> Node:
            window = {"pool_size": pool_size, "strides": strides, "padding": padding, "dilation": dilation}
            window |= {"count_include_pad": count_include_pad} if "avg" in name else {}
            return relay(
                name, data, **window, ceil_mode=ceil_mode, layout=layout, out_layout=out_layout or ""
            )

        return pool

    @operator(f"nn.adaptive_avg_pool{rank}d")
    def adaptive(
        data: Node, output_size: Any = None, layout: str = usual, out_layout: str | None = None
    ) -> Node:
        name = f"nn.adaptive_avg_pool{rank}d"
        return relay(name, data, output_size=output_size, layout=layout, out_layout=out_layout or "")

    pools = [pooling(f"nn.{kind}_pool{rank}d") for kind in ("max", "avg")]
    return {f.__name__: f for f in (conv, conv_transpose, adaptive, *pools)}


for _space in ("W", "HW", "DHW"):
    globals().update(_windowed(_space))
