"""Look for small integers that satisfy some conditions.

Most claims that the prover is asked about are false, and it would split into every case to find that out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from baton.base.dtype import index
from baton.base.errors import InputError
from baton.base.node import post_order
from baton.scalar import build
from baton.scalar.evaluate import evaluate
from baton.scalar.expr import Buffer, Const, Expr, Op, Var

# How many values the search may try, over all the variables.
_MOST_TRIES = 60
_ABOVE_LOWEST = (0, 1, 2, 5, 16)


def has_witness(conditions: Sequence[Expr], bounds: Callable[[Expr], tuple[float, float]]) -> bool:
    """True only if some integers satisfy all the conditions."""
    if not all(isinstance(x, Var) and x.dtype is index for c in conditions for x in c.uses):
        return False
    order = list(dict.fromkeys(var for c in conditions for var in build.variables(c)))
    # A condition is tested as soon as its last variable has a value.
    due: dict[Var, list[Expr]] = {var: [] for var in order}
    for condition in conditions:
        if not condition.uses:
            return False
        due[max(build.variables(condition), key=order.index)].append(condition)

    point: dict[Var | Buffer, int] = {}
    units = _units(conditions)
    untried = [_candidates(*bounds(var), units.get(var, 1)) for var in order[:1]]
    for _ in range(_MOST_TRIES):
        while untried and (value := next(untried[-1], None)) is None:
            untried.pop()
        if not untried or value is None:
            return False
        var = order[len(untried) - 1]
        point[var] = value
        if all(_holds(condition, point) for condition in due[var]):
            if var is order[-1]:
                return True
            following = order[len(untried)]
            untried.append(_candidates(*bounds(following), units.get(following, 1)))
    return False


def _units(conditions: Sequence[Expr]) -> dict[Var | Buffer, int]:
    """An extent that is divided by 32 must grow by so much for anything to change."""
    units: dict[Var | Buffer, int] = {}
    for e in post_order(conditions, lambda e: e.operands):
        if e.head is Op.FLOORDIV and len(e.uses) == 1 and isinstance(divisor := e.operands[1], Const):
            (var,) = e.uses
            units[var] = max(units.get(var, 1), int(divisor))
    return units


def _candidates(low: float, high: float, unit: int) -> Iterator[int]:
    start = low if low > -math.inf else min(high, -1)
    values = [*(start + step * unit for step in _ABOVE_LOWEST), high]
    return iter(dict.fromkeys(int(value) for value in values if low <= value <= high and value < math.inf))


def _holds(condition: Expr, point: dict[Var | Buffer, int]) -> bool:
    try:
        return bool(evaluate(condition, point))
    except InputError:  # A checked index is out of range, so the program never gets here.
        return False
