"""Show that conditions on indices cannot all hold.

Atoms are treated as unknowns of a linear system. Each brings the inequalities that define it, and
those that are defined by cases (minimum, choice, division by a symbol) split the proof.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from baton.base.dtype import index
from baton.base.node import post_order
from baton.scalar import normal
from baton.scalar.build import replace
from baton.scalar.elimination import infeasible
from baton.scalar.expr import Checked, Const, Expr, Op, Prim, Var
from baton.scalar.horizon import atoms_beyond_horizon
from baton.scalar.totals import name_totals
from baton.scalar.witness import has_witness

Bounds = Callable[[Expr], tuple[float, float]]

# How many linear systems one proof may solve, and of how many rows in all, before the answer is "unknown".
_MOST_CASES = 48
_MOST_ROWS = 2000

_FEW_VARIABLES = 8

_Cases = tuple[tuple[Expr, ...], ...]
"""Alternatives, one of which holds. Each is a conjunction of conditions."""


def contradictory(conditions: Sequence[Expr], bounds: Bounds) -> bool:
    """True only if no integers satisfy all the conditions. `bounds` gives constant bounds on atoms."""
    conditions, opaque = _reduced(conditions)
    if has_witness(conditions, bounds, opaque):
        return False
    open_cases = [_System(bounds, opaque).assuming(conditions)]
    rows_left = _MOST_ROWS
    for _ in range(_MOST_CASES):
        system = open_cases.pop()
        rows = system.with_products()
        if (rows_left := rows_left - len(rows)) < 0:
            return False
        if not infeasible(map(normal.split, rows)):
            if not system.splits:
                return False
            cases = system.splits.pop(0)
            open_cases += [system.assuming(case) for case in cases]
        if not open_cases:
            return True
    return False


def _reduced(conditions: Sequence[Expr]) -> tuple[Sequence[Expr], frozenset[Expr]]:
    """Make a problem smaller if it is deep or wide. Return it with the atoms that are not to be unfolded."""
    far = frozenset(atoms_beyond_horizon(conditions))
    used = frozenset[object]().union(*(condition.uses for condition in conditions))
    if len(used) <= _FEW_VARIABLES:
        return conditions, far
    parts = post_order(conditions, lambda e: () if e in far or e.head is Op.BROADCAST else e.operands)
    opaque = far.union(e for e in parts if e.head is Op.BROADCAST)
    if totals := name_totals(conditions, used, opaque)[0]:
        totals |= {atom: atom for atom in opaque}
        conditions = [replace(condition, totals) for condition in conditions]
    return conditions, opaque


@dataclass
class _System:
    bounds: Bounds
    opaque: frozenset[Expr]
    """Atoms of which only the bounds are used."""
    rows: dict[Expr, None] = field(default_factory=dict)
    """Indices that are 0 or more."""
    atoms: dict[Expr, None] = field(default_factory=dict)
    splits: list[_Cases] = field(default_factory=list)

    def assuming(self, conditions: Iterable[Expr]) -> _System:
        system = _System(self.bounds, self.opaque, dict(self.rows), dict(self.atoms), list(self.splits))
        pending = list(conditions)[::-1]
        while pending:
            pending += system._assume(pending.pop())
        return system

    def _assume(self, condition: Expr) -> list[Expr]:
        """Record a condition, and return those that follow from it or define its atoms."""
        match condition:
            case Const(value=0):
                self.rows[normal.integer(-1)] = None
            case Prim(Op.AND, both):
                return list(both)
            case Prim(Op.OR, (a, b)):
                self.splits.append(((a,), (b,)))
            case Prim(Op.NOT, (Prim(Op.AND | Op.OR as op, (a, b)),)):
                return [~a | ~b if op is Op.AND else ~a & ~b]
            case Prim(Op.EQ, (a, b)) if a.dtype is index:
                return [a <= b, b <= a]
            case Prim(Op.NE, (a, b)) if a.dtype is index:
                return [(a < b) | (b < a)]
            case Prim(Op.LT | Op.LE as op, (a, b)) if a.dtype is index:
                row = b - a - 1 if op is Op.LT else b - a
                self.rows[row] = None
                new = [atom for atom in normal.split(row)[0] if atom not in self.atoms]
                return [fact for atom in new for fact in self._define(atom)]
        return []

    def _define(self, atom: Expr) -> Iterator[Expr]:
        if atom in self.atoms:
            return
        self.atoms[atom] = None
        low, high = self.bounds(atom)
        if low > -math.inf:
            yield atom >= int(low)
        if high < math.inf and not isinstance(atom, Var):
            yield atom <= int(high)
        if atom in self.opaque:
            return
        match atom:
            case Checked():
                yield atom < atom.limit
            case Prim(Op.MUL, factors):
                for factor in factors:
                    yield from self._define(factor)
            case Prim(Op.MIN | Op.MAX as op, (a, b)):
                yield (atom <= a) & (atom <= b) if op is Op.MIN else (atom >= a) & (atom >= b)
                self.splits.append(((atom.eq(a),), (atom.eq(b),)))
            case Prim(Op.BROADCAST, (a, b)):
                self.splits.append(((a.eq(1), atom.eq(b)), (a.ne(1), atom.eq(a))))
            case Prim(Op.SELECT, (test, a, b)):
                self.splits.append(((test, atom.eq(a)), (~test, atom.eq(b))))
            case Prim(Op.FLOORDIV | Op.FLOORMOD as op, (a, divisor)):
                rest = a - a // divisor * divisor
                facts = (rest >= 0, rest < divisor, *([atom.eq(rest)] if op is Op.FLOORMOD else []))
                if self.bounds(divisor)[0] > 0:
                    yield from facts
                else:
                    self.splits.insert(0, ((divisor > 0, *facts), (divisor <= 0,)))

    def with_products(self) -> list[Expr]:
        """The rows, and their multiples that speak of products: `i < n` gives `i*m <= (n - 1)*m`."""
        rows = list(self.rows)
        for atom in self.atoms:
            factors = normal.factors(atom)
            for position, factor in enumerate(factors if len(factors) > 1 else ()):
                scale = normal.product(factors[:position] + factors[position + 1 :])
                if self.bounds(scale)[0] >= 0:
                    rows += [row * scale for row in self.rows if factor in normal.split(row)[0]]
        return rows
