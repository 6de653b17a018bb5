"""The normal form of indices: a sum of integer multiples of atoms, in a fixed order.

An atom is a variable, a product of atoms, a quotient, a remainder, a minimum, a maximum, a choice, a
broadcast or a checked value. Everything here holds for all integers; what needs bounds is in
`scalar.simplify`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from baton.base.dtype import index
from baton.scalar.expr import Const, Expr, Load, Op, Prim, Sum, Var

Terms = dict[Expr, int]

_TALLEST_COMPARED = 16
"""Expressions of up to this height are ordered by their whole structure."""


def integer(value: int) -> Const:
    return Const(index, value)


def split(e: Expr) -> tuple[Terms, int]:
    """The coefficient of each atom, and the constant offset."""
    if isinstance(e, Sum):
        return dict(e.terms), e.offset
    return ({}, e.value) if isinstance(e, Const) else ({e: 1}, 0)


def join(terms: Mapping[Expr, int], offset: int = 0) -> Expr:
    kept = [term for term in terms.items() if term[1]]
    if not kept:
        return integer(offset)
    if len(kept) > 1:
        kept.sort(key=lambda term: _order(term[0]))
    elif kept[0][1] == 1 and offset == 0:
        return kept[0][0]
    return Sum(tuple(kept), offset)


def combine(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """`offset + Σ weight * part`."""
    total: Terms = {}
    for part, weight in parts:
        terms, constant = split(part)
        offset += weight * constant
        for atom, coefficient in terms.items():
            total[atom] = total.get(atom, 0) + weight * coefficient
    return join(total, offset)


def factors(atom: Expr) -> tuple[Expr, ...]:
    return atom.args if isinstance(atom, Prim) and atom.op is Op.MUL else (atom,)


def product(atoms: Iterable[Expr]) -> Expr:
    ordered = sorted(atoms, key=_order)
    return Prim(Op.MUL, tuple(ordered), index) if len(ordered) > 1 else ordered[0] if ordered else integer(1)


def multiply(a: Expr, b: Expr) -> Expr:
    (a_terms, a_offset), (b_terms, b_offset) = split(a), split(b)
    crossed = [
        (product(factors(x) + factors(y)), c * d) for x, c in a_terms.items() for y, d in b_terms.items()
    ]
    return combine([*crossed, (a, b_offset), (b, a_offset)], -a_offset * b_offset)


def take_multiples(e: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with `e == q * divisor + r`, where q takes each term that `divisor` visibly divides."""
    divisor_terms, divisor_offset = split(divisor)
    if len(divisor_terms) + bool(divisor_offset) != 1:
        return (integer(1), integer(0)) if e is divisor else (integer(0), e)
    ((unit, scale),) = divisor_terms.items() or [(None, divisor_offset)]
    terms, offset = split(e)
    whole, offset = divmod(offset, scale) if unit is None else (0, offset)
    quotient, remainder = [], {}
    for atom, coefficient in terms.items():
        rest = atom if unit is None else _without(atom, unit)
        if rest is not None and coefficient % scale == 0:
            quotient.append((rest, coefficient // scale))
        else:
            remainder[atom] = coefficient
    return combine(quotient, whole), join(remainder, offset)


def _without(atom: Expr, unit: Expr) -> Expr | None:
    remaining = list(factors(atom))
    for factor in factors(unit):
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return product(remaining)


def floordiv(a: Expr, b: Expr) -> Expr:
    if not isinstance(b, Const):
        return a if a is integer(0) else Prim(Op.FLOORDIV, (a, b), index)
    if b.value <= 0:
        return floordiv(-a, -b) if b.value else b
    whole, rest = take_multiples(a, b)
    terms, offset = split(rest)
    if not terms:
        return whole
    common = math.gcd(b.value, *terms.values())
    terms, offset, divisor = {x: c // common for x, c in terms.items()}, offset // common, b.value // common
    match list(terms.items()):
        case [(Prim(Op.FLOORDIV, (inner, Const() as first)), 1)]:
            # An image that is halved five times has the extent (n + 31) // 32.
            return whole + floordiv(inner + first * offset, first * divisor)
    return whole + Prim(Op.FLOORDIV, (join(terms, offset), integer(divisor)), index)


def floormod(a: Expr, b: Expr) -> Expr:
    if not isinstance(b, Const):
        return a if a is integer(0) else Prim(Op.FLOORMOD, (a, b), index)
    if b.value <= 0:
        return -floormod(-a, -b) if b.value else b
    terms, offset = split(take_multiples(a, b)[1])
    if not terms:
        return integer(offset)
    for atom, coefficient in terms.items():
        match atom:
            case Prim(Op.FLOORMOD, (inner, Const(value=modulus))) if coefficient * modulus % b.value == 0:
                return floormod(join(terms, offset) + (inner - atom) * coefficient, b)
    common = math.gcd(b.value, *terms.values())
    rest = join({atom: c // common for atom, c in terms.items()}, offset // common)
    return combine([(Prim(Op.FLOORMOD, (rest, integer(b.value // common)), index), common)], offset % common)


def extreme(op: Op, a: Expr, b: Expr) -> Expr:
    """The minimum or the maximum. `max(max(n - 2, 0) - 2, 0)` is `max(n - 4, 0)`."""
    difference = a - b
    if isinstance(difference, Const):
        return a if _wins(op, difference) else b
    for nested, other in ((a, b), (b, a)):
        for one, rest in _alternatives(op, nested):
            if isinstance(difference := one - other, Const):
                return nested if _wins(op, difference) else extreme(op, rest, other)
    return Prim(op, tuple(sorted((a, b), key=_order)), index)


def _wins(op: Op, difference: Const) -> bool:
    """Return whether `op` of a and b is a, given a - b."""
    return bool(difference.value <= 0 if op is Op.MIN else difference.value >= 0)


def _alternatives(op: Op, e: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Yield the ways to write `e` as `op` of two expressions: `1 - min(p, q)` is `max(1 - p, 1 - q)`."""
    for atom, coefficient in split(e)[0].items():
        if atom.head in (Op.MIN, Op.MAX) and (atom.head is op) == (coefficient > 0):
            p, q = (combine([(e, 1), (atom, -coefficient), (x, coefficient)]) for x in atom.operands)
            yield from ((p, q), (q, p))


def broadcast(a: Expr, b: Expr) -> Expr:
    """The value `b if a == 1 else a`."""
    if isinstance(a, Const):
        return b if a.value == 1 else a
    return a if b is a or b is integer(1) else Prim(Op.BROADCAST, (a, b), index)


def in_order(exprs: Iterable[Expr]) -> list[Expr]:
    return sorted(exprs, key=_order)


@functools.lru_cache(maxsize=1 << 14)
def _order(e: Expr) -> tuple[Any, ...]:
    """A key that depends on structure and on the order in which variables were made, and nothing else."""
    if e.height > _TALLEST_COMPARED:
        # Only the top is described, or the keys of a long chain would take as long to compare as to walk.
        return (5, e.height, _outline(e, 4), id(e))
    match e:
        case Var():
            return (0, e.serial)
        case Const():
            return (4, repr(e.value))
        case Prim():
            return (1, tuple(map(_order, e.args)), e.op.value)
        case Sum():
            return (2, tuple([(_order(atom), c) for atom, c in e.terms]), e.offset)
    # The identity only breaks ties between nodes that look alike.
    return (3, tuple(map(_order, e.operands)), e.buffer.name if isinstance(e, Load) else "", id(e))


def _outline(e: Expr, levels: int) -> tuple[Any, ...]:
    if e.height <= _TALLEST_COMPARED:
        return _order(e)
    numbers = (e.offset, *(c for _, c in e.terms)) if isinstance(e, Sum) else ()
    below = tuple([_outline(x, levels - 1) for x in e.operands]) if levels else ()
    return (5, e.height, e.op.value if isinstance(e, Prim) else "", numbers, below)
