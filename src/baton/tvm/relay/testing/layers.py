"""Layers that make variables for their own weights, called `NAME_weight` and so on. Inference types them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.ir.expr import Function, var
from baton.tvm.ir.module import IRModule
from baton.tvm.relay.op import nn


def conv2d(data: Any, weight: Any = None, *, name: str = "conv", **attrs: Any) -> Any:
    return nn.conv2d(data, weight or var(f"{name}_weight"), **attrs)


def conv3d(data: Any, weight: Any = None, *, name: str = "conv", **attrs: Any) -> Any:
    return nn.conv3d(data, weight or var(f"{name}_weight"), **attrs)


def conv2d_transpose(data: Any, weight: Any = None, *, name: str = "conv", **attrs: Any) -> Any:
    return nn.conv2d_transpose(data, weight or var(f"{name}_weight"), **attrs)


def batch_norm_infer(
    data: Any,
    gamma: Any = None,
    beta: Any = None,
    moving_mean: Any = None,
    moving_var: Any = None,
    *,
    name: str = "bn",
    **attrs: Any,
) -> Any:
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    return nn.batch_norm(data, *(x or var(f"{name}_{role}") for role, x in given.items()), **attrs)[0]


def dense_add_bias(
    data: Any,
    weight: Any = None,
    bias: Any = None,
    units: int | None = None,
    *,
    name: str = "fc",
    **attrs: Any,
) -> Any:
    product = nn.dense(data, weight or var(f"{name}_weight"), units, **attrs)
    return nn.bias_add(product, bias or var(f"{name}_bias"), axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    if data_layout not in ("NCHW", "NHWC"):
        raise TVMValueError(f"the layout must be 'NCHW' or 'NHWC', not {data_layout!r}", span=here())
    return "OIHW" if data_layout == "NCHW" else "HWOI" if is_depthwise else "HWIO"


class ImageLayers:
    """What the workloads are written in: layers for one layout, whose padding is by default half a window."""

    def __init__(self, layout: str = "NCHW") -> None:
        self.layout, self._kernel_layout, self._axis = layout, conv_kernel_layout(layout), layout.index("C")

    def conv(self, x: Any, name: str, channels: int, size: Any, stride: int = 1, pad: Any = None) -> Any:
        size = (size, size) if isinstance(size, int) else size
        window = {
            "kernel_size": size,
            "strides": stride,
            "padding": [n // 2 for n in size] if pad is None else pad,
        }
        layouts = {"data_layout": self.layout, "kernel_layout": self._kernel_layout}
        return conv2d(x, name=name, channels=channels, **window, **layouts)

    def bias(self, x: Any, name: str) -> Any:
        return nn.bias_add(x, var(f"{name}_bias"), self._axis)

    def conv_relu(self, x: Any, name: str, *shape: Any, **window: Any) -> Any:
        return nn.relu(self.bias(self.conv(x, name, *shape, **window), name))

    def norm(self, x: Any, name: str, **attrs: Any) -> Any:
        return batch_norm_infer(x, name=name, axis=self._axis, **attrs)

    def norm_relu(self, x: Any, name: str, **attrs: Any) -> Any:
        return nn.relu(self.norm(x, name, **attrs))

    def max_pool(self, x: Any, size: int, stride: int, pad: int = 0) -> Any:
        return nn.max_pool2d(x, size, stride, padding=pad, layout=self.layout)

    def averages(self, x: Any) -> Any:
        """Of each channel, as [batch, channels]."""
        return nn.batch_flatten(nn.global_avg_pool2d(x, self.layout))


def input_of(batch_size: int, shape: Sequence[int], dtype: str) -> Any:
    return var("data", shape=(batch_size, *shape), dtype=dtype)


def network(result: Any) -> Function:
    """A function of every variable that `result` uses."""
    return IRModule.from_expr(result)["main"]  # type: ignore[no-any-return]


def choose(what: str, key: Any, choices: dict[Any, Any]) -> Any:
    if key not in choices:
        raise TVMValueError(f"{what} must be one of {list(choices)}, not {key!r}", span=here())
    return choices[key]
