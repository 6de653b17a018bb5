"""What each primitive computes. Constant folding and the loop evaluator both come here."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base import numerics
from baton.base.dtype import Array, DType, index
from baton.scalar.expr import Op

_ON_INDICES: dict[Op, Callable[..., Any]] = {
    Op.MUL: lambda *factors: math.prod(map(int, factors)),
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.FLOORMOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.BROADCAST: lambda a, b: b if a == 1 else a,
    Op.SELECT: lambda test, a, b: a if test else b,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}

FLOAT_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.DIV: np.divide,
    Op.FMA: lambda a, b, c: a.astype(np.longdouble) * b.astype(np.longdouble) + c.astype(np.longdouble),
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.RINT: np.rint,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.LOG2: np.log2,
    Op.LOG10: np.log10,
    Op.ERF: numerics.erf,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ASIN: np.arcsin,
    Op.ACOS: np.arccos,
    Op.ATAN: np.arctan,
    Op.ATAN2: np.arctan2,
    Op.SINH: np.sinh,
    Op.COSH: np.cosh,
    Op.TANH: np.tanh,
    Op.ASINH: np.arcsinh,
    Op.ACOSH: np.arccosh,
    Op.ATANH: np.arctanh,
}

BIT_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    # NumPy shifts every bit out when the amount is negative or too wide, and so do we.
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.POPCOUNT: lambda a: np.bitwise_count(a.view(f"u{a.itemsize}")),
}

_ON_DATA: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.POW: numerics.power,
    Op.FLOORDIV: numerics.floor_divide,
    Op.FLOORMOD: np.mod,
    Op.TRUNCDIV: numerics.truncating_divide,
    Op.TRUNCMOD: np.fmod,
    Op.MIN: numerics.minimum,
    Op.MAX: numerics.maximum,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    **FLOAT_FUNCTIONS,
    **BIT_FUNCTIONS,
}


def compute(op: Op, values: Sequence[Any], source: DType, result: DType) -> Any:
    """Apply `op` to Python numbers of type `source`, giving a Python number of type `result`."""
    if op is Op.SELECT or (source is index and op is not Op.CAST):
        return _ON_INDICES[op](*values)
    arrays: list[Array] = [np.array(value, source.numpy) for value in values]
    with np.errstate(all="ignore"):
        if op is Op.CAST:
            return numerics.convert(arrays[0], result).item()
        if op is Op.BITCAST:
            return arrays[0].view(result.numpy).item()
        return np.asarray(_ON_DATA[op](*arrays)).astype(result.numpy).item()
