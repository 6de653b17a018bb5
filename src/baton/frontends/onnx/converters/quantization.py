"""Quantised tensors, and their products."""

from __future__ import annotations

from dataclasses import replace

from baton import ops, scalar
from baton.base.dtype import DType, float32, float64, int8, int32, int64, uint8
from baton.base.errors import FormatError
from baton.frontends.builders import as_float, matrix_product, per_channel, reshape
from baton.frontends.onnx.converters.windows import conv
from baton.frontends.onnx.emulated_types import EMULATED_TYPES
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.quantized_weights import SMALLEST_BLOCK, StoredMatrix
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Constant, Node
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.ops.shape import require_broadcast
from baton.tensor import axis_of, dims, require_shape, same_dtype


@converts("QuantizeLinear")
def quantize_linear(node: Operation) -> Node:
    x, scale, zero = node[0], _spread(node, 1), node.optional(2) and _spread(node, 2)
    zeros_type = zero and (node.emulated.type_of(node[2]) or zero.dtype)
    code = node.attrs.get("output_dtype", 0)
    to = EMULATED_TYPES.get(code) or (
        _chosen_dtype(node, "output_dtype", uint8) if code else zeros_type or uint8
    )
    if (isinstance(to, DType) and not to.is_integer) or zeros_type not in (None, to):
        raise FormatError(f"output_dtype must be a quantised type, and the zero point's, not {to.name}")
    precision = _chosen_dtype(node, "precision", scale.dtype if scale.dtype.is_float else float64)
    steps: Node = ops.divide(as_dtype(x, precision), as_dtype(scale, precision))
    if isinstance(to, DType):
        return _rounded(steps, zero, to)
    if not to.holder.is_float:
        whole = ops.clip(_rounded(steps, zero, to.holder), int(to.limits.min), int(to.limits.max))
        return node.emulated.marked(whole, to)
    steps = ops.add(as_float(steps), as_dtype(zero, precision.accumulator)) if zero else steps
    return node.emulated.marked(to.rounded(steps, bool(node.attrs.get("saturate", 1))), to)


@converts("DequantizeLinear")
def dequantize_linear(node: Operation) -> Node:
    x, scale = node[0], _spread(node, 1)
    dtype = _chosen_dtype(node, "output_dtype", scale.dtype)
    # Sixteen bits of integer are exact in float32, but not in the narrow floats.
    wide = dtype.accumulator
    steps = as_dtype(x, wide)
    if node.optional(2):
        same_dtype(x, node[2])
        exact = wide if x.dtype.is_float or x.dtype.bits <= 16 else int64
        steps = as_dtype(ops.subtract(as_dtype(x, exact), as_dtype(_spread(node, 2), exact)), wide)
    result = as_dtype(ops.multiply(steps, as_dtype(scale, wide)), dtype)
    node.quantized.note_dequantized(result, _as_matrices(node) if wide is float32 else [])
    return result


def _as_matrices(node: Operation) -> list[StoredMatrix]:
    """Return a DequantizeLinear's weights by rows and by columns, where blocks that kernels take run so."""
    x, zeros, emulated = node[0], node.optional(2), node.emulated.type_of(node[0])
    if not (isinstance(x, Constant) and x.rank == 2 and x.size and x.dtype in (int8, uint8)):
        return []
    if not isinstance(zeros, Constant | None) or not isinstance(node.narrow(1), Constant):
        return []
    # The specification gives the scales and the zero points one shape, but one of the two may be single.
    is_single = all(map(_is_single, node.operands[1:]))
    found = []
    for along in (0, 1):
        rows, columns = int(x.shape[1 - along]), int(x.shape[along])
        block = 0 if is_single else node.attrs.get("block_size", 0)
        if not is_single and (axis_of(node.attrs.get("axis", 1), 2) == along) != bool(block):
            continue
        if block % SMALLEST_BLOCK and block < columns:
            continue
        found.append(
            StoredMatrix(
                *(rows, columns, int(emulated.limits.bits) if emulated else 8, block or columns),
                *(x, node.narrow(1), zeros or 0),
                is_signed=emulated.limits.min < 0 if emulated else x.dtype is int8,
                is_transposed=along == 0,
            )
        )
    return found


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Operation) -> list[Node]:
    x, axes = as_dtype(node[0], float32), range(node[0].rank)
    low, high = ops.minimum(ops.reduce_min(x, axes=axes), 0), ops.maximum(ops.reduce_max(x, axes=axes), 0)
    scale = ops.where(ops.equal(low, high), 1, ops.divide(ops.subtract(high, low), 255))
    zero = _rounded(ops.divide(ops.negative(low), scale), None, uint8)
    return [_rounded(ops.divide(x, scale), zero, uint8), scale, zero]


def _chosen_dtype(node: Operation, attribute: str, default: DType) -> DType:
    code = node.attrs.get(attribute)
    return element_type(code, f"the result that {attribute} asks for") if code else default


def _rounded(steps: Node, zero: Node | None, dtype: DType) -> Node:
    """Ties go to the even number before the zero point is added. The cast saturates."""
    whole = ops.rint(as_dtype(steps, steps.dtype.accumulator))
    return ops.cast(ops.add(whole, as_dtype(zero, whole.dtype)) if zero else whole, dtype=dtype)


def _is_single(parameter: Node) -> bool:
    return parameter.rank <= 1 and all(n == 1 for n in parameter.shape)


def _spread(node: Operation, position: int) -> Node:
    """A scale or a zero point, shaped to broadcast to the data: one for all, each slice, or each block."""
    x, parameter, role = node[0], node[position], node.schema.inputs[position].name
    if _is_single(parameter):
        return reshape(parameter, ())
    axis, block = axis_of(node.attrs.get("axis", 1), x.rank), node.attrs.get("block_size", 0)
    if block < 0:
        raise FormatError(f"block_size cannot be negative, but is {block}")
    extent, after = x.shape[axis], x.shape[axis + 1 :]
    if not block:
        require_shape(parameter, (extent,), role)
        return reshape(parameter, (extent, *[1] * len(after)))
    require_shape(parameter, (*x.shape[:axis], scalar.ceildiv(extent, block), *after), role)
    return ops.take(parameter, ops.divide(positions(extent), block), axis=axis)


@converts("MatMulInteger")
def matmul_integer(node: Operation) -> Node:
    a_zero, b_zero = _unless_zero(node, 2), _unless_zero(node, 3)
    return matrix_product(node[0], node[1], lambda a, b: _integer_product(a, a_zero, b, b_zero))


@converts("QLinearMatMul")
def qlinear_matmul(node: Operation) -> Node:
    def multiply(a: Node, b: Node) -> Node:
        sums = _integer_product(a, _unless_zero(node, 2), b, _unless_zero(node, 5))
        return _requantized(node, sums, _per_row(node[1]), node[4])

    return matrix_product(node[0], node[3], multiply)


def _unless_zero(node: Operation, position: int) -> Node | None:
    """Weights are often quantised about zero, which saves summing the other operand."""
    known = node.constant(position)
    return None if known is not None and not known.any() else node.optional(position)


def _integer_product(a: Node, a_zero: Node | None, b: Node, b_zero: Node | None) -> Node:
    """`(a - a_zero) @ (b - b_zero)`, multiplied out so that the product itself stays in 8 bits."""
    total: Node = ops.integer_matmul(a, b)
    a_zero, b_zero = a_zero and as_dtype(_per_row(a_zero), int32), b_zero and as_dtype(b_zero, int32)
    if a_zero:
        require_broadcast(a_zero.shape, (*total.shape[:-1], 1))
        columns = ops.reduce_sum(as_dtype(b, int32), axes=(-2,), keepdims=True)
        total = ops.subtract(total, ops.multiply(a_zero, columns))
    if b_zero:
        require_broadcast(b_zero.shape, (*total.shape[:-2], 1, total.shape[-1]))
        rows: Node = ops.reduce_sum(as_dtype(a, int32), axes=(-1,), keepdims=True)
        if a_zero:
            rows = ops.subtract(rows, ops.multiply(a_zero, extent_as_value(a.shape[-1], int32)))
        total = ops.subtract(total, ops.multiply(rows, b_zero))
    return total


def _per_row(parameter: Node) -> Node:
    return reshape(parameter, (*parameter.shape, 1)) if parameter.rank == 1 else parameter


def _requantized(node: Operation, sums: Node, a_scale: Node, b_scale: Node) -> Node:
    """In float64, which holds every int32."""
    a_scale, b_scale, scale = (as_dtype(x, float32) for x in (a_scale, b_scale, node.scalar(6)))
    factor = ops.divide(ops.multiply(a_scale, b_scale), scale)
    require_broadcast(factor.shape, sums.shape)
    steps = ops.multiply(as_dtype(sums, float64), as_dtype(factor, float64))
    return _rounded(steps, node.scalar(7), node[7].dtype)


@converts("ConvInteger")
def conv_integer(node: Operation) -> Node:
    return _integer_conv(node, node.optional(2) and node.scalar(2), node[1], node.optional(3), None)


@converts("QLinearConv")
def qlinear_conv(node: Operation) -> Node:
    sums = _integer_conv(node, node.scalar(2), node[3], node[5], node.optional(8))
    return _requantized(node, sums, node.scalar(1), per_channel(_per_filter(node[4], node[3]), sums.rank))


def _integer_conv(
    node: Operation, x_zero: Node | None, w: Node, w_zero: Node | None, bias: Node | None
) -> Node:
    """The zero points come off first, so that padding stands for a true zero."""

    def centred(x: Node, zero: Node | None) -> Node:
        return ops.subtract(as_dtype(x, int32), as_dtype(zero, int32)) if zero else as_dtype(x, int32)

    w_zero = w_zero and per_channel(_per_filter(w_zero, w), w.rank + 1)
    sums = conv(replace(node, inputs=[centred(node[0], x_zero), centred(w, w_zero), bias]))
    assert isinstance(sums, Node)
    return sums


def _per_filter(parameter: Node, w: Node) -> Node:
    if not _is_single(parameter):
        require_shape(parameter, dims(w, min_rank=3)[:1], "a scale or a zero point of the filters")
    return reshape(parameter, (scalar.volume(parameter.shape),))
