"""Shape arithmetic that passes through floats, as in `floor(height * 0.5)`.

It is followed only while floats would be exact, which they are for extents of any likely size: through sums
and products with short binary fractions, and then one division.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array
from baton.graph import Call, Operator
from baton.scalar import Expr, Extent

_LONGEST_TERM = 1 << 12
"""Above and below the line of a constant. 0.6 as a float has far longer ones."""


@dataclass(frozen=True)
class Ratio:
    above: Extent
    below: int = 1


class _Inexact(Exception):
    pass


def apply(call: Call, operands: list[Array]) -> Any:
    """The elements of a call that takes or gives floats, or None if they cannot be followed."""
    dtypes = [call.dtype, *(x.dtype for x in call.args)]
    if any(dtype.bits < 32 for dtype in dtypes):
        return None
    function = _truncate if call.op is ops.cast and not call.dtype.is_float else _RULES.get(call.op)
    if function is None:
        return None

    def element(*values: Any) -> Any:
        if any(isinstance(x, Expr | Ratio) for x in values):
            return function(*map(_as_ratio, values))
        assert call.op.reference is not None
        numbers = [np.array(x, arg.dtype.numpy) for x, arg in zip(values, call.args, strict=True)]
        with np.errstate(all="ignore"):
            return call.op.reference(*numbers, **call.attrs).item()

    try:
        return np.frompyfunc(element, len(operands), 1)(*operands)
    except _Inexact:
        return None


def _as_ratio(value: Any) -> Ratio:
    if isinstance(value, Ratio | Expr):
        return value if isinstance(value, Ratio) else Ratio(value)
    if not np.isfinite(value):
        raise _Inexact
    above, below = Fraction(value).as_integer_ratio()
    if max(abs(above), below) > _LONGEST_TERM:
        raise _Inexact
    return Ratio(above, below)


def _unrounded(*values: Ratio) -> None:
    if any(x.below.bit_count() != 1 for x in values):
        raise _Inexact


def _add(a: Ratio, b: Ratio) -> Ratio:
    _unrounded(a, b)
    return Ratio(a.above * b.below + b.above * a.below, a.below * b.below)


def _multiply(a: Ratio, b: Ratio) -> Ratio:
    _unrounded(a, b)
    return Ratio(a.above * b.above, a.below * b.below)


def _divide(a: Ratio, b: Ratio) -> Ratio:
    _unrounded(a, b)
    if not isinstance(b.above, int) or b.above == 0:
        raise _Inexact
    return Ratio(a.above * b.below * (1 if b.above > 0 else -1), a.below * abs(b.above))


def _truncate(x: Ratio) -> Extent:
    return scalar.select(x.above >= 0, x.above // x.below, -(-x.above // x.below))


_RULES: dict[Operator, Callable[..., Any]] = {
    ops.cast: lambda x: x,
    ops.add: _add,
    ops.subtract: lambda a, b: _add(a, Ratio(-b.above, b.below)),
    ops.multiply: _multiply,
    ops.divide: _divide,
    ops.floor: lambda x: Ratio(x.above // x.below),
    ops.ceil: lambda x: Ratio(scalar.ceildiv(x.above, x.below)),
}
