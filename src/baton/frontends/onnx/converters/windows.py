"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from baton import ops, scalar
from baton.base.errors import FormatError
from baton.frontends.onnx.converters.common import as_float, per_channel, require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.windows import Window
from baton.scalar import Extent
from baton.tensor import dims
from baton.tensor.requirements import require_shape


@converts("Conv")
def conv(node: Operation) -> Node:
    x, w, bias = node[0], node[1], node.optional(2)
    filters, depth, *size = dims(w, rank=len(dims(x, min_rank=3)))
    require_shape(w, (filters, depth, *(node.attrs["kernel_shape"] or size)), "W")
    window = _window(node, size)
    result = ops.conv(
        x,
        w,
        strides=window.strides,
        padding=window.padding,
        dilation=window.dilation,
        groups=node.attrs["group"],
    )
    if bias is None:
        return result
    require_shape(bias, (filters,), "B")
    return ops.add(result, per_channel(bias, x.rank))


@converts("MaxPool")
def max_pool(node: Operation) -> Node:
    return ops.max_pool(node[0], **vars(_pool_window(node)))


@converts("AveragePool")
def average_pool(node: Operation) -> Node:
    window, counted = _pool_window(node), None
    if node.attrs["count_include_pad"]:
        # What ceil_mode adds never counts.
        counted = _window(node, window.size).padding
    return ops.average_pool(node[0], **vars(window), counted_padding=counted)


@converts("LpPool")
def lp_pool(node: Operation) -> Node:
    return lp_norm(node[0], node.attrs["p"], lambda x: ops.sum_pool(x, **vars(_pool_window(node))))


@converts("GlobalAveragePool")
def global_average_pool(node: Operation) -> Node:
    return _over_image(ops.reduce_mean, node[0])


@converts("GlobalMaxPool")
def global_max_pool(node: Operation) -> Node:
    return _over_image(ops.reduce_max, node[0])


@converts("GlobalLpPool")
def global_lp_pool(node: Operation) -> Node:
    return lp_norm(node[0], node.attrs["p"], lambda x: _over_image(ops.reduce_sum, x))


def _over_image(reduction: Callable[..., Node], x: Node) -> Node:
    return reduction(x, axes=range(2, len(dims(x, min_rank=2))), keepdims=True)


def lp_norm(x: Node, p: int, total: Callable[[Node], Node]) -> Node:
    """The p-norm of the elements that `total` sums."""
    if p < 1:
        raise FormatError(f"p must be positive, not {p}")
    wide = as_float(x)
    if p == 1:
        return as_dtype(total(ops.abs_(wide)), x.dtype)
    if p == 2:
        return as_dtype(ops.sqrt(total(ops.multiply(wide, wide))), x.dtype)
    return as_dtype(ops.power(total(ops.power(ops.abs_(wide), p)), 1 / p), x.dtype)


def _window(node: Operation, size: Sequence[Extent]) -> Window:
    """The geometry that the attributes give, with `auto_pad` worked out."""
    image = dims(node[0], min_rank=3)[2:]
    count = len(require_length(size, len(image), "kernel_shape"))
    window = Window.of(size, node.attrs["strides"], None, node.attrs.get("dilations"))
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode.startswith("SAME"):
        axes = zip(image, window.reach, window.strides, strict=True)
        padding = tuple([_same_padding(*axis, odd_one_first=mode == "SAME_LOWER") for axis in axes])
    elif mode == "NOTSET" and node.attrs["pads"]:
        pads = require_length(node.attrs["pads"], 2 * count, "pads")
        padding = tuple(zip(pads[:count], pads[count:], strict=True))
    else:
        return window
    return Window.of(size, window.strides, padding, window.dilation)


def _same_padding(extent: Extent, reach: Extent, stride: int, odd_one_first: bool) -> tuple[Extent, Extent]:
    """The padding that leaves `ceil(extent / stride)` windows."""
    total = scalar.as_extent(scalar.simplify(scalar.maximum(reach - 1 - (extent - 1) % stride, 0)))
    before = (total + odd_one_first) // 2
    # A total of `reach - 1` makes the same windows, and keeps symbols out of the result's extent.
    return before, (total if isinstance(total, int) else reach - 1) - before


def _pool_window(node: Operation) -> Window:
    window = _window(node, node.attrs["kernel_shape"])
    if not node.attrs.get("ceil_mode") or node.attrs["auto_pad"] != "NOTSET":
        return window
    # Another `stride - 1` rounds the number of windows up, but none may start in the padding.
    axes = zip(window.padding, window.strides, window.reach, strict=True)
    padding = [(before, min(int(after) + step - 1, int(reach) - 1)) for (before, after), step, reach in axes]
    return replace(window, padding=tuple(padding))
