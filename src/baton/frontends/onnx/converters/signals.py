"""Fourier transforms, and what goes with them. The last axis of a signal has its one or two parts."""

from __future__ import annotations

import math

from baton import graph, ops, scalar
from baton.base.dtype import float64, int64
from baton.base.errors import ShapeError
from baton.frontends.builders import item, provided, reshape, zeros
from baton.frontends.fourier import whole_spectrum, with_length
from baton.frontends.onnx.converters.axes import LateAxes, axes_in
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.tensor import dims, require, require_shape


@converts("DFT")
def dft(node: Operation) -> Node:
    x, axes = node[0], axes_in(node, node.vector("axis") or graph.constant([-2]), node[0].rank)
    require(len(axes) == 1, f"DFT takes one axis, not {len(axes)}")
    if not isinstance(axes, LateAxes):
        return _joined(_transform(node, *_parts(x), axes[0]))
    # A negative axis counts the axis of the parts too.
    axes = LateAxes(node, ops.add(axes.given, as_dtype(ops.less(axes.given, 0), int64)), x.rank - 1)
    real, imaginary = map(axes.around, _parts(x))
    parts = _transform(node, real, imaginary, 1)
    shape = node.extents_in(axes.spread(node.known.tensor(parts[0].shape[1:2]), x.shape[:-1]))
    return _joined([reshape(part, shape) for part in parts])


def _transform(node: Operation, real: Node, imaginary: Node, along: int) -> list[Node]:
    require(along < real.rank, "the last axis has the parts of a number, and cannot be transformed")
    inverse, onesided = bool(node.attrs["inverse"]), bool(node.attrs["onesided"])
    length, given = node.extent("dft_length"), real.shape[along]
    if length is None:
        length = 2 * (given - 1) if inverse and onesided else given
    bins = length // 2 + 1
    if inverse and onesided:
        real, imaginary = (whole_spectrum(x, along, length) for x in (real, imaginary))
    parts = graph.items(
        ops.dft(
            with_length(real, along, length),
            with_length(imaginary, along, length),
            axis=along,
            inverse=inverse,
        )
    )
    return parts if not onesided else parts[:1] if inverse else [with_length(x, along, bins) for x in parts]


@converts("STFT")
def stft(node: Operation) -> Node:
    # PyTorch leaves out the last axis of a real signal.
    x = reshape(node[0], (*node[0].shape, 1)) if node[0].rank == 2 else node[0]
    total, window = dims(x, rank=3)[1], node.optional(2)
    step, length = node.extent("frame_step"), node.extent("frame_length")
    assert step is not None
    if window is not None:
        require_shape(window, dims(window, rank=1) if length is None else [length], "window")
        length = window.shape[0]
    length = total if length is None else length
    fits = scalar.all_of([step > 0, length <= total])
    signal = provided(x, fits, "the step must be positive, and a frame no longer than the signal")
    starts = ops.multiply(
        positions((total - length) // scalar.maximum(step, 1) + 1, 1), extent_as_value(step, int64)
    )
    frames = ops.take(signal, ops.add(starts, positions(length)), axis=1)
    if window is not None:
        frames = ops.multiply(frames, reshape(window, (length, 1)))
    parts = graph.items(ops.dft(*_parts(frames), axis=2))
    return _joined([with_length(p, 2, length // 2 + 1) for p in parts] if node.attrs["onesided"] else parts)


def _parts(x: Node) -> tuple[Node, Node]:
    *shape, count = dims(x, min_rank=2)
    if count not in (1, 2):
        raise ShapeError(f"the last axis of a signal must have extent 1 or 2, not {count}")
    return item(x, 0, axis=-1), item(x, 1, axis=-1) if count == 2 else zeros(shape, x.dtype)


def _joined(parts: list[Node]) -> Node:
    return ops.concatenate(*(ops.unsqueeze(x, axes=(-1,)) for x in parts), axis=-1)


@converts("HannWindow", "HammingWindow", "BlackmanWindow")
def cosine_window(node: Operation) -> Node:
    weights = {
        "HannWindow": (0.5, -0.5),
        "HammingWindow": (node.attrs.get("alpha", 25 / 46), -node.attrs.get("beta", 21 / 46)),
        "BlackmanWindow": (0.42, -0.5, 0.08),
    }[node.operator]
    (size,) = node.extents_in(node.scalar(0))
    period = extent_as_value(size if node.attrs["periodic"] else size - 1, float64)
    turns = ops.divide(ops.iota(extent=size, dtype=float64), period)
    total: Node = graph.constant(weights[0], float64)
    for k, weight in enumerate(weights[1:], 1):
        total = ops.add(total, ops.multiply(ops.cos(ops.multiply(turns, k * math.tau)), weight))
    return _as_output(node, total)


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Operation) -> Node:
    """Triangles whose corners are at whole bins."""
    (bands,), (length,) = (node.extents_in(node.scalar(i)) for i in (0, 1))
    rate, *edges = (as_dtype(node.scalar(i), float64) for i in (2, 3, 4))
    # The mel scale is this times a factor, which cancels.
    low, high = (ops.log1p(ops.divide(hertz, 700)) for hertz in edges)
    step = ops.divide(ops.subtract(high, low), extent_as_value(bands + 2, float64))

    def corner(k: int) -> Node:
        mels = ops.add(low, ops.multiply(ops.add(ops.iota(extent=bands, dtype=float64), k), step))
        hertz = ops.multiply(ops.expm1(mels), 700)
        return ops.floor(ops.divide(ops.multiply(hertz, extent_as_value(length + 1, float64)), rate))

    left, peak, right = map(corner, range(3))
    bins = as_dtype(positions(length // 2 + 1, 1), float64)
    foot = ops.where(ops.less(bins, peak), left, right)
    slope = ops.divide(ops.subtract(bins, foot), ops.subtract(peak, foot))
    is_inside = ops.bitwise_and(ops.greater(bins, left), ops.less(bins, right))
    return _as_output(node, ops.where(ops.equal(bins, peak), 1, ops.where(is_inside, slope, 0)))


def _as_output(node: Operation, x: Node) -> Node:
    return as_dtype(x, element_type(node.attrs["output_datatype"], f"the result of {node.operator}"))
