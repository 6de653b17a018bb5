"""DequantizePacked: GGUF's formats. Each decoder takes a matrix with a block of bytes in each row."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from baton import graph, ops
from baton.base.dtype import DType, float16, float32, int8, int32, uint8, uint16, uint32
from baton.base.errors import UnsupportedError
from baton.frontends.builders import reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.tensor import dims, require, require_shape

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@converts("DequantizePacked")
def dequantize_packed(node: Operation) -> Node:
    name, shape = node.attrs["format"], node.attrs["shape"]
    if name not in FORMATS:
        raise UnsupportedError(
            f"Baton does not support the format {name!r}", hint=f"it has {', '.join(FORMATS)}"
        )
    elements, size, decode = FORMATS[name]
    is_whole = bool(shape) and min(shape) >= 0 and shape[-1] % elements == 0
    require(is_whole, f"the shape must end in a multiple of {elements}, but is {shape}")
    require(node[0].dtype is uint8, f"the packed bytes must be uint8, not {node[0].dtype}")
    blocks = math.prod(shape) // elements
    require_shape(node[0], (blocks * size,), "the packed bytes")
    values = reshape(decode(reshape(node[0], (blocks, size))), shape)
    return as_dtype(values, element_type(node.attrs["output_dtype"], "the result of DequantizePacked"))


def _columns(blocks: Node, start: int, count: int) -> Node:
    return ops.slice_(blocks, starts=(0, start), sizes=(blocks.shape[0], count), steps=(1, 1))


def _float(blocks: Node, start: int, dtype: DType = float16) -> Node:
    """A column of little-endian floats."""
    word = uint16 if dtype is float16 else uint32
    digits = [
        ops.left_shift(as_dtype(_columns(blocks, start + k, 1), word), 8 * k) for k in range(dtype.size)
    ]
    return as_dtype(ops.bitcast(reduce(ops.bitwise_or, digits), dtype=dtype), float32)


def _fields(packed: Node, bits: int, run: int) -> Node:
    """Each `run` of bytes gives the lowest `bits` of them all, then the next bits of them all, and so on."""
    rows, count = dims(packed, rank=2)
    shifts = graph.constant(np.arange(0, 8, bits)[:, None], uint8)
    fields = ops.bitwise_and(
        ops.right_shift(reshape(packed, (rows, count // run, 1, run)), shifts), 2**bits - 1
    )
    return as_dtype(reshape(fields, (rows, count * 8 // bits)), int32)


def _joined(low: Node, high: Node) -> Node:
    return ops.bitwise_or(low, ops.left_shift(high, 4))


def _scaled(steps: Node, scales: Node, offsets: Node | None = None) -> Node:
    """Each column of `scales` and of `offsets` serves an equal share of a row."""
    (rows, count), shares = steps.shape, scales.shape[1]
    steps = reshape(as_dtype(steps, float32), (rows, shares, count // shares))
    values = ops.multiply(ops.unsqueeze(scales, axes=(2,)), steps)
    return ops.add(values, ops.unsqueeze(offsets, axes=(2,))) if offsets else values


def _small_block(blocks: Node, bits: int, has_offset: bool) -> Node:
    steps = _fields(_columns(blocks, int(blocks.shape[1]) - 16, 16), 4, 16)
    if bits == 5:
        steps = _joined(steps, _fields(_columns(blocks, 2 + 2 * has_offset, 4), 1, 1))
    if has_offset:
        return _scaled(steps, _float(blocks, 0), _float(blocks, 2))
    return _scaled(ops.subtract(steps, 2 ** (bits - 1)), _float(blocks, 0))


def _whole_bytes(blocks: Node, start: int, count: int, scale: DType = float16) -> Node:
    return _scaled(ops.bitcast(_columns(blocks, start, count), dtype=int8), _float(blocks, 0, scale))


def _looked_up(table: object, indices: Node) -> Node:
    return ops.take(graph.constant(table, float32), as_dtype(indices, int32), axis=0)


def _iq4_nl(blocks: Node) -> Node:
    return _scaled(_looked_up(_IQ4_LEVELS, _fields(_columns(blocks, 2, 16), 4, 16)), _float(blocks, 0))


def _mxfp4(blocks: Node) -> Node:
    scales = _looked_up(2.0 ** np.arange(-128, 128), _columns(blocks, 0, 1))
    return _scaled(_looked_up(_DOUBLED_FP4, _fields(_columns(blocks, 1, 16), 4, 16)), scales)


def _large_block(blocks: Node, bits: int) -> Node:
    """Eight shares, whose scales and offsets have six bits each."""
    steps = _fields(_columns(blocks, int(blocks.shape[1]) - 128, 128), 4, 32)
    if bits == 5:
        steps = _joined(steps, _fields(_columns(blocks, 16, 32), 1, 32))

    def factors(which: int) -> Node:
        first, nibbles = (
            _columns(blocks, 4 + 4 * which, 4),
            ops.right_shift(_columns(blocks, 12, 4), 4 * which),
        )
        last = _joined(ops.bitwise_and(nibbles, 15), ops.right_shift(first, 6))
        steps = as_dtype(ops.concatenate(ops.bitwise_and(first, 63), last, axis=1), float32)
        return ops.multiply(_float(blocks, 2 * which), steps)

    return _scaled(steps, factors(0), ops.negative(factors(1)))


def _q2_k(blocks: Node) -> Node:
    factors = as_dtype(_fields(_columns(blocks, 0, 16), 4, 16), float32)
    scales, offsets = (
        ops.multiply(_float(blocks, 80 + 2 * k), _columns(factors, 16 * k, 16)) for k in (0, 1)
    )
    return _scaled(_fields(_columns(blocks, 16, 64), 2, 32), scales, ops.negative(offsets))


def _q3_k(blocks: Node) -> Node:
    low, high = _fields(_columns(blocks, 32, 64), 2, 32), _fields(_columns(blocks, 0, 32), 1, 32)
    steps = ops.add(low, ops.multiply(ops.subtract(high, 1), 4))
    scales = ops.subtract(
        _joined(_fields(_columns(blocks, 96, 8), 4, 8), _fields(_columns(blocks, 104, 4), 2, 4)), 32
    )
    return _scaled(steps, ops.multiply(_float(blocks, 108), as_dtype(scales, float32)))


def _q6_k(blocks: Node) -> Node:
    steps = _joined(_fields(_columns(blocks, 0, 128), 4, 64), _fields(_columns(blocks, 128, 64), 2, 32))
    scales = as_dtype(ops.bitcast(_columns(blocks, 192, 16), dtype=int8), float32)
    return _scaled(ops.subtract(steps, 32), ops.multiply(_float(blocks, 208), scales))


FORMATS: dict[str, tuple[int, int, Callable[[Node], Node]]] = {
    "gguf:q4_0": (32, 18, partial(_small_block, bits=4, has_offset=False)),
    "gguf:q4_1": (32, 20, partial(_small_block, bits=4, has_offset=True)),
    "gguf:q5_0": (32, 22, partial(_small_block, bits=5, has_offset=False)),
    "gguf:q5_1": (32, 24, partial(_small_block, bits=5, has_offset=True)),
    "gguf:q8_0": (32, 34, partial(_whole_bytes, start=2, count=32)),
    "gguf:q8_1": (32, 36, partial(_whole_bytes, start=4, count=32)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_large_block, bits=4)),
    "gguf:q5_k": (256, 176, partial(_large_block, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, partial(_whole_bytes, start=4, count=256, scale=float32)),
    "gguf:iq4_nl": (32, 18, _iq4_nl),
    "gguf:mxfp4": (32, 17, _mxfp4),
}
"""The elements and the bytes in a block, and its decoder."""
