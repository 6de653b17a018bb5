"""Which part of a buffer does one iteration of a loop read?"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from baton import scalar
from baton.base.dtype import index
from baton.loops import ir
from baton.loops.dependence import Access
from baton.scalar import Checked, Expr, Extent, Facts, Op, Prim, Sum, Var

Span = tuple[Expr, Expr]
"""The first and the last value."""


def region(reads: Sequence[Access], shape: Sequence[Extent], facts: Facts) -> list[tuple[Expr, Expr]]:
    """For each axis, a start and a count that cover the reads. Their paths begin inside the iteration."""
    found = []
    for axis, extent in enumerate(shape):
        spans = [span for read in reads if (span := _reach(read, axis, facts))]
        if len(spans) < len(reads):
            found.append((scalar.as_expr(0), scalar.as_expr(extent)))
            continue
        first = scalar.simplify(functools.reduce(scalar.minimum, [low for low, _ in spans]), facts)
        last = functools.reduce(scalar.maximum, [high for _, high in spans])
        found.append((first, scalar.simplify(last - first + 1, facts)))
    return found


def _reach(read: Access, axis: int, facts: Facts) -> Span | None:
    varying: dict[Var, Span | None] = {}
    for stmt in read.path[:-1]:
        if isinstance(stmt, ir.For):
            last = _span(stmt.extent - 1, varying, facts)
            varying[stmt.var] = last and (scalar.as_expr(0), last[1])
        elif isinstance(stmt, ir.Let):
            varying[stmt.var] = _span(stmt.value, varying, facts) if stmt.var.dtype is index else None
    return _span(read.element.indices[axis], varying, facts)


def _span(e: Expr, varying: Mapping[Var, Span | None], facts: Facts) -> Span | None:
    # A check must stay under the conditions that guard it.
    if e.reads_memory or any(isinstance(part, Checked) for part in scalar.walk(e)):
        return None
    if e.uses.isdisjoint(varying):
        return e, e
    if isinstance(e, Var):
        return varying[e]
    if not isinstance(e, Sum | Prim) or e.head in (Op.SELECT, Op.CAST):
        return None
    spans = [span for operand in e.operands if (span := _span(operand, varying, facts))]
    if len(spans) < len(e.operands):
        return None
    lows, highs = (tuple(ends) for ends in zip(*spans, strict=True))
    match e:
        case Sum(terms):
            ends = [span if c > 0 else span[::-1] for span, (_, c) in zip(spans, terms, strict=True)]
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
