"""Look for small integers that satisfy some conditions.

Most claims that the prover is asked about are false, and it would split into every case to find that out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from baton.base.dtype import index
from baton.base.errors import InputError
from baton.base.node import post_order
from baton.scalar.evaluate import value_from_operands
from baton.scalar.expr import Checked, Const, Expr, Op, Prim, Sum, Var

# How many values the search may try, over all the unknowns.
_MOST_TRIES = 60
_ABOVE_LOWEST = (0, 1, 2, 5, 16)


def has_witness(
    conditions: Sequence[Expr], bounds: Callable[[Expr], tuple[float, float]], opaque: Collection[Expr] = ()
) -> bool:
    """Return True only if some integers satisfy all the conditions. `opaque` atoms count as unknowns."""
    unknowns: list[Expr] = []
    # An expression is evaluated, and a condition tested, as soon as its last unknown has a value.
    due: list[list[Expr]] = []
    last_unknown: dict[Expr, int] = {}
    values: dict[Expr, Any] = {}
    units: dict[Expr, int] = {}
    for e in post_order(conditions, lambda e: () if e in opaque else e.operands):
        if isinstance(e, Const):
            values[e], last_unknown[e] = e.value, -1
        elif e in opaque or (isinstance(e, Var) and e.dtype is index):
            last_unknown[e] = len(unknowns)
            unknowns.append(e)
            due.append([])
        elif isinstance(e, Prim | Sum | Checked) and e.uses:
            last_unknown[e] = max(map(last_unknown.__getitem__, e.operands))
            due[last_unknown[e]].append(e)
            if e.head is Op.FLOORDIV and len(e.uses) == 1 and isinstance(divisor := e.operands[1], Const):
                # An extent that is divided by 32 must grow by so much for anything to change.
                var = unknowns[last_unknown[e]]
                units[var] = max(units.get(var, 1), int(divisor))
        else:
            return False
    if not conditions or any(isinstance(condition, Const) for condition in conditions):
        return False

    required = set(conditions)
    candidates = [_candidates(*bounds(unknown), units.get(unknown, 1)) for unknown in unknowns]
    untried: list[Iterator[int]] = [iter(candidates[0])]
    for _ in range(_MOST_TRIES):
        while untried and (value := next(untried[-1], None)) is None:
            untried.pop()
        if not untried:
            return False
        values[unknowns[len(untried) - 1]] = value
        if _all_hold(due[len(untried) - 1], required, values):
            if len(untried) == len(unknowns):
                return True
            untried.append(iter(candidates[len(untried)]))
    return False


def _candidates(low: float, high: float, unit: int) -> Collection[int]:
    start = low if low > -math.inf else min(high, -1)
    values = [*(start + step * unit for step in _ABOVE_LOWEST), high]
    return dict.fromkeys(int(value) for value in values if low <= value <= high and value < math.inf)


def _all_hold(exprs: Sequence[Expr], required: Collection[Expr], values: dict[Expr, Any]) -> bool:
    """Evaluate `exprs` into `values`, and return whether the `required` ones among them are true."""
    try:
        for e in exprs:
            value = values[e] = value_from_operands(e, [values[x] for x in e.operands])
            if not value and e in required:
                return False
    except InputError:  # A checked index is out of range, so the program may never get here.
        return False
    return True
