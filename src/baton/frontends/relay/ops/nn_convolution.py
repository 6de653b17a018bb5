"""The convolutions of `relay.nn`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array
from baton.frontends.relay.ops.geometry import (
    RANKS,
    Ints,
    per_axis,
    permutation,
    placement,
    plain,
    relaid,
    relayout,
    under_windows,
    window_of,
)
from baton.frontends.relay.ops.nn_operands import in_out_dtype, parameters_of_shape, with_out_dtype
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import ANY, Node, TensorType, f16, f32, i8, rejected, sample, u8
from baton.ops.sampling import deformable_conv_reference
from baton.scalar import Extent
from baton.tensor import dims, require, require_equal, require_shape, show


def _weight_shape(
    data: TensorType,
    leading: str,
    *,
    channels: int | None,
    kernel_size: Ints | None,
    groups: int,
    **attrs: Any,
) -> list[Extent] | None:
    if channels is None or kernel_size is None:
        return None
    layout = attrs["data_layout"]
    rank = len(dims(data, rank=len(layout))) - 2
    inputs = data.shape[permutation(layout, plain(rank))[1]]
    require(groups > 0, f"groups must be positive, not {groups}")
    whole, grouped = (channels, inputs) if leading == "OI" else (inputs, channels)
    shape = [whole, ANY if grouped is ANY else grouped // groups, *per_axis("kernel_size", kernel_size, rank)]
    return [shape[axis] for axis in permutation(plain(rank, leading), attrs["kernel_layout"])]


def _check_declared(filters: Extent, w: Node, channels: int | None, kernel_size: Ints | None) -> None:
    if channels is not None:
        require_equal(filters, channels, f"channels is {channels} but the weight gives {filters}")
    if kernel_size is not None:
        size = per_axis("kernel_size", kernel_size, w.rank - 2)
        for actual, declared in zip(w.shape[2:], size, strict=True):
            require_equal(
                actual, declared, f"kernel_size is {show(size)} but the weight has {show(w.shape[2:])}"
            )


def _one_filter_a_row(w: Node, channels: Extent, groups: int) -> Node:
    """A depthwise weight may also be [channels, multiplier, ...]."""
    rows, depth, *size = w.shape
    stacked = scalar.all_of(
        [groups > 1, scalar.equal(channels, groups), scalar.equal(rows, groups), depth > 1]
    )
    if stacked is scalar.FALSE:
        return w
    return ops.reshape(
        w, shape=(scalar.select(stacked, rows * depth, rows), scalar.select(stacked, 1, depth), *size)
    )


def _in_plain_layouts(formula: Any, leading: str = "OI") -> Any:
    """For references: `formula(x, w, window, ...)` in the core's layouts. The weight is the last operand."""

    @with_out_dtype
    def reference(x: Array, *rest: Array, data_layout: str, kernel_layout: str, **attrs: Any) -> Array:
        rank = x.ndim - 2
        w = relaid(rest[-1], kernel_layout, plain(rank, leading))
        window = window_of(w.shape[2:], attrs["strides"], attrs["padding"], attrs["dilation"])
        images = [relaid(image, data_layout, plain(rank)) for image in (x, *rest[:-1])]
        return relaid(formula(*images, w, window, **attrs), plain(rank), attrs["out_layout"] or data_layout)

    return reference


def _columns(x: Array, window: Any, groups: int) -> tuple[Array, tuple[int, ...]]:
    """For references: [n, groups, what one filter reads, places], and the shape of the places."""
    under, rank = under_windows(x, window, 0), x.ndim - 2
    places, depth = under.shape[2 : 2 + rank], x.shape[1] // groups * math.prod(window.size)
    taps_first = np.moveaxis(under, range(2, 2 + rank), range(-rank, 0))
    return taps_first.reshape(len(x), groups, depth, math.prod(places)), places


def _conv_reference(x: Array, w: Array, window: Any, *, groups: int, **_: Any) -> Array:
    columns, places = _columns(x, window, groups)
    # Depthwise weights may be [channels, multiplier, ...].
    filters = w.size // (groups * columns.shape[2]) if w.size else len(w) // groups
    products = w.reshape(groups, filters, columns.shape[2]) @ columns
    return np.asarray(products.reshape(len(x), groups * products.shape[2], *places))


def _transpose_reference(
    x: Array, w: Array, window: Any, *, groups: int, output_padding: Ints, **_: Any
) -> Array:
    extra = per_axis("output_padding", output_padding, x.ndim - 2)
    assert ops.conv_transpose.reference is not None
    return np.asarray(
        ops.conv_transpose.reference(x, w, groups=groups, output_padding=extra, **placement(window))
    )


def _define_convolutions(rank: int) -> None:
    ones, zeros, image, size = (1,) * rank, (0,) * rank, (5, 4, 6)[-rank:], (2, 3, 3)[-rank:]
    usual, space = plain(rank), plain(rank, "")
    last, oi, io = f"N{space}C", plain(rank, "OI"), plain(rank, "IO")
    x, w = f32[1, 2, *image], f32[2, 2, *size]
    common = [
        sample(x, w, padding=1, channels=2, kernel_size=size),
        sample(f32["n", 2, *image], w, strides=2, padding=(2, *zeros[1:], *ones), dilation=(*ones[1:], 2)),
        sample(
            f16[1, *image, 2], f16[*size, 2, 2], data_layout=last, kernel_layout=f"{space}IO", padding=ones
        ),
        sample(u8[1, 2, *image], i8[2, 2, *size], out_dtype="int32", out_layout=last),
        rejected(x, f16[2, 2, *size], match="one dtype"),
        rejected(x, w, channels=3, match="channels is 3"),
        rejected(x, w, kernel_size=1, match="kernel_size is"),
        rejected(x, w, padding=(1,) * 5, match="padding has 5 entries"),
        rejected(x, w, data_layout=f"{usual}4c", match="same letters"),
        rejected(f32[1, 3, *image], w, match="3 channels"),
    ]

    @composite(
        name=f"nn.conv{rank}d",
        reference=_in_plain_layouts(_conv_reference),
        infer=parameters_of_shape(functools.partial(_weight_shape, leading="OI")),
        samples=[
            *common,
            sample(f32[1, 4, *image], w, groups=2),
            sample(x, f32[6, 1, *size], groups=2),
            sample(
                f32[1, *image, 2], f32[*size, 2, 3], groups=2, data_layout=last, kernel_layout=f"{space}OI"
            ),
        ],
    )
    def conv(
        data: Node,
        weight: Node,
        *,
        strides: Ints = ones,
        padding: Ints = zeros * 2,
        dilation: Ints = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = usual,
        kernel_layout: str = oi,
        out_layout: str = "",
        out_dtype: str | None = "",
    ) -> Node:
        """Correlate `data` with the filters `weight`, padding with zeros."""
        x, w = in_out_dtype(
            out_dtype, relayout(data, data_layout, usual), relayout(weight, kernel_layout, oi)
        )
        w = _one_filter_a_row(w, x.shape[1], groups)
        _check_declared(w.shape[0], w, channels, kernel_size)
        y = ops.conv(x, w, groups=groups, **placement(window_of(w.shape[2:], strides, padding, dilation)))
        return relayout(y, usual, out_layout or data_layout)

    @composite(
        name=f"nn.conv{rank}d_transpose",
        reference=_in_plain_layouts(_transpose_reference, "IO"),
        infer=parameters_of_shape(functools.partial(_weight_shape, leading="IO")),
        samples=[*common, sample(x, f32[2, 3, *size], groups=2, channels=6, strides=3, output_padding=1)],
    )
    def conv_transpose(
        data: Node,
        weight: Node,
        *,
        strides: Ints = ones,
        padding: Ints = zeros * 2,
        dilation: Ints = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = usual,
        kernel_layout: str = io,
        out_layout: str = "",
        output_padding: Ints = zeros,
        out_dtype: str | None = "",
    ) -> Node:
        """Add up a copy of `weight` for each pixel of `data`: the gradient of a convolution's input."""
        x, w = in_out_dtype(
            out_dtype, relayout(data, data_layout, usual), relayout(weight, kernel_layout, io)
        )
        _check_declared(w.shape[1] * groups, w, channels, kernel_size)
        window = window_of(w.shape[2:], strides, padding, dilation)
        extra = per_axis("output_padding", output_padding, rank)
        y = ops.conv_transpose(x, w, groups=groups, output_padding=extra, **placement(window))
        return relayout(y, usual, out_layout or data_layout)


for _rank in RANKS:
    _define_convolutions(_rank)


def _deformable_reference(x: Array, offset: Array, w: Array, window: Any, **attrs: Any) -> Array:
    groups = {"groups": attrs["groups"], "offset_groups": attrs["deformable_groups"]}
    return deformable_conv_reference(x, w, offset, **groups, **placement(window))


@composite(
    name="nn.deformable_conv2d",
    reference=_in_plain_layouts(_deformable_reference),
    infer=parameters_of_shape(functools.partial(_weight_shape, leading="OI"), first=2),
    samples=[
        sample(f32[1, 4, 3, 4], f32[1, 36, 3, 4], f32[2, 2, 3, 3], padding=1, deformable_groups=2, groups=2),
        sample(f32[2, 3, 4, 2], f32[2, 2, 3, 8], f32[2, 2, 2, 3], data_layout="NHWC", kernel_layout="HWIO"),
        rejected(f32[1, 2, 3, 4], f32[1, 4, 2, 3], f32[2, 2, 2, 2], match="offsets has shape"),
    ],
)
def deformable_conv2d(
    data: Node,
    offset: Node,
    weight: Node,
    *,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    dilation: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Ints | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str | None = "",
) -> Node:
    """A convolution whose taps are moved by `offset`, which has a channel for each tap's y and x."""
    images = [relayout(image, data_layout, "NCHW") for image in (data, offset)]
    x, offset, w = in_out_dtype(out_dtype, *images, relayout(weight, kernel_layout, "OIHW"))
    _check_declared(w.shape[0], w, channels, kernel_size)
    window = window_of(w.shape[2:], strides, padding, dilation)
    y = ops.deformable_conv(x, w, offset, groups=groups, offset_groups=deformable_groups, **placement(window))
    return relayout(y, "NCHW", out_layout or data_layout)


@with_out_dtype
def _backward_weight_reference(grad: Array, data: Array, *, groups: int, **attrs: Any) -> Array:
    grad, x = relaid(grad, attrs["grad_layout"], "NCHW"), relaid(data, attrs["data_layout"], "NCHW")
    size = per_axis("kernel_size", attrs["kernel_size"], 2)
    columns, _ = _columns(x, window_of(size, attrs["strides"], attrs["padding"], attrs["dilation"]), groups)
    rows = grad.reshape(len(x), groups, grad.shape[1] // groups, columns.shape[3])
    total = (rows @ columns.swapaxes(2, 3)).sum(0)
    return relaid(total.reshape(grad.shape[1], x.shape[1] // groups, *size), "OIHW", attrs["kernel_layout"])


@composite(
    name="nn.conv2d_backward_weight",
    reference=_backward_weight_reference,
    samples=[
        sample(f32[2, 3, 3, 3], f32[2, 2, 6, 5], kernel_size=(3, 3), strides=2, padding=1),
        sample(
            f32["n", 2, 4, 6], f32["n", 4, 4, 5], kernel_size=2, groups=2, dilation=(2, 1), grad_layout="NHWC"
        ),
        rejected(f32[1, 1, 2, 2], f32[1, 1, 3, 3], match="kernel_size"),
        rejected(f32[1, 1, 3, 3], f32[1, 1, 3, 3], kernel_size=2, match="grad has shape"),
    ],
)
def conv2d_backward_weight(
    grad: Node,
    data: Node,
    *,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Ints | None = None,
    grad_layout: str = "NCHW",
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_dtype: str | None = "",
) -> Node:
    """The gradient of the weight of a convolution of `data`, given that of its result."""
    require(kernel_size is not None, "kernel_size must be given")
    require(groups > 0, f"groups must be positive, not {groups}")
    grad, x = in_out_dtype(
        out_dtype, relayout(grad, grad_layout, "NCHW"), relayout(data, data_layout, "NCHW")
    )
    (batch, inputs, *image), filters = x.shape, grad.shape[1]
    window = window_of(per_axis("kernel_size", kernel_size, 2), strides, padding, dilation)
    require_shape(grad, (batch, channels or filters, *window.output_shape(image)), "grad")
    # The gradient is the filter, and the batch is what gets summed over.
    grouped = ops.reshape(x, shape=(batch, groups, inputs // groups, *image))
    x = ops.reshape(
        ops.transpose(grouped, axes=(2, 1, 0, 3, 4)), shape=(inputs // groups, groups * batch, *image)
    )
    swapped = {"strides": window.dilation, "dilation": window.strides}
    y = ops.conv(x, relayout(grad, "NCHW", "CNHW"), groups=groups, padding=window.padding, **swapped)
    y = ops.slice_(y, starts=(0,) * 4, sizes=(*y.shape[:2], *window.size), steps=(1,) * 4)
    return relayout(y, "IOHW", kernel_layout)
