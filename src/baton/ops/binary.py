"""Arithmetic, comparisons and logic on two tensors of one dtype, which are broadcast."""

from __future__ import annotations

import operator

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, dtype_of, int8, uint64
from baton.graph import Node, between, f32, i32, rejected, sample
from baton.ops.edge_values import edge_pairs
from baton.ops.elementwise import ANYTHING, BITS, FLOATS, INTEGERS, binary, where
from baton.ops.gradients import no_gradient
from baton.scalar import Expr, Op

_SHAPES = [
    sample(f32[2, 19], f32[19]),
    sample(f32[2, 19], f32[2, 1]),
    sample(f32["n", "m"], f32["m"]),
    sample(f32[()], f32[()]),
    sample(f32[0, 3], f32[1]),
    rejected(f32[2, 3], f32[2], match="do not broadcast"),
    rejected(f32[3], i32[3], match="one dtype"),
]
_OTHER_INTEGERS = [sample(*edge_pairs(dtype)) for dtype in (int8, uint64)]


def _quotient(a: Expr, b: Expr) -> Expr:
    return scalar.apply(Op.DIV if a.dtype.is_float else Op.TRUNCDIV, a, b)


def divide_reference(a: Array, b: Array) -> Array:
    return a / b if dtype_of(a.dtype).is_float else numerics.truncating_divide(a, b)


def _divide_gradient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    scaled = divide(g, b)
    return [scaled, ops.negative(multiply(scaled, y))]


def _remainder_gradient(g: Node, quotient: Node) -> list[Node]:
    return [g, ops.negative(multiply(g, quotient))]


def _power_gradient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    """Where `a` is 0, a factor that would be infinite is replaced, since the other factor is 0."""
    is_zero = equal(a, 0)
    lowered = where(bitwise_and(is_zero, equal(b, 0)), 1, subtract(b, 1))
    slopes = multiply(b, power(a, lowered)), multiply(y, ops.log(where(is_zero, 1, a)))
    return [multiply(g, slope) for slope in slopes]


def _atan2_gradient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    scaled = divide(g, add(multiply(a, a), multiply(b, b)))
    return [multiply(scaled, b), ops.negative(multiply(scaled, a))]


def _extreme_gradient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    """Equal operands share it."""
    share = where(equal(a, b), multiply(g, 0.5), g)
    return [where(equal(x, y), share, 0) for x in (a, b)]


add = binary(
    "add",
    Op.ADD,
    np.add,
    "`a + b`. Integers wrap.",
    samples=[*_SHAPES, *_OTHER_INTEGERS],
    gradient=lambda g, y, a, b: [g, g],
)
subtract = binary(
    "subtract",
    Op.SUB,
    np.subtract,
    "`a - b`. Integers wrap.",
    gradient=lambda g, y, a, b: [g, ops.negative(g)],
)
multiply = binary(
    "multiply",
    Op.MUL,
    np.multiply,
    "`a * b`. Integers wrap.",
    samples=_OTHER_INTEGERS,
    gradient=lambda g, y, a, b: [multiply(g, b), multiply(g, a)],
)
divide = binary(
    "divide",
    _quotient,
    divide_reference,
    "`a / b`. An integer quotient is rounded towards zero, and is 0 if `b` is.",
    samples=_OTHER_INTEGERS,
    gradient=_divide_gradient,
)
floor_divide = binary(
    "floor_divide",
    Op.FLOORDIV,
    numerics.floor_divide,
    "The exact `a / b` rounded down, as in Python. An integer quotient is 0 if `b` is.",
    samples=[
        *_OTHER_INTEGERS,
        *(sample(np.array([0.5, 1, -2, 20, 3e6], x), np.array(0.1, x)) for x in (np.float32, np.float64)),
    ],
    accuracy=Accuracy.EXACT,
    gradient=no_gradient,
)
floor_mod = binary(
    "floor_mod",
    Op.FLOORMOD,
    np.mod,
    "The remainder that has the sign of `b`, as in Python. An integer remainder is 0 if `b` is.",
    samples=_OTHER_INTEGERS,
    accuracy=Accuracy.EXACT,
    gradient=lambda g, y, a, b: _remainder_gradient(g, floor_divide(a, b)),
)
trunc_mod = binary(
    "trunc_mod",
    Op.TRUNCMOD,
    np.fmod,
    "The remainder that has the sign of `a`, as in C. An integer remainder is 0 if `b` is.",
    samples=_OTHER_INTEGERS,
    accuracy=Accuracy.EXACT,
    gradient=lambda g, y, a, b: _remainder_gradient(g, ops.trunc(divide(a, b))),
)
power = binary(
    "power",
    Op.POW,
    numerics.power,
    "`a` to the power `b`. For integers, a negative exponent gives the quotient rounded towards zero.",
    samples=[sample(between(f32[19], 0, 9), f32[19])],
    gradient=_power_gradient,
)
atan2 = binary(
    "atan2",
    Op.ATAN2,
    np.arctan2,
    "The angle of the point (`b`, `a`), from -pi to pi.",
    FLOATS,
    gradient=_atan2_gradient,
)

maximum = binary(
    "maximum",
    Op.MAX,
    numerics.maximum,
    "The greater: NaN if either is, and `a` of two zeros.",
    ANYTHING,
    accuracy=Accuracy.EXACT,
    gradient=_extreme_gradient,
)
minimum = binary(
    "minimum",
    Op.MIN,
    numerics.minimum,
    "The lesser: NaN if either is, and `a` of two zeros.",
    ANYTHING,
    accuracy=Accuracy.EXACT,
    gradient=_extreme_gradient,
)

equal = binary("equal", Op.EQ, np.equal, "`a == b`. NaN equals nothing.", ANYTHING)
not_equal = binary("not_equal", Op.NE, np.not_equal, "`a != b`. NaN differs from everything.", ANYTHING)
less = binary("less", Op.LT, np.less, "`a < b`.", ANYTHING, _OTHER_INTEGERS)
less_equal = binary("less_equal", Op.LE, np.less_equal, "`a <= b`.", ANYTHING)
greater = binary("greater", operator.gt, np.greater, "`a > b`.", ANYTHING)
greater_equal = binary("greater_equal", operator.ge, np.greater_equal, "`a >= b`.", ANYTHING)

bitwise_and = binary("bitwise_and", Op.AND, np.bitwise_and, "`a & b`; of booleans, whether both hold.", BITS)
bitwise_or = binary("bitwise_or", Op.OR, np.bitwise_or, "`a | b`; of booleans, whether either holds.", BITS)
bitwise_xor = binary(
    "bitwise_xor", Op.XOR, np.bitwise_xor, "`a ^ b`; of booleans, whether they differ.", BITS
)
left_shift = binary(
    "left_shift",
    Op.SHL,
    np.left_shift,
    "`a << b`. An amount that is negative or too wide shifts every bit out.",
    INTEGERS,
    _OTHER_INTEGERS,
)
right_shift = binary(
    "right_shift",
    Op.SHR,
    np.right_shift,
    "`a >> b`, keeping the sign. An amount that is negative or too wide shifts every bit out.",
    INTEGERS,
    _OTHER_INTEGERS,
)
