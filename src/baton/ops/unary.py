"""Functions of one number, applied to every element."""

from __future__ import annotations

import functools
import math

import numpy as np

from baton import scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array
from baton.graph import Node, between, f32, sample
from baton.ops.binary import add, divide, multiply, subtract
from baton.ops.elementwise import BITS, NUMBERS, unary
from baton.scalar import Expr, Op

_SHAPES = [sample(f32[()]), sample(f32[2, 0])]
_WIDE_RANGE = [sample(between(f32[37], -80, 80))]
_FAR_ANGLES = [*_WIDE_RANGE, sample(np.array([math.pi, math.pi / 2, 1e6, -1e10, 1e30], np.float32))]
_ALL_MAGNITUDES = [sample(np.geomspace(1e-42, 1e38, 19).astype(np.float32))]
_WITHIN_ONE = [sample(between(f32[19], -1, 1))]
_NO_FRACTION_BITS = [sample(np.array([2**23 - 0.5, 2**23 + 1, -(2**23) - 1, 2**31, -1e30], np.float32))]


def _sign_reference(x: Array) -> Array:
    """Adding 0 makes that of -0 the +0 that NumPy gives in all but bfloat16."""
    return np.asarray(np.sign(x) + np.zeros_like(x))


def _sign(x: Expr) -> Expr:
    difference = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return scalar.select(x.ne(x), x, difference) if x.dtype.is_float else difference


def _round_away(x: Expr) -> Expr:
    # Adding a half first would round the float just below 0.5 up to 1.
    whole = scalar.apply(Op.TRUNC, x)
    return scalar.select(abs(x - whole) >= 0.5, scalar.select(x < 0, whole - 1, whole + 1), whole)


def _round_away_reference(x: Array) -> Array:
    fraction, whole = np.modf(x)
    return np.asarray(whole + np.trunc(fraction + fraction))


def _flat(g: Node, y: Node, x: Node) -> None:
    """The gradient of a step function."""


def _square(x: Node) -> Node:
    return multiply(x, x)


def _one_minus_square(x: Node) -> Node:
    """Factored, which keeps it accurate near 1."""
    return multiply(subtract(1, x), add(1, x))


negative = unary(
    "negative",
    Op.NEG,
    np.negative,
    "`-x`. Integers wrap.",
    NUMBERS,
    _SHAPES,
    accuracy=Accuracy.EXACT,
    gradient=lambda g, y, x: negative(g),
)
abs_ = unary(
    "abs",
    Op.ABS,
    np.abs,
    "The magnitude. That of the lowest integer wraps to itself.",
    NUMBERS,
    accuracy=Accuracy.EXACT,
    gradient=lambda g, y, x: multiply(g, sign(x)),
)
sign = unary(
    "sign",
    _sign,
    _sign_reference,
    "-1, 0 or 1; NaN for NaN.",
    NUMBERS,
    accuracy=Accuracy.EXACT,
    gradient=_flat,
)
bitwise_not = unary("bitwise_not", Op.NOT, np.invert, "`~x`; of a boolean, its opposite.", BITS)
isnan = unary("isnan", lambda x: x.ne(x), np.isnan, "Whether `x` is NaN.")
isinf = unary("isinf", lambda x: abs(x).eq(math.inf), np.isinf, "Whether `x` is infinite, of either sign.")

_whole = functools.partial(unary, samples=_NO_FRACTION_BITS, gradient=_flat, accuracy=Accuracy.EXACT)
floor = _whole("floor", Op.FLOOR, np.floor, "Round down.")
ceil = _whole("ceil", Op.CEIL, np.ceil, "Round up.")
trunc = _whole("trunc", Op.TRUNC, np.trunc, "Round towards zero.")
rint = _whole("rint", Op.RINT, np.rint, "Round to nearest, and halves to even.")
round_away = _whole(
    "round_away", _round_away, _round_away_reference, "Round to nearest, and halves away from zero."
)

sqrt = unary(
    "sqrt",
    Op.SQRT,
    np.sqrt,
    "The square root.",
    samples=_ALL_MAGNITUDES,
    gradient=lambda g, y, x: divide(g, add(y, y)),
)
exp = unary(
    "exp", Op.EXP, np.exp, "e to the power `x`.", samples=_WIDE_RANGE, gradient=lambda g, y, x: multiply(g, y)
)
expm1 = unary(
    "expm1",
    Op.EXPM1,
    np.expm1,
    "`exp(x) - 1`, accurate near zero.",
    samples=_WITHIN_ONE,
    gradient=lambda g, y, x: multiply(g, exp(x)),
)
log = unary(
    "log",
    Op.LOG,
    np.log,
    "The natural logarithm.",
    samples=_ALL_MAGNITUDES,
    gradient=lambda g, y, x: divide(g, x),
)
log1p = unary(
    "log1p",
    Op.LOG1P,
    np.log1p,
    "`log(1 + x)`, accurate near zero.",
    samples=_WITHIN_ONE,
    gradient=lambda g, y, x: divide(g, add(x, 1)),
)
log2 = unary(
    "log2",
    Op.LOG2,
    np.log2,
    "The logarithm to base 2.",
    samples=_ALL_MAGNITUDES,
    gradient=lambda g, y, x: divide(g, multiply(x, math.log(2))),
)
log10 = unary(
    "log10",
    Op.LOG10,
    np.log10,
    "The logarithm to base 10.",
    samples=_ALL_MAGNITUDES,
    gradient=lambda g, y, x: divide(g, multiply(x, math.log(10))),
)
erf = unary(
    "erf",
    Op.ERF,
    numerics.erf,
    "The error function.",
    samples=[sample(between(f32[37], -4, 4))],
    gradient=lambda g, y, x: multiply(g, multiply(exp(negative(_square(x))), 2 / math.sqrt(math.pi))),
)

sin = unary(
    "sin",
    Op.SIN,
    np.sin,
    "The sine of an angle in radians.",
    samples=_FAR_ANGLES,
    gradient=lambda g, y, x: multiply(g, cos(x)),
)
cos = unary(
    "cos",
    Op.COS,
    np.cos,
    "The cosine of an angle in radians.",
    samples=_FAR_ANGLES,
    gradient=lambda g, y, x: multiply(g, negative(sin(x))),
)
tan = unary(
    "tan",
    Op.TAN,
    np.tan,
    "The tangent of an angle in radians.",
    samples=_WIDE_RANGE,
    gradient=lambda g, y, x: multiply(g, add(_square(y), 1)),
)
asin = unary(
    "asin",
    Op.ASIN,
    np.arcsin,
    "The inverse sine.",
    samples=_WITHIN_ONE,
    gradient=lambda g, y, x: divide(g, sqrt(_one_minus_square(x))),
)
acos = unary(
    "acos",
    Op.ACOS,
    np.arccos,
    "The inverse cosine.",
    samples=_WITHIN_ONE,
    gradient=lambda g, y, x: divide(g, negative(sqrt(_one_minus_square(x)))),
)
atan = unary(
    "atan", Op.ATAN, np.arctan, "The inverse tangent.", gradient=lambda g, y, x: divide(g, add(_square(x), 1))
)
sinh = unary("sinh", Op.SINH, np.sinh, "The hyperbolic sine.", gradient=lambda g, y, x: multiply(g, cosh(x)))
cosh = unary(
    "cosh", Op.COSH, np.cosh, "The hyperbolic cosine.", gradient=lambda g, y, x: multiply(g, sinh(x))
)
tanh = unary(
    "tanh",
    Op.TANH,
    np.tanh,
    "The hyperbolic tangent.",
    samples=[sample(between(f32[37], -9, 9))],
    gradient=lambda g, y, x: multiply(g, _one_minus_square(y)),
)
asinh = unary(
    "asinh",
    Op.ASINH,
    np.arcsinh,
    "The inverse hyperbolic sine.",
    samples=_ALL_MAGNITUDES,
    gradient=lambda g, y, x: divide(g, cosh(y)),
)
acosh = unary(
    "acosh",
    Op.ACOSH,
    np.arccosh,
    "The inverse hyperbolic cosine.",
    samples=_ALL_MAGNITUDES,
    gradient=lambda g, y, x: divide(g, sinh(y)),
)
atanh = unary(
    "atanh",
    Op.ATANH,
    np.arctanh,
    "The inverse hyperbolic tangent.",
    samples=_WITHIN_ONE,
    gradient=lambda g, y, x: divide(g, _one_minus_square(x)),
)
