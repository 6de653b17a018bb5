"""Operators that put elements back where a sliding window found them."""

from __future__ import annotations

from baton import ops, scalar
from baton.frontends.builders import flattened, reshape, zeros
from baton.frontends.onnx.converters.common import explicit_padding, require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.windows import folded
from baton.graph import Node
from baton.ops.windows import Window
from baton.tensor import dims, require_shape


@converts("MaxUnpool")
def max_unpool(node: Operation) -> Node:
    x, size = node[0], node.attrs["kernel_shape"]
    batch, channels, *image = dims(x, rank=2 + len(size))
    require_shape(node[1], x.shape, "I")
    window = Window.of(size, node.attrs["strides"], explicit_padding(node.attrs["pads"], len(size)))
    axes = zip(image, window.strides, window.size, window.padding, strict=True)
    inferred = [batch, channels, *((n - 1) * stride + k - sum(pair) for n, stride, k, pair in axes)]
    shape = require_length(node.extents("output_shape") or inferred, x.rank, "output_shape")
    empty = zeros([scalar.volume(shape)], x.dtype)
    return reshape(ops.scatter_elements(empty, flattened(node[1]), flattened(x), axis=0), shape)


@converts("Col2Im")
def col_to_im(node: Operation) -> Node:
    image = node.extents("image_shape") or []
    size, rank = require_length(node.extents("block_shape") or [], len(image), "block_shape"), len(image)
    padding = explicit_padding(node.attrs["pads"], rank)
    window = Window.of(size, node.attrs["strides"], padding, node.attrs["dilations"])
    return folded(node[0], image, window)
