"""`topi.nn`. A function that is not defined here or in its neighbours has the arguments of Relay's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton.tensor import require_one_of
from baton.tvm.relay.op import nn as relay_nn
from baton.tvm.relay.op.calling import call
from baton.tvm.te.tensor import Tensor
from baton.tvm.topi import convolution, image, normalization
from baton.tvm.topi.calling import all_on_tensors, on_tensors, renamed, require_plain_layout, shaped_as

globals().update(all_on_tensors(vars(relay_nn)))
globals().update(
    {name: getattr(part, name) for part in (convolution, normalization) for name in part.__all__}
)

relu, leaky_relu, softmax, fast_softmax, log_softmax = (
    renamed(globals()[name], "x") for name in ("relu", "leaky_relu", "softmax", "fast_softmax", "log_softmax")
)
prelu = renamed(globals()["prelu"], "x", "slope")
flatten = on_tensors(lambda data: call("nn.batch_flatten", data), "flatten")
add = on_tensors(lambda lhs, rhs: call("add", lhs, rhs), "add")


def _with_bias(product: Any, bias: Any) -> Any:
    return product if bias is None else call("add", product, call("cast_like", bias, product))


@on_tensors
def dense(
    data: Any,
    weight: Any,
    bias: Any = None,
    out_dtype: Any = None,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Any:
    require_plain_layout(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    return _with_bias(call("nn.dense", data, weight, out_dtype=out_dtype), bias)


@on_tensors
def matmul(
    tensor_a: Any,
    tensor_b: Any,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Any:
    require_plain_layout(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    sides = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return _with_bias(call("nn.matmul", tensor_a, tensor_b, out_dtype=out_dtype, **sides), bias)


def batch_matmul(
    tensor_a: Any,
    tensor_b: Any,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    require_plain_layout(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    product = on_tensors(relay_nn.batch_matmul)(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    return shaped_as(product, oshape, "oshape")


def dilate(data: Tensor, strides: Any, dilation_value: float = 0.0, name: str = "DilatedInput") -> Any:
    return on_tensors(relay_nn.dilate, name)(data, strides, dilation_value)


def mirror_pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    mode: str = "SYMMETRIC",
    name: str = "MirrorPadInput",
) -> Any:
    widths = convolution.paired(pad_before, pad_after or pad_before, data.ndim)
    return on_tensors(relay_nn.mirror_pad, name)(data, widths, mode)


@on_tensors
def space_to_batch_nd(
    data: Any, block_shape: Any, pad_before: Any, pad_after: Any, pad_value: float = 0.0
) -> Any:
    widths = convolution.paired(pad_before, pad_after, len(block_shape))
    return relay_nn.space_to_batch_nd(data, block_shape, widths, pad_value)


@on_tensors
def batch_to_space_nd(data: Any, block_shape: Any, crop_begin_list: Any, crop_end_list: Any) -> Any:
    crops = convolution.paired(crop_begin_list, crop_end_list, len(block_shape))
    return relay_nn.batch_to_space_nd(data, block_shape, crops)


def upsampling(
    data: Tensor,
    scale_h: Any,
    scale_w: Any,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Any = None,
) -> Any:
    if output_shape:
        return _resized_to(
            output_shape, data, layout, method, "align_corners" if align_corners else "asymmetric"
        )
    return on_tensors(relay_nn.upsampling)(data, scale_h, scale_w, layout, method, align_corners)


def upsampling3d(
    data: Tensor,
    scale_d: Any,
    scale_h: Any,
    scale_w: Any,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
    output_shape: Any = None,
) -> Any:
    sampling = layout, method, coordinate_transformation_mode
    if output_shape:
        return _resized_to(output_shape, data, *sampling)
    return on_tensors(relay_nn.upsampling3d)(data, scale_d, scale_h, scale_w, *sampling)


def _resized_to(shape: Any, data: Tensor, layout: str, method: str, coordinates: str) -> Any:
    """An upsampling that is given the shape of its result takes its size from that, not from its scales."""
    size = [shape[layout.index(axis)] for axis in "DHW" if axis in layout]
    resize = image.resize2d if len(size) == 2 else image.resize3d
    method = method.removeprefix("bi").removeprefix("tri")
    return resize(data, None, size, layout, method, coordinates, output_shape=shape)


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
