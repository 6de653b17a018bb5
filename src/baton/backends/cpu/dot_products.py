"""Bring a contraction's operands to the types of the CPU's dot-product instructions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from baton import ops
from baton.backends.cpu.target import CpuTarget
from baton.backends.products import narrow_operands
from baton.base.dtype import DType, bfloat16, float32, int8, int16, int32, uint8
from baton.graph import Call, Constant, Node, constant
from baton.ops.elementwise import as_dtype

_FEWEST_CHANNELS = 8


@dataclass(frozen=True)
class Narrowed:
    """A contraction's operands in the types that will be multiplied, and how to correct its result."""

    left: Node
    right: Node
    converted: Callable[[Node], Node] = lambda x: x
    """Converts the left operand, once that is in its layout."""
    dot: int = 1
    """How many products one instruction adds in each lane."""
    corrected: Callable[[Node], Node] = lambda product: product
    zero: Node | int = 0
    """What stands for 0 in the converted left operand."""


def narrowed(call: Call, target: CpuTarget, precision: str | None) -> Narrowed:
    """Choose the narrowest types in which the target can multiply a contraction's operands."""
    (a, b), is_conv = call.args, call.op is ops.conv
    depth = b.shape[1] if is_conv else b.shape[-2]
    if not isinstance(depth, int) or (is_conv and (depth % 2 or depth < _FEWEST_CHANNELS)):
        return Narrowed(a, b)
    if target.dots(uint8, int8):
        if call.op is ops.integer_matmul:
            return _unsigned_by_signed(a, b)
        if call.dtype is int32 and not (is_conv and depth % 4) and (found := _about_zero_point(call)):
            return found
    if call.dtype is int32 and target.dots(int16, int16) and _fits_int16(a) and _fits_int16(b):
        return _both_as(int16, a, b)
    left, right = narrow_operands(call) or call.args
    if multiplies_bfloat16(call, target, precision):
        return Narrowed(left, right, dot=2) if left.dtype is bfloat16 else _both_as(bfloat16, a, b)
    # A tile would widen each element of the left operand once for every panel, so that one stays wide.
    return Narrowed(a, right)


def multiplies_bfloat16(call: Call, target: CpuTarget, precision: str | None) -> bool:
    """Return whether a contraction may use the instruction for pairs of bfloat16.

    That takes a subnormal number for zero, so even for such operands the precision must allow it.
    """
    if precision not in ("bf16", "autocast") or not target.dots(bfloat16, bfloat16):
        return False
    may_round = call.dtype is float32 and precision == "bf16"
    return may_round or (narrow_operands(call) or call.args)[0].dtype is bfloat16


def _both_as(dtype: DType, a: Node, b: Node) -> Narrowed:
    return Narrowed(a, as_dtype(b, dtype), lambda x: as_dtype(x, dtype), dot=2)


def _moved(x: Node, dtype: DType) -> Node:
    """Convert between signed and unsigned bytes by shifting their range by 128."""
    top_bit = 128 if dtype is uint8 else -128
    return x if x.dtype is dtype else ops.bitwise_xor(ops.bitcast(x, dtype=dtype), top_bit)


def _about_zero_point(call: Call) -> Narrowed | None:
    """Match bytes less a zero point, times constants that fit in int8.

    The zero point then comes off the sums instead.
    """
    a, w = call.args
    widened, zero = a.operands if a.head is ops.subtract else (a, constant(0, int32))
    if widened.head is not ops.cast or widened.type is not a.type or set(zero.shape) - {1}:
        return None
    (x,) = widened.operands
    if x.dtype not in (int8, uint8) or not (
        isinstance(w, Constant) and _fits(w, int8) and _fits(zero, x.dtype)
    ):
        return None
    point = _moved(as_dtype(ops.reshape(zero, shape=()), x.dtype), uint8)
    if call.op is ops.conv:
        sums = w.value.sum(tuple(range(1, w.rank)), np.int32).reshape(-1, *[1] * (w.rank - 2))
    else:
        sums = w.value.sum(-2, np.int32, keepdims=True)
    excess = ops.multiply(constant(sums), as_dtype(point, int32))
    return Narrowed(
        x,
        as_dtype(w, int8),
        lambda y: _moved(y, uint8),
        4,
        lambda product: ops.subtract(product, excess),
        point,
    )


def _fits(x: Node, dtype: DType) -> bool:
    if isinstance(x, Constant):
        return bool(dtype.lowest <= int(x.value.min()) and int(x.value.max()) <= dtype.highest)
    return x.head is ops.cast and x.operands[0].dtype is dtype


def _unsigned_by_signed(a: Node, b: Node) -> Narrowed:
    """Make a product uint8 by int8, as VNNI needs.

    An operand of the wrong kind is shifted by 128, and the sums of the other correct for that.
    """

    def sums(x: Node, axis: int) -> Node:
        return ops.multiply(ops.reduce_sum(as_dtype(x, int32), axes=(axis,), keepdims=True), 128)

    def corrected(product: Node) -> Node:
        product = ops.subtract(product, sums(signed, -2)) if a.dtype is int8 else product
        return ops.add(product, sums(a, -1)) if b.dtype is uint8 else product

    signed = _moved(b, int8)
    return Narrowed(a, signed, lambda x: _moved(x, uint8), 4, corrected)


def _fits_int16(x: Node, room: int = 1 << 15) -> bool:
    """Return whether every value of `x` is known to fit in int16, as bytes less a zero point do."""
    if x.dtype is not int32:
        return x.dtype in (int8, uint8)
    if isinstance(x, Constant):
        return -room <= int(x.value.min()) and int(x.value.max()) < room
    if x.head is ops.subtract and room > 1 << 12:
        return all(_fits_int16(operand, room // 2) for operand in x.operands)
    return x.head in (ops.cast, ops.reshape, ops.transpose) and _fits_int16(x.operands[0], room)
