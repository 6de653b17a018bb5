"""Which part of a buffer does one iteration of a loop read?"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from baton import scalar
from baton.base.dtype import index
from baton.loops import ir
from baton.loops.dependence import Access
from baton.scalar import Checked, Expr, Extent, Facts, Op, Prim, Sum, Var

Range = tuple[Expr, Expr]
"""The first and the last value."""


def region(reads: Sequence[Access], shape: Sequence[Extent], facts: Facts) -> list[tuple[Expr, Expr]]:
    """For each axis, a start and a count that cover the reads. Their paths begin inside the iteration."""
    found = []
    for axis, extent in enumerate(shape):
        ranges = [pair for read in reads if (pair := _reach(read, axis, facts))]
        if len(ranges) < len(reads):
            found.append((scalar.as_expr(0), scalar.as_expr(extent)))
            continue
        first = scalar.simplify(functools.reduce(scalar.minimum, [low for low, _ in ranges]), facts)
        last = functools.reduce(scalar.maximum, [high for _, high in ranges])
        found.append((first, scalar.simplify(last - first + 1, facts)))
    return found


def _reach(read: Access, axis: int, facts: Facts) -> Range | None:
    varying: dict[Var, Range | None] = {}
    for stmt in read.path[:-1]:
        if isinstance(stmt, ir.For):
            last = _range(stmt.extent - 1, varying, facts)
            varying[stmt.var] = last and (scalar.as_expr(0), last[1])
        elif isinstance(stmt, ir.Let):
            varying[stmt.var] = _range(stmt.value, varying, facts) if stmt.var.dtype is index else None
    return _range(read.element.indices[axis], varying, facts)


def _range(e: Expr, varying: Mapping[Var, Range | None], facts: Facts) -> Range | None:
    # A check must stay under the conditions that guard it.
    if e.reads_memory or any(isinstance(part, Checked) for part in scalar.walk(e)):
        return None
    if e.uses.isdisjoint(varying):
        return e, e
    if isinstance(e, Var):
        return varying[e]
    if not isinstance(e, Sum | Prim) or e.head in (Op.SELECT, Op.CAST):
        return None
    ranges = [pair for operand in e.operands if (pair := _range(operand, varying, facts))]
    if len(ranges) < len(e.operands):
        return None
    lows, highs = (tuple(ends) for ends in zip(*ranges, strict=True))
    match e:
        case Sum(terms):
            ends = [pair if c > 0 else pair[::-1] for pair, (_, c) in zip(ranges, terms, strict=True)]
            lows, highs = (tuple(side) for side in zip(*ends, strict=True))
        case Prim(Op.MUL) if not all(facts.prove(low >= 0) for low in lows):
            return None
        case Prim(Op.FLOORDIV | Op.FLOORMOD, (_, divisor)):
            if lows[1] is not highs[1] or not facts.prove(divisor > 0):
                return None
            if e.op is Op.FLOORMOD:
                wraps = not facts.prove(scalar.equal(lows[0] // divisor, highs[0] // divisor))
                return (scalar.as_expr(0), divisor - 1) if wraps else (lows[0] % divisor, highs[0] % divisor)
    return e.with_operands(lows), e.with_operands(highs)
