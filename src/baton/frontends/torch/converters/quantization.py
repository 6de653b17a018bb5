"""Fake quantisation, and the `quantized_decomposed` operators. Both hold their codes in ordinary tensors."""

from __future__ import annotations

from typing import Any

from baton import ops
from baton.base.dtype import DType, float32, float64, int64
from baton.frontends.builders import flattened, reshape
from baton.frontends.torch.operation import Operand, Operation, converts, tensor
from baton.graph import Node
from baton.ops.elementwise import as_dtype


def _along(x: Node, axis: int, vector: Node) -> Node:
    return reshape(vector, (*flattened(vector).shape, *[1] * (x.rank - 1 - axis % x.rank)))


def _fake_quantized(x: Node, scale: Operand, zero: Operand, low: int, high: int) -> list[Node]:
    """Return `x` rounded to its codes' values, and where no code was clipped. NaN has the lowest code."""
    has_fraction = isinstance(zero, Node) and zero.dtype.is_float
    wide, scale = x.dtype.accumulator, tensor(scale, float32)
    steps = ops.multiply(as_dtype(x, wide), as_dtype(ops.reciprocal(scale), wide))
    zero = tensor(zero, wide)
    codes = ops.rint(ops.add(steps, zero)) if has_fraction else ops.add(ops.rint(steps), zero)
    clipped = ops.where(ops.greater(codes, low), ops.minimum(codes, high), low)
    y = ops.multiply(as_dtype(ops.subtract(clipped, zero), float32), scale)
    return [as_dtype(y, x.dtype), ops.equal(codes, clipped)]


@converts("fake_quantize_per_tensor_affine_cachemask")
def fake_quantize(call: Operation, x: Node, *parameters: Any) -> list[Node]:
    return _fake_quantized(x, *parameters)


@converts("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize_if_enabled(
    call: Operation, x: Node, scale: Node, zero: Node, enabled: Node, low: int, high: int
) -> list[Node]:
    y, is_inside = _fake_quantized(x, scale, as_dtype(zero, int64), low, high)
    is_off = ops.equal(enabled, 0)
    return [ops.where(is_off, x, y), ops.bitwise_or(is_off, is_inside)]


@converts("fake_quantize_per_channel_affine_cachemask")
def fake_quantize_channels(
    call: Operation, x: Node, scales: Node, zeros: Node, axis: int, low: int, high: int
) -> list[Node]:
    if not zeros.dtype.is_float:
        is_inside = ops.equal(ops.clip(zeros, low, high), zeros)
        zeros = call.only_if(zeros, is_inside, "`zero_point` must be between `quant_min` and `quant_max`")
    return _fake_quantized(x, _along(x, axis, scales), _along(x, axis, zeros), low, high)


@converts("_fake_quantize_learnable_per_channel_affine")
def fake_quantize_learnable_channels(
    call: Operation, x: Node, scales: Node, zeros: Node, axis: int, low: int, high: int, _factor: Operand
) -> Node:
    """A zero point that is learnt is rounded to a code first."""
    codes = as_dtype(ops.clip(ops.rint(as_dtype(zeros, float32)), low, high), int64)
    return _fake_quantized(x, _along(x, axis, scales), _along(x, axis, codes), low, high)[0]


@converts("_fake_quantize_learnable_per_tensor_affine")
def fake_quantize_learnable(call: Operation, x: Node, scale: Node, zero: Node, *rest: Any) -> Node:
    return fake_quantize_learnable_channels(call, flattened(x), scale, zero, 0, *rest)  # type: ignore[no-any-return]


def _widest(x: Node, scales: Operand) -> DType:
    """Return the dtype of PyTorch's arithmetic, which a single scale does not widen."""
    is_double = isinstance(scales, Node) and scales.rank and scales.dtype is float64
    return float64 if is_double or x.dtype is float64 else float32


def _steps(x: Node, scales: Operand) -> Node:
    """Multiply by the reciprocal as PyTorch does, since a quotient may round to another code."""
    dtype = _widest(x, scales)
    inverse = ops.reciprocal(scales if isinstance(scales, Node) else tensor(scales, float64))
    return ops.multiply(as_dtype(x, dtype), as_dtype(inverse, dtype))


def _codes(x: Node, scales: Operand, zeros: Operand, low: Operand, high: Operand) -> Node:
    steps = ops.rint(_steps(x, scales))
    zeros, low, high = (tensor(y, steps.dtype) for y in (zeros, low, high))
    return ops.clip(ops.add(steps, zeros), low, high)


def _values(codes: Node, scales: Operand, zeros: Operand | None) -> Node:
    dtype = _widest(codes, scales)
    return ops.multiply(
        ops.subtract(as_dtype(codes, dtype), tensor(zeros or 0, dtype)), tensor(scales, dtype)
    )


def _numbers(*operands: Operand) -> list[Operand]:
    """Treat each tensor of one element as PyTorch treats a Python number."""
    return [as_dtype(reshape(x, ()), float64) if isinstance(x, Node) else x for x in operands]


@converts("quantized_decomposed::quantize_per_tensor")
def quantize(call: Operation, x: Node, *parameters: Any) -> Node:
    return _codes(x, *_numbers(*parameters[:4]))


@converts("quantized_decomposed::dequantize_per_tensor")
def dequantize(call: Operation, codes: Node, scale: Operand, zero: Operand, *_: Any) -> Node:
    return _values(codes, *_numbers(scale, zero))


@converts("quantized_decomposed::quantize_per_channel")
def quantize_channels(
    call: Operation, x: Node, scales: Node, zeros: Node, axis: int, low: int, high: int, _dtype: Any
) -> Node:
    return _codes(x, _along(x, axis, scales), _along(x, axis, zeros), low, high)


@converts("quantized_decomposed::dequantize_per_channel")
def dequantize_channels(
    call: Operation, codes: Node, scales: Node, zeros: Node | None, axis: int, *_: Any
) -> Node:
    return _values(codes, _along(codes, axis, scales), zeros and _along(codes, axis, zeros))


@converts("quantized_decomposed::quantize_per_token")
def quantize_tokens(
    call: Operation, x: Node, scales: Node, zeros: Node, low: int, high: int, *_: Any
) -> Node:
    """Here the zero point is added before the rounding."""
    steps = _steps(x, scales)
    return ops.clip(ops.rint(ops.add(steps, as_dtype(zeros, steps.dtype))), low, high)


@converts("quantized_decomposed::dequantize_per_token")
def dequantize_tokens(call: Operation, codes: Node, scales: Node, zeros: Node, *_: Any) -> Node:
    return _values(codes, scales, zeros)


def _by_groups(x: Node, scales: Node, zeros: Node | None) -> list[Any]:
    """Give each group a row, with its scale and its zero point in columns."""
    (count,), (total,) = flattened(scales).shape, flattened(x).shape
    return [reshape(x, (count, total // count)), *(y and reshape(y, (count, 1)) for y in (scales, zeros))]


@converts("quantized_decomposed::quantize_per_channel_group")
def quantize_groups(call: Operation, x: Node, scales: Node, zeros: Node, *rest: Any) -> Node:
    return quantize_tokens(call, *_by_groups(x, scales, zeros), *rest)  # type: ignore[no-any-return]


@converts("quantized_decomposed::dequantize_per_channel_group")
def dequantize_groups(call: Operation, codes: Node, scales: Node, zeros: Node | None, *_: Any) -> Node:
    return _values(*_by_groups(codes, scales, zeros))
