"""Whether an element's indices give away which iteration touched it, as digits give away a number.

Templates deal iterations out by quotients and remainders. Undoing that is arithmetic on place values, which
is quick, and which a prover of linear inequalities is bad at.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from baton import scalar
from baton.scalar import Expr, Facts, Op, Sum, Var, normal


def determine(
    values: Sequence[Expr], wanted: Var, varying: Collection[Var], named: Mapping[Var, Expr], facts: Facts
) -> bool:
    """True only if equal `values` mean an equal `wanted`. Variables that are not `varying` are the same.

    `named` has the values of variables that stand for expressions.
    """
    known = set(values)
    is_known = partial(_follows, known, varying)
    inner = scalar.walk(*values, *named.values())
    divisions = [e.operands for e in inner if e.head in (Op.FLOORDIV, Op.FLOORMOD)]
    digits = {
        (x, d): [scalar.simplify(part, facts) for part in (x // d, x % d)]
        for x, d in divisions
        if facts.prove(d > 0)
    }
    while wanted not in known:
        found = {x for (x, d), parts in digits.items() if is_known(d) and all(map(is_known, parts))}
        found.update(value for name, value in named.items() if name in known)
        for e in [e for e in known if isinstance(e, Sum)]:
            unknown = [term for term in e.terms if not is_known(term[0])]
            found.update(_places(unknown, facts), _symbolic_places(unknown, is_known, facts))
        if found <= known:
            return False
        known |= found
    return True


def _follows(known: Collection[Expr], varying: Collection[Var], e: Expr) -> bool:
    if e in known:
        return True
    return not e.reads_memory and e not in varying and all(_follows(known, varying, x) for x in e.operands)


def _places(terms: list[tuple[Expr, int]], facts: Facts) -> Iterator[Expr]:
    """Cut a sum wherever all that its small terms can vary by is less than one step of its large ones."""
    terms, start, spread = sorted(terms, key=lambda term: abs(term[1])), 0, 0.0
    for end, (atom, weight) in enumerate(terms, 1):
        low, high = facts.bounds(atom)
        spread += abs(weight) * (high - low)
        if end == len(terms) or spread < math.gcd(*(w for _, w in terms[end:])):
            unit = math.gcd(*(w for _, w in terms[start:end]))
            yield normal.join({x: w // unit for x, w in terms[start:end]})
            start, spread = end, 0


def _symbolic_places(
    terms: list[tuple[Expr, int]], is_known: Callable[[Expr], bool], facts: Facts
) -> Iterator[Expr]:
    """Cut `digit * stride + rest` in two, where the stride is a known symbol and the rest is less."""
    for atom, weight in terms:
        if atom.head is Op.MUL and len(digits := [x for x in atom.operands if not is_known(x)]) == 1:
            stride = math.prod(filter(is_known, atom.operands), start=scalar.as_expr(weight))
            rest = normal.join({x: w for x, w in terms if x is not atom})
            if facts.prove(rest >= 0) and facts.prove(rest < stride):
                yield from (*digits, rest)
