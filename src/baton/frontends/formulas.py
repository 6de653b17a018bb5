"""Graph values with Python's operators, so that a long elementwise formula reads as its algebra."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from baton import graph, ops
from baton.base.dtype import float64
from baton.graph import Node, Operator
from baton.ops.elementwise import as_dtype

Method = Callable[["Formula", "Formula | float"], "Formula"]


def lifted(op: Operator) -> Callable[..., Formula]:
    """Return `op` as a function of formulas and Python numbers."""
    return lambda *operands, **attrs: Formula(
        op(*(x.node if isinstance(x, Formula) else x for x in operands), **attrs)
    )


def _method(op: Operator, is_reflected: bool = False) -> Method:
    return lambda x, y: lifted(op)(y, x) if is_reflected else lifted(op)(x, y)


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    """A tensor of float64, or of booleans where it is the result of a comparison."""

    node: Node

    @staticmethod
    def of(x: Node | float) -> Formula:
        return Formula(as_dtype(x, float64) if isinstance(x, Node) else graph.constant(x, float64))

    __add__, __radd__ = _method(ops.add), _method(ops.add, True)
    __sub__, __rsub__ = _method(ops.subtract), _method(ops.subtract, True)
    __mul__, __rmul__ = _method(ops.multiply), _method(ops.multiply, True)
    __truediv__, __rtruediv__ = _method(ops.divide), _method(ops.divide, True)
    __lt__, __le__ = _method(ops.less), _method(ops.less_equal)
    __gt__, __ge__ = _method(ops.greater), _method(ops.greater_equal)
    __and__, __or__ = _method(ops.bitwise_and), _method(ops.bitwise_or)
    eq, ne = _method(ops.equal), _method(ops.not_equal)

    def __neg__(self) -> Formula:
        return Formula(ops.negative(self.node))

    def __abs__(self) -> Formula:
        return Formula(ops.abs_(self.node))

    def __pow__(self, exponent: Formula | int) -> Formula:
        """A power whose exponent is a Python integer is made by squaring."""
        if isinstance(exponent, Formula) or exponent == 0:
            return lifted(ops.power)(self, exponent)
        if exponent < 0:
            return (1 / self) ** -exponent
        return (
            self
            if exponent == 1
            else self ** (exponent - 1) * self
            if exponent % 2
            else (self * self) ** (exponent // 2)
        )

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value while it is being built")


def where(condition: Formula, x: Formula | float, y: Formula | float) -> Formula:
    return lifted(ops.where)(condition, x if isinstance(x, Formula) else Formula.of(x), y)


exp, expm1, log, log1p, sqrt = map(lifted, (ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt))
sin, cos, tan, floor, rint = map(lifted, (ops.sin, ops.cos, ops.tan, ops.floor, ops.rint))
minimum, maximum = lifted(ops.minimum), lifted(ops.maximum)
