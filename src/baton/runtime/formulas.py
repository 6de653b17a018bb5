"""Evaluate a count that depends on the shapes of a segment's inputs, such as a kernel's operations.

A formula is a list of terms between semicolons, and its value is that of the last. A term is a function and
its operands. An operand is an integer, `$i` for the i-th extent among all those of the segment's inputs, or
`%i` for the i-th term. So `mul $0 $1;add %0 3` is 13 for one input of shape (2, 5).

It is text so that loading a model spends no time on it, and a list so that a shared term is written once.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Protocol

from baton.base.errors import FormatError

FUNCTIONS: dict[str, Callable[..., int]] = {
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: math.prod(factors),
    # Every term is evaluated, also one that a `select` does not pick, so dividing by zero must not fail.
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda condition, then, otherwise: then if condition else otherwise,
}


class Extents(Protocol):
    def __getitem__(self, number: int, /) -> int: ...


def evaluate(formula: str, extents: Extents) -> int:
    """Return the formula's value, given the extents of the segment's inputs, one input after another."""
    terms: list[int] = []
    lists: dict[str, Extents] = {"$": extents, "%": terms}
    try:
        for name, *operands in map(str.split, formula.split(";")):
            values = [lists[x[0]][int(x[1:])] if x[0] in lists else int(x) for x in operands]
            terms.append(FUNCTIONS[name](*values))
    except (LookupError, TypeError, ValueError):
        problem = f"the model has a count that this Baton cannot read: {formula!r:.60}"
        raise FormatError(problem, hint="compile the model again") from None
    return terms[-1]
