"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
import math

from baton import graph, ops
from baton.base.dtype import DType, bool_, float64, int64, uint8
from baton.frontends.builders import as_float
from baton.frontends.onnx.emulated_types import EMULATED_TYPES, EmulatedType
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Call, Node
from baton.ops.elementwise import as_dtype
from baton.tensor import same_dtype

_EQUIVALENTS = {
    "Abs": ops.abs_,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Add": ops.add,
    "And": ops.bitwise_and,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_not,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Div": ops.divide,
    "Equal": ops.equal,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "IsNaN": ops.isnan,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.bitwise_not,
    "Or": ops.bitwise_or,
    "Reciprocal": ops.reciprocal,
    "Round": ops.rint,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "Where": ops.where,
    "Xor": ops.bitwise_xor,
}

_VARIADIC = {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}


@converts(*_EQUIVALENTS)
def equivalent(node: Operation) -> Node:
    return _EQUIVALENTS[node.operator](*node.operands)


@converts(*_VARIADIC)
def variadic(node: Operation) -> Node:
    return functools.reduce(_VARIADIC[node.operator], node.operands)


@converts("Sub")
def subtract(node: Operation) -> Node:
    """It may be the last step of a LogSoftmax that is spelled out, and the whole keeps more digits."""
    match node[0], node[1]:
        case (
            Call(ops.subtract, (x, Call(ops.reduce_max, (same,), over))) as shifted,
            Call(ops.log, (Call(ops.reduce_sum, (Call(ops.exp, (exponent,)),), summed),)),
        ) if (
            x is same
            and exponent is shifted
            and over == summed
            and over["keepdims"]
            and len(over["axes"]) == 1
        ):
            return ops.log_softmax(x, axis=over["axes"][0])
    return ops.subtract(node[0], node[1])


@converts("Mean")
def mean(node: Operation) -> Node:
    dtype = same_dtype(*node.operands)
    total = functools.reduce(ops.add, map(as_float, node.operands))
    return as_dtype(ops.divide(total, len(node.operands)), dtype)


@converts("Erf")
def erf(node: Operation) -> Node:
    return as_dtype(ops.erf(as_float(node[0])), node[0].dtype)


@converts("Mod")
def mod(node: Operation) -> Node:
    return (ops.trunc_mod if node.choice("fmod", 0, 1) else ops.floor_mod)(node[0], node[1])


@converts("Pow")
def power(node: Operation) -> Node:
    """The result has the base's dtype, whatever the exponent's."""
    base, exponent = node[0], node[1]
    if base.dtype is exponent.dtype:
        return ops.power(base, exponent)
    if base.dtype.is_float:
        common = float64 if exponent.dtype is float64 else base.dtype.accumulator
    else:
        common = float64 if exponent.dtype.is_float else int64
    return as_dtype(ops.power(as_dtype(base, common), as_dtype(exponent, common)), base.dtype)


@converts("BitShift")
def bit_shift(node: Operation) -> Node:
    is_left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return (ops.left_shift if is_left else ops.right_shift)(node[0], node[1])


@converts("IsInf")
def is_inf(node: Operation) -> Node:
    x, negative, positive = node[0], node.attrs["detect_negative"], node.attrs["detect_positive"]
    if negative and positive:
        return ops.isinf(x)
    if negative or positive:
        return ops.equal(x, math.inf if positive else -math.inf)
    return ops.broadcast_to(graph.constant(False), shape=x.shape)


@converts("Cast")
def cast_to(node: Operation) -> Node:
    code = node.attrs["to"]
    return _cast(node, EMULATED_TYPES.get(code) or element_type(code, "the result of Cast"))


@converts("CastLike")
def cast_like(node: Operation) -> Node:
    return _cast(node, node.emulated.type_of(node[1]) or node[1].dtype)


def _cast(node: Operation, to: DType | EmulatedType) -> Node:
    if isinstance(to, DType):
        return node.emulated.widened(node.widening.for_a_cast(node[0], to), to)
    saturate, mode = bool(node.attrs.get("saturate", 1)), node.choice("round_mode", "up", "down", "nearest")
    return node.emulated.marked(to.rounded(node.widening.for_a_cast(node[0], to.holder), saturate, mode), to)


@converts("BitCast")
def bit_cast(node: Operation) -> Node:
    x, dtype = node[0], element_type(node.attrs["to"], "the result of BitCast")
    # A boolean is a byte that is 0 or 1.
    x = as_dtype(x, uint8) if x.dtype is bool_ else x
    return as_dtype(ops.bitcast(x, dtype=uint8 if dtype is bool_ else dtype), dtype)


@converts("Clip")
def clip(node: Operation) -> Node:
    x = node[0]
    if node.version < 11:
        return ops.clip(x, node.attrs["min"], node.attrs["max"])
    low, high = (node.scalar(i) if node.optional(i) else None for i in (1, 2))
    if low and high:
        return ops.clip(x, low, high)
    return ops.maximum(x, low) if low else ops.minimum(x, high) if high else x


@converts("Identity")
def identity(node: Operation) -> Node:
    return node[0]
