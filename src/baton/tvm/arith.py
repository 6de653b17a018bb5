"""`tvm.arith`, over Baton's simplifier and prover."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from baton import scalar
from baton.base.dtype import index
from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.tir.expr import as_prim, native_condition, prim, size_variables
from baton.tvm.tir.reduction import Range


@dataclass(frozen=True)
class ConstIntBound:
    POS_INF: ClassVar[int] = (1 << 63) - 1
    NEG_INF: ClassVar[int] = -POS_INF

    min_value: int
    max_value: int


class Analyzer:
    """As in TVM, only a `size_var` is known not to be negative.

    Baton's own variables of loops and shapes are all 0 or more, so it reasons about signed copies of them.
    """

    def __init__(self) -> None:
        self._signed: dict[scalar.Var, scalar.Var] = {}
        self._values: dict[scalar.Var, scalar.Expr] = {}
        self._ranges: dict[scalar.Var, scalar.Expr] = {}
        self._constraints: list[scalar.Expr] = []

    def bind(self, var: Any, expr: Any) -> None:
        if isinstance(expr, Range):
            self._limit(var, expr.min, expr.min + expr.extent - 1, override=False)
        else:
            self._values[var.expr] = self._resolved(expr)

    def update(self, var: Any, info: ConstIntBound, override: bool = False) -> None:
        low = None if info.min_value == ConstIntBound.NEG_INF else info.min_value
        self._limit(var, low, None if info.max_value == ConstIntBound.POS_INF else info.max_value, override)

    @contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        self._constraints.append(self._resolved(constraint))
        try:
            yield
        finally:
            self._constraints.pop()

    def simplify(self, expr: Any, steps: int = 2) -> Any:
        simplest = scalar.simplify(self._resolved(expr), self._facts)
        return prim(scalar.substitute(simplest, {copy: var for var, copy in self._signed.items()}), expr)

    def rewrite_simplify(self, expr: Any) -> Any:
        return self.simplify(expr)

    canonical_simplify = rewrite_simplify

    def can_prove(self, expr: Any, strength: int = 0) -> bool:
        return self._facts.prove(scalar.simplify(self._resolved(prim(native_condition(expr))), self._facts))

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        return self.can_prove(as_prim(lhs).equal(rhs))

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        e = scalar.simplify(self._resolved(expr), self._facts)
        is_data = e.dtype is not index and not isinstance(e, scalar.Const)
        low, high = (e.dtype.lowest, e.dtype.highest) if is_data else self._facts.bounds(e)
        return ConstIntBound(int(max(low, ConstIntBound.NEG_INF)), int(min(high, ConstIntBound.POS_INF)))

    @property
    def _facts(self) -> scalar.Facts:
        return scalar.Facts().assuming(*self._ranges.values(), *self._constraints)

    def _limit(self, var: Any, low: Any, high: Any, override: bool) -> None:
        """Record that `low <= var <= high`. None is no limit."""
        tests = [*([] if low is None else [var >= low]), *([] if high is None else [var <= high])]
        limits = scalar.all_of(map(self._resolved, tests))
        if self._ranges.get(var.expr, limits) is not limits and not override:
            problem = f"{var} already has another range"
            raise TVMValueError(problem, span=here(), hint="`update` replaces it, given `override=True`")
        self._ranges[var.expr] = limits

    def _resolved(self, expr: Any) -> scalar.Expr:
        e = as_prim(expr).expr
        for var in scalar.variables(e):
            if var.dtype is index and var not in size_variables and var not in self._signed:
                self._signed[var] = scalar.Var(var.name, signed=True)
        return scalar.substitute(e, self._signed | self._values)
