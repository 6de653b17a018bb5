"""The convolutions of `topi.nn`, and their padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton.base.span import here
from baton.tensor import require, require_one_of
from baton.tvm.error import TVMTypeError
from baton.tvm.relay.op import nn as relay_nn
from baton.tvm.relay.op.calling import as_operand, call
from baton.tvm.te.tensor import Tensor, labels
from baton.tvm.tir.reduction import listed
from baton.tvm.topi.calling import on_tensors, require_plain_layout

__all__ = """
    conv1d conv1d_ncw conv1d_nwc conv2d conv2d_hwcn conv2d_nchw conv2d_nhwc conv2d_transpose_nchw conv3d_ncdhw
    conv3d_ndhwc depthwise_conv2d_nchw depthwise_conv2d_nhwc get_pad_tuple group_conv2d_nchw group_conv2d_nhwc
    pad
""".split()  # noqa: SIM905


def paired(before: Any, after: Any, count: int) -> list[tuple[Any, Any]]:
    """topi has a list for each end of the axes, where Relay has a pair for each axis."""
    require(len(before) == len(after) == count, f"there must be {count} values for each end of the axes")
    return list(zip(before, after, strict=True))


def pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Any = None,
) -> Any:
    widths = paired(pad_before, pad_after or pad_before, data.ndim)
    result = on_tensors(relay_nn.pad, name)(data, widths, as_operand(pad_value, data.dtype))
    labels[result.tensor] = {"attrs": dict(attrs or {})}
    return result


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


def _layouts(data_layout: str, kernel_layout: str) -> tuple[str, str]:
    spatial = "".join(axis for axis in "DHW" if axis in data_layout)
    return data_layout, kernel_layout or (f"OI{spatial}" if data_layout[1] == "C" else f"{spatial}IO")


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    *,
    layout: str | None = None,
) -> Any:
    """`layout` is the old name of `data_layout`."""
    layouts = _layouts(layout or data_layout, kernel_layout)
    return _convolve(input, filter, padding, dilation, layouts, strides=strides, out_dtype=out_dtype)


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: Any = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    *,
    layout: str | None = None,
) -> Any:
    """`layout` is the old name of `data_layout`, which once stood in the place of `groups`."""
    if isinstance(groups, str):
        problem = f"the sixth parameter of conv1d is groups, so it cannot be {groups!r}"
        raise TVMTypeError(problem, span=here(), hint=f"write `data_layout={groups!r}`")
    attrs = {"strides": strides, "groups": groups, "out_dtype": out_dtype}
    return _convolve(data, kernel, padding, dilation, _layouts(layout or data_layout, kernel_layout), **attrs)


def _conv1d_in(data_layout: str) -> Callable[..., Any]:
    def convolve(
        data: Tensor,
        kernel: Tensor,
        strides: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        out_dtype: Any = None,
    ) -> Any:
        return conv1d(data, kernel, strides, padding, dilation, 1, data_layout, out_dtype=out_dtype)

    return convolve


conv1d_ncw, conv1d_nwc = _conv1d_in("NCW"), _conv1d_in("NWC")


def _convolution_in(*layouts: str) -> Callable[..., Any]:
    def convolve(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
    ) -> Any:
        return _convolve(Input, Filter, padding, dilation, layouts, strides=stride, out_dtype=out_dtype)

    return convolve


conv2d_nchw, conv2d_hwcn = _convolution_in("NCHW", "OIHW"), _convolution_in("HWCN", "HWIO")


def conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = "float32",
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Any:
    require_plain_layout(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    return group_conv2d_nhwc(Input, Filter, stride, padding, dilation, 1, out_dtype)


def _grouped_in(*layouts: str) -> Callable[..., Any]:
    def convolve(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int = 1,
        out_dtype: Any = None,
    ) -> Any:
        return _convolve(
            Input, Filter, padding, dilation, layouts, strides=stride, groups=groups, out_dtype=out_dtype
        )

    return convolve


group_conv2d_nchw, group_conv2d_nhwc = _grouped_in("NCHW", "OIHW"), _grouped_in("NHWC", "HWIO")
conv3d_ncdhw = _grouped_in("NCDHW", "OIDHW")


def conv3d_ndhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
    out_dtype: Any = "float32",
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_origin_shape: Any = None,
) -> Any:
    require_plain_layout(auto_scheduler_rewritten_layout, meta_schedule_origin_shape)
    return _grouped_in("NDHWC", "DHWIO")(Input, Filter, stride, padding, dilation, groups, out_dtype)


@on_tensors
def conv2d_transpose_nchw(
    Input: Any, Filter: Any, strides: Any, padding: Any, out_dtype: Any = None, output_padding: Any = (0, 0)
) -> Any:
    window = {"strides": strides, "padding": get_pad_tuple(padding, Filter.native.shape[2:])}
    return call(
        "nn.conv2d_transpose", Input, Filter, **window, output_padding=output_padding, out_dtype=out_dtype
    )


def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: Any = None,
) -> Any:
    """The filter is [height, width, channels, multiplier]."""
    attrs = {"strides": stride, "groups": Input.shape[-1], "out_dtype": out_dtype}
    return _convolve(Input, Filter, padding, dilation, ("NHWC", kernel_layout), **attrs)


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Any:
    """The filter is [channels, multiplier, height, width]."""
    return group_conv2d_nchw(Input, Filter, stride, padding, dilation, Filter.shape[0], out_dtype)
