"""`tvm.arith`, over Baton's simplifier and prover."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from baton import scalar
from baton.tvm.tir.expr import as_prim, native_condition, prim
from baton.tvm.tir.reduction import Range


@dataclass(frozen=True)
class ConstIntBound:
    POS_INF: ClassVar[int] = (1 << 63) - 1
    NEG_INF: ClassVar[int] = -POS_INF

    min_value: int
    max_value: int


class Analyzer:
    """An integer variable is taken to be an extent or a position, so not negative."""

    def __init__(self) -> None:
        self._facts = scalar.Facts()
        self._values: dict[scalar.Var, scalar.Expr] = {}

    def bind(self, var: Any, expr: Any) -> None:
        if isinstance(expr, Range):
            self._assume(var >= expr.min, var < expr.min + expr.extent)
        else:
            self._values[var.expr] = self._resolved(expr)

    def update(self, var: Any, info: ConstIntBound, override: bool = False) -> None:
        self._assume(var >= info.min_value, var <= info.max_value)

    @contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        outer = self._facts
        self._assume(constraint)
        try:
            yield
        finally:
            self._facts = outer

    def simplify(self, expr: Any, steps: int = 2) -> Any:
        return prim(scalar.simplify(self._resolved(expr), self._facts), expr)

    rewrite_simplify = canonical_simplify = simplify

    def can_prove(self, expr: Any, strength: int = 0) -> bool:
        return self._facts.prove(native_condition(self.simplify(expr)))

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        return self.can_prove(as_prim(lhs).equal(rhs))

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        low, high = self._facts.bounds(self.simplify(expr).expr)
        return ConstIntBound(
            ConstIntBound.NEG_INF if low == -math.inf else int(low),
            ConstIntBound.POS_INF if high == math.inf else int(high),
        )

    def _assume(self, *conditions: Any) -> None:
        self._facts = self._facts.assuming(*map(self._resolved, conditions))

    def _resolved(self, expr: Any) -> scalar.Expr:
        return scalar.substitute(as_prim(expr).expr, self._values)
