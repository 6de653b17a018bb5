"""`topi.nn`. A function that is not defined here has the arguments of Relay's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton.tensor import require, require_one_of
from baton.tvm.relax.op import nn as relax_nn
from baton.tvm.relay.op import nn as relay_nn
from baton.tvm.relay.op.calling import as_operand, call
from baton.tvm.te.tensor import Tensor
from baton.tvm.tir.reduction import listed
from baton.tvm.topi.calling import all_on_tensors, on_tensors

globals().update(all_on_tensors(vars(relay_nn)))

flatten = on_tensors(lambda data: call("nn.batch_flatten", data), "flatten")
add = on_tensors(lambda lhs, rhs: call("add", lhs, rhs), "add")


def _with_bias(product: Any, bias: Any) -> Any:
    return product if bias is None else call("add", product, call("cast_like", bias, product))


@on_tensors
def dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Any:
    return _with_bias(call("nn.dense", data, weight, out_dtype=out_dtype), bias)


@on_tensors
def matmul(
    tensor_a: Any,
    tensor_b: Any,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    sides = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return _with_bias(call("nn.matmul", tensor_a, tensor_b, out_dtype=out_dtype, **sides), bias)


@on_tensors
def batch_matmul(
    tensor_a: Any,
    tensor_b: Any,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    sides = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return call("nn.batch_matmul", tensor_a, tensor_b, out_dtype=out_dtype, **sides)


def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Any:
    shift = gamma if beta is None else beta
    return on_tensors(relax_nn.layer_norm)(data, gamma, shift, axis, epsilon, center=beta is not None)


rms_norm = on_tensors(
    lambda data, weight, axis, epsilon=1e-5: relax_nn.rms_norm(data, weight, axis, epsilon), "rms_norm"
)


def pad(
    data: Tensor, pad_before: Any, pad_after: Any = None, pad_value: Any = 0.0, name: str = "PadInput"
) -> Any:
    ends = list(pad_before), list(pad_after or pad_before)
    require(
        len(ends[0]) == len(ends[1]) == data.ndim, f"the padding must have {data.ndim} values for each end"
    )
    widths = list(zip(*ends, strict=True))
    return on_tensors(relay_nn.pad, name)(data, widths, as_operand(pad_value, data.dtype))


def get_pad_tuple(padding: Any, kernel: Sequence[int]) -> tuple[int, ...]:
    """The padding before each axis and then that after each, from numbers, "VALID" or "SAME"."""
    if isinstance(padding, str):
        require_one_of("padding", padding, ("VALID", "SAME"))
        totals = [int(size) - 1 if padding == "SAME" else 0 for size in kernel]
        return *((total + 1) // 2 for total in totals), *(total // 2 for total in totals)
    given, count = tuple(map(int, listed(padding))), 2 * len(kernel)
    require(
        len(given) in (1, len(kernel), count), f"the padding {list(given)} does not fit {len(kernel)} axes"
    )
    return given * (count // len(given))


def _convolve(
    data: Tensor, kernel: Tensor, padding: Any, dilation: Any, layouts: Sequence[str], **attrs: Any
) -> Any:
    """Padding is a stage of its own, as schedules that are written for TVM expect."""
    (data_layout, kernel_layout), rank = layouts, len(layouts[0]) - 2
    require(data.ndim == kernel.ndim == rank + 2, f"the data and the filter must have rank {rank + 2}")
    spatial = [axis for axis in data_layout if axis not in "NC"]
    steps = listed(dilation) * (rank // len(listed(dilation)))
    window = [
        (kernel.shape[kernel_layout.index(axis)] - 1) * step + 1
        for axis, step in zip(spatial, steps, strict=True)
    ]
    widths = get_pad_tuple(padding, window)
    before, after = [
        [end[spatial.index(axis)] if axis in spatial else 0 for axis in data_layout]
        for end in (widths[:rank], widths[rank:])
    ]
    convolve = on_tensors(getattr(relay_nn, f"conv{rank}d"), f"conv{rank}d_{data_layout.lower()}")
    padded = pad(data, before, after, name="pad_temp")
    return convolve(
        padded, kernel, dilation=steps, data_layout=data_layout, kernel_layout=kernel_layout, **attrs
    )


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    layout: str | None = None,
) -> Any:
    """`layout` is the old name of `data_layout`."""
    data_layout = layout or data_layout
    layouts = data_layout, kernel_layout or ("OIHW" if data_layout == "NCHW" else "HWIO")
    return _convolve(input, filter, padding, dilation, layouts, strides=strides, out_dtype=out_dtype)


def _convolution_in(*layouts: str) -> Callable[..., Any]:
    def convolve(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
    ) -> Any:
        return _convolve(Input, Filter, padding, dilation, layouts, strides=stride, out_dtype=out_dtype)

    return convolve


conv2d_nchw, conv2d_nhwc = _convolution_in("NCHW", "OIHW"), _convolution_in("NHWC", "HWIO")
conv2d_hwcn = _convolution_in("HWCN", "HWIO")


def group_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
) -> Any:
    return _convolve(
        Input, Filter, padding, dilation, ("NCHW", "OIHW"), strides=stride, groups=groups, out_dtype=out_dtype
    )


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Any:
    """The filter is [channels, multiplier, height, width]."""
    return group_conv2d_nchw(Input, Filter, stride, padding, dilation, Filter.shape[0], out_dtype)


def _pool_name(pool_type: str, template: str) -> str:
    require_one_of("pool_type", pool_type, ("max", "avg"))
    return template.format(pool_type)


def _pooling(rank: int, usual_layout: str) -> Callable[..., Any]:
    def pool(
        data: Any,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = usual_layout,
        count_include_pad: bool = True,
    ) -> Any:
        window = {"pool_size": kernel, "strides": stride, "dilation": dilation, "padding": padding}
        counting = {"count_include_pad": count_include_pad} if pool_type == "avg" else {}
        name = _pool_name(pool_type, f"nn.{{}}_pool{rank}d")
        return call(name, data, **window, **counting, layout=layout, ceil_mode=ceil_mode)

    return on_tensors(pool)


pool1d, pool2d, pool3d = _pooling(1, "NCW"), _pooling(2, "NCHW"), _pooling(3, "NCDHW")


def pool(
    data: Tensor, kernel: Any, stride: Any, padding: Any, pool_type: str, *args: Any, **kwargs: Any
) -> Any:
    """The old spelling, which has no dilation."""
    return pool2d(data, kernel, stride, 1, padding, pool_type, *args, **kwargs)


@on_tensors
def global_pool(data: Any, pool_type: str, layout: str = "NCHW") -> Any:
    return call(_pool_name(pool_type, "nn.global_{}_pool2d"), data, layout=layout)


@on_tensors
def adaptive_pool(data: Any, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    return call(_pool_name(pool_type, "nn.adaptive_{}_pool2d"), data, output_size=output_size, layout=layout)
