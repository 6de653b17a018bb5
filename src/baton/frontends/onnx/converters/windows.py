"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton import ops, scalar
from baton.base.dtype import int64
from baton.base.errors import FormatError
from baton.frontends.builders import as_float, flattened, per_channel, reshape, simplest
from baton.frontends.onnx.converters.common import explicit_padding, require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.windows import first_greatest, rounding_up
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.windows import Padding, Window
from baton.scalar import Extent
from baton.tensor import dims
from baton.tensor.requirements import require_shape

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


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
    return _with_bias(result, bias)


@converts("ConvTranspose")
def conv_transpose(node: Operation) -> Node:
    x, w, attrs = node[0], node[1], node.attrs
    image, size = dims(x, min_rank=3)[2:], dims(w, rank=x.rank)[2:]
    require_shape(w, (*w.shape[:2], *(attrs["kernel_shape"] or size)), "W")
    window, count = Window.of(size, attrs["strides"], None, attrs["dilations"]), len(size)
    extra = require_length(attrs["output_padding"] or [0] * count, count, "output_padding")
    mode = _auto_pad(node)
    padding = explicit_padding(attrs["pads"], count) if mode == "NOTSET" else None
    if attrs["output_shape"] or mode.startswith("SAME"):
        wanted = attrs["output_shape"] or [
            n * stride for n, stride in zip(image, window.strides, strict=True)
        ]
        axes = zip(
            image,
            window.strides,
            window.reach,
            extra,
            require_length(wanted[-count:], count, "output_shape"),
            strict=True,
        )
        totals = [(n - 1) * stride + reach + more - goal for n, stride, reach, more, goal in axes]
        # A result that is to be longer than the products reach grows at its end.
        befores = [simplest(scalar.maximum((total + (mode != "SAME_UPPER")) // 2, 0)) for total in totals]
        padding = tuple([(before, total - before) for before, total in zip(befores, totals, strict=True)])
    result = ops.conv_transpose(
        x,
        w,
        strides=window.strides,
        padding=padding,
        dilation=window.dilation,
        groups=attrs["group"],
        output_padding=extra,
    )
    return _with_bias(result, node.optional(2))


@converts("DeformConv")
def deform_conv(node: Operation) -> Node:
    x, w, attrs, mask = node[0], node[1], node.attrs, node.optional(4)
    result = ops.deformable_conv(
        x,
        w,
        node[2],
        *[mask] if mask else [],
        strides=attrs["strides"],
        padding=explicit_padding(attrs["pads"], x.rank - 2),
        dilation=attrs["dilations"],
        groups=attrs["group"],
        offset_groups=attrs["offset_group"],
    )
    return _with_bias(result, node.optional(3))


def _with_bias(x: Node, bias: Node | None) -> Node:
    if bias is None:
        return x
    require_shape(bias, x.shape[1:2], "B")
    return ops.add(x, per_channel(bias, x.rank))


@converts("MaxPool")
def max_pool(node: Operation) -> list[Node]:
    x, window = node[0], _pool_window(node)
    result = ops.max_pool(x, **vars(window))
    if node.output_count == 1:
        return [result]
    numbers = reshape(ops.iota(extent=scalar.volume(x.shape), dtype=int64), x.shape)
    first = first_greatest(x, result, numbers, window)
    if node.choice("storage_order", 0, 1):
        order = (0, 1, *range(x.rank - 1, 1, -1))
        by_columns = ops.transpose(reshape(numbers, [x.shape[axis] for axis in order]), axes=order)
        first = ops.take(flattened(by_columns), first, axis=0)
    return [result, first]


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
    mode = _auto_pad(node)
    padding: Padding | None
    if mode.startswith("SAME"):
        axes = zip(image, window.reach, window.strides, strict=True)
        padding = tuple([_same_padding(*axis, odd_one_first=mode == "SAME_LOWER") for axis in axes])
    else:
        padding = explicit_padding(node.attrs["pads"], count) if mode == "NOTSET" else None
    return Window.of(size, window.strides, padding, window.dilation)


def _same_padding(extent: Extent, reach: Extent, stride: int, odd_one_first: bool) -> tuple[Extent, Extent]:
    """The padding that leaves `ceil(extent / stride)` windows."""
    total = scalar.as_extent(scalar.simplify(scalar.maximum(reach - 1 - (extent - 1) % stride, 0)))
    before = (total + odd_one_first) // 2
    # A total of `reach - 1` makes the same windows, and keeps symbols out of the result's extent.
    return before, (total if isinstance(total, int) else reach - 1) - before


def _pool_window(node: Operation) -> Window:
    window = _window(node, node.attrs["kernel_shape"])
    if not node.attrs.get("ceil_mode") or _auto_pad(node) != "NOTSET":
        return window
    return rounding_up(window)


def _auto_pad(node: Operation) -> str:
    """Some exporters write an empty one, and ONNX Runtime takes that for none."""
    return str(node.choice("auto_pad", *_AUTO_PADS)) if node.attrs.get("auto_pad") else "NOTSET"
