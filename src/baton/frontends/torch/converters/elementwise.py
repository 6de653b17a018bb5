"""Arithmetic, comparisons and activations, with PyTorch's type promotion."""

from __future__ import annotations

import functools
import math
from typing import Any

from baton import ops
from baton.base.dtype import bool_, float64, int64
from baton.frontends.builders import (
    zeros,
)
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    tensor,
)
from baton.graph import Node, Operator
from baton.ops.elementwise import as_dtype

_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 log log10 log1p log2 sin sinh sqrt tan tanh
    reciprocal rsqrt sigmoid relu maximum minimum bitwise_and bitwise_not bitwise_or bitwise_xor
"""
_ARITHMETIC = {
    **{name: getattr(ops, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(["neg", "_neg_view"], ops.negative),
    "hardswish": ops.hard_swish,
    "_prelu_kernel": ops.prelu,
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], ops.left_shift),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], ops.right_shift),
}
_DIVISIONS = {"fmod": ops.trunc_mod, "remainder": ops.floor_mod, "floor_divide": ops.floor_divide}
_ROUNDINGS = {"ceil": ops.ceil, "floor": ops.floor, "trunc": ops.trunc, "round": ops.rint}
_COMPARISONS = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
}
_LOGIC = {f"logical_{name}": getattr(ops, f"bitwise_{name}") for name in ("and", "or", "xor", "not")}


@converts(*_ARITHMETIC)
def arithmetic(call: Operation, *operands: Operand) -> Node:
    return _ARITHMETIC[call.name](*call.wide(*operands))


@converts(*_COMPARISONS)
def compare(call: Operation, x: Operand, y: Operand) -> Node:
    dtype = call.common_dtype()
    return _COMPARISONS[call.name](tensor(x, dtype), tensor(y, dtype))


@converts(*_LOGIC)
def logic(call: Operation, *operands: Node) -> Node:
    return _LOGIC[call.name](*(as_dtype(x, bool_) for x in operands))  # type: ignore[no-any-return]


@converts("ceil", "floor", "trunc", "round.default")
def round_(call: Operation, x: Node) -> Node:
    return _ROUNDINGS[call.name](x) if x.dtype.is_float else x


@converts("round.decimals")
def round_to_decimals(call: Operation, x: Node, decimals: int) -> Node:
    there, back = (ops.multiply, ops.divide) if decimals >= 0 else (ops.divide, ops.multiply)
    return back(ops.rint(there(*call.wide(x), 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@converts("isnan", "isinf")
def classify(call: Operation, x: Node) -> Node:
    return (
        (ops.isnan if call.name == "isnan" else ops.isinf)(x) if x.dtype.is_float else zeros(x.shape, bool_)
    )


@converts("abs")
def abs_(call: Operation, x: Node) -> Node:
    return ops.abs_(x) if x.dtype.is_signed else x


@converts("angle")
def angle(call: Operation, x: Node) -> Node:
    (x,) = call.wide(x)
    return ops.where(ops.isnan(x), x, ops.where(ops.less(x, 0), tensor(math.pi, x.dtype), 0))


@converts("sign")
def sign(call: Operation, x: Node) -> Node:
    """That of NaN is 0."""
    if x.dtype is bool_:
        return x
    return ops.where(ops.isnan(x), 0, ops.sign(x)) if x.dtype.is_float else ops.sign(x)


@converts("signbit")
def signbit(call: Operation, x: Node) -> Node:
    return ops.less(ops.bitcast(as_dtype(x, float64), dtype=int64), 0)


@converts("copysign")
def copysign(call: Operation, x: Node, y: Operand) -> Node:
    magnitude, y = ops.abs_(call.wide(x)[0]), tensor(y, call.dtype)
    return ops.where(signbit(call, y), ops.negative(magnitude), magnitude)


def times(x: Node, factor: Operand) -> Node:
    if factor == 1:
        return x
    return (ops.bitwise_and if x.dtype is bool_ else ops.multiply)(x, tensor(factor, x.dtype))


@converts("add", "sub")
def add(call: Operation, x: Operand, y: Operand, alpha: Operand = 1) -> Node:
    x, y = call.wide(x, y)
    op = ops.subtract if call.name == "sub" else ops.bitwise_or if call.dtype is bool_ else ops.add
    return op(x, times(y, alpha))


@converts("mul")
def mul(call: Operation, x: Operand, y: Operand) -> Node:
    return times(*call.wide(x, y))


@converts("prims::fma")
def multiply_add(call: Operation, *operands: Operand) -> Node:
    a, b, c = call.wide(*operands)
    return ops.add(ops.multiply(a, b), c)


@converts(*_DIVISIONS)
def division(call: Operation, x: Operand, y: Operand) -> Node:
    return _divided(call, _DIVISIONS[call.name], x, y)


def _divided(call: Operation, divide: Operator, x: Operand, y: Operand) -> Node:
    """PyTorch refuses to divide an integer by zero, where Baton's operators give 0."""
    is_safe = call.dtype.is_float or 0 in call.shape or (isinstance(y, int) and y != 0)
    x, y = call.wide(x, y)
    return divide(
        x,
        y if is_safe else call.only_if(y, ops.not_equal(y, 0), "ZeroDivisionError: an integer divisor is 0"),
    )


@converts("div", "true_divide")
def div(call: Operation, x: Operand, y: Operand, rounding_mode: str | None = None) -> Node:
    quotient = _divided(call, ops.floor_divide if rounding_mode == "floor" else ops.divide, x, y)
    return ops.trunc(quotient) if rounding_mode == "trunc" and call.dtype.is_float else quotient


@converts("pow")
def pow_(call: Operation, base: Operand, exponent: Operand) -> Node:
    """Small exponents are special in PyTorch too, and differ from `power` at -0.0 and -inf."""
    x, y = call.wide(base, exponent)
    if exponent in (1, 2, 3):
        return functools.reduce(times, [x] * int(exponent))
    roots: dict[Any, Operator] = {0.5: ops.sqrt, -0.5: ops.rsqrt, -1: ops.reciprocal}
    return roots[exponent](x) if exponent in roots and x.dtype.is_float else ops.power(x, y)


@converts("exp2")
def exp2(call: Operation, x: Node) -> Node:
    return ops.power(*call.wide(2, x))


@converts("ldexp")
def ldexp(call: Operation, x: Node, exponent: Node) -> Node:
    if exponent.dtype.is_float:
        return ops.multiply(as_dtype(x, float64), ops.power(2, as_dtype(exponent, float64)))
    # The power may be too large or too small for a float64 where the product is not, so it comes in thirds.
    # They are built from their bits, since a GPU's `pow` is not exact.
    rest, y = ops.clip(as_dtype(exponent, int64), -3 * 1022, 3 * 1022), as_dtype(x, float64)
    for parts in (3, 2, 1):
        part = ops.divide(rest, parts)
        y = ops.multiply(y, ops.bitcast(ops.left_shift(ops.add(part, 1023), 52), dtype=float64))
        rest = ops.subtract(rest, part)
    return y


@converts("hypot")
def hypot(call: Operation, x: Node, y: Node) -> Node:
    return length_of(*call.wide(x, y))


def length_of(x: Node, y: Node) -> Node:
    """With no square that could overflow."""
    x, y = ops.abs_(x), ops.abs_(y)
    most = ops.maximum(x, y)
    ratio = ops.where(ops.equal(x, y), 1, ops.divide(ops.minimum(x, y), most))
    length = ops.multiply(most, ops.sqrt(ops.add(ops.multiply(ratio, ratio), 1)))
    return ops.where(ops.bitwise_or(ops.isinf(x), ops.isinf(y)), math.inf, length)


@converts("fmax", "fmin")
def extreme_number(call: Operation, x: Node, y: Node) -> Node:
    x, y = call.wide(x, y)
    extreme = (ops.maximum if call.name == "fmax" else ops.minimum)(x, y)
    return ops.where(ops.not_equal(x, x), y, ops.where(ops.not_equal(y, y), x, extreme))


@converts("clamp", "hardtanh")
def clamp(call: Operation, x: Node, low: Operand | None, high: Operand | None) -> Node:
    x = as_dtype(x, call.dtype)
    x = x if low is None else ops.maximum(x, tensor(low, x.dtype))
    return x if high is None else ops.minimum(x, tensor(high, x.dtype))


@converts("where.self")
def where(call: Operation, condition: Node, x: Node, y: Node) -> Node:
    return ops.where(as_dtype(condition, bool_), as_dtype(x, call.dtype), as_dtype(y, call.dtype))


@converts("gelu")
def gelu(call: Operation, x: Node, approximate: str) -> Node:
    return ops.gelu(x, approximate=approximate == "tanh")


@converts("leaky_relu")
def leaky_relu(call: Operation, x: Node, slope: Operand) -> Node:
    return ops.prelu(*call.wide(x, slope))


@converts("elu")
def elu(call: Operation, x: Node, alpha: Operand, scale: Operand, input_scale: Operand) -> Node:
    (x,) = call.wide(x)
    return times(ops.where(ops.greater(x, 0), x, times(ops.expm1(times(x, input_scale)), alpha)), scale)
