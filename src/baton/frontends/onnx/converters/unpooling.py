"""Operators that put elements back where a sliding window found them."""

from __future__ import annotations

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.frontends.builders import flattened, provided, reshape, zeros
from baton.frontends.onnx.converters.common import explicit_padding, require_length
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.masks import positions
from baton.ops.padding import unpad
from baton.ops.windows import Window
from baton.tensor import dims, require_shape, show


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
    (batch, rows, _), image = dims(node[0], rank=3), node.extents("image_shape") or []
    size, rank = require_length(node.extents("block_shape") or [], len(image), "block_shape"), len(image)
    padding = explicit_padding(node.attrs["pads"], rank)
    window = Window.of(size, node.attrs["strides"], padding, node.attrs["dilations"])
    padded, blocks = window.padded_shape(image), window.output_shape(image)
    channels = rows // scalar.maximum(scalar.volume(size), 1)
    x = provided(
        node[0],
        scalar.equal(node[0].shape[2], scalar.volume(blocks)),
        f"the image has {show(blocks)} blocks, but the input is {node[0].type}",
    )
    places: Node = graph.constant(0, int64)
    for k in range(rank):
        taps = ops.multiply(positions(size[k], 2 * rank - 1 - k), window.dilation[k])
        corners = ops.multiply(positions(blocks[k], rank - 1 - k), window.strides[k])
        places = ops.add(ops.multiply(places, extent_as_value(padded[k], int64)), ops.add(taps, corners))
    shape = (batch, channels, scalar.volume(places.shape))
    total = ops.scatter_elements(
        zeros((batch, channels, scalar.volume(padded)), x.dtype),
        ops.broadcast_to(flattened(places), shape=shape),
        reshape(x, shape),
        axis=2,
        reduction="add",
    )
    return unpad(reshape(total, (batch, channels, *padded)), [(0, 0), (0, 0), *window.padding])
