"""Bring a contraction's operands to the types of the CPU's dot-product instructions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from baton import ops
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import DType, bfloat16, float32, int8, int16, int32, uint8
from baton.graph import Call, Constant, Node
from baton.ops.elementwise import as_dtype

_FEWEST_CHANNELS = 8


@dataclass(frozen=True)
class Narrowed:
    right: Node
    left: Callable[[Node], Node] = lambda x: x
    """Converts the left operand, once that is in its layout."""
    dot: int = 1
    """How many products one instruction adds in each lane."""
    corrected: Callable[[Node], Node] = lambda product: product


def narrowed(call: Call, target: CpuTarget, precision: str | None) -> Narrowed:
    a, b = call.args
    depth = b.shape[1] if call.op is ops.conv else b.shape[-2]
    if not isinstance(depth, int) or (call.op is ops.conv and (depth % 2 or depth < _FEWEST_CHANNELS)):
        return Narrowed(b)
    if call.op is ops.integer_matmul and target.dots(uint8, int8):
        return _unsigned_by_signed(a, b)
    if call.dtype is int32 and target.dots(int16, int16) and _fits_int16(a) and _fits_int16(b):
        return _both_as(int16, b)
    if call.dtype is float32 and precision == "bf16" and target.dots(bfloat16, bfloat16):
        return _both_as(bfloat16, b)
    return Narrowed(b)


def _both_as(dtype: DType, b: Node) -> Narrowed:
    return Narrowed(as_dtype(b, dtype), lambda x: as_dtype(x, dtype), dot=2)


def _unsigned_by_signed(a: Node, b: Node) -> Narrowed:
    """An operand of the wrong kind is moved by 128, and the sums of the other put that right."""

    def moved(x: Node, dtype: DType) -> Node:
        top_bit = 128 if dtype is uint8 else -128
        return x if x.dtype is dtype else ops.bitwise_xor(ops.bitcast(x, dtype=dtype), top_bit)

    def sums(x: Node, axis: int) -> Node:
        return ops.multiply(ops.reduce_sum(as_dtype(x, int32), axes=(axis,), keepdims=True), 128)

    def corrected(product: Node) -> Node:
        product = ops.subtract(product, sums(signed, -2)) if a.dtype is int8 else product
        return ops.add(product, sums(a, -1)) if b.dtype is uint8 else product

    signed = moved(b, int8)
    return Narrowed(signed, lambda x: moved(x, uint8), 4, corrected)


def _fits_int16(x: Node, room: int = 1 << 15) -> bool:
    """Quantised values are bytes less a zero point."""
    if x.dtype is not int32:
        return x.dtype in (int8, uint8)
    if isinstance(x, Constant):
        return -room <= int(x.value.min()) and int(x.value.max()) < room
    if x.head is ops.subtract and room > 1 << 12:
        return all(_fits_int16(operand, room // 2) for operand in x.operands)
    return x.head in (ops.cast, ops.reshape, ops.transpose) and _fits_int16(x.operands[0], room)
