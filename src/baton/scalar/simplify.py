"""Simplifications that need to know something: bounds, or a condition that encloses the expression."""

from __future__ import annotations

import math
from collections.abc import Iterable

from baton.base.dtype import bool_, index
from baton.base.rewrite import RuleSet, rule
from baton.scalar import normal
from baton.scalar.build import COMPARISONS, as_expr, cast, replace, substitute
from baton.scalar.expr import Checked, Const, Expr, Op, Prim, Reduce, Sum, Var
from baton.scalar.facts import Facts
from baton.scalar.horizon import atoms_beyond_horizon


@rule(*COMPARISONS)
def decide_comparison(test: Prim, facts: Facts) -> Expr | None:
    known = facts.decide(test) if test.args[0].dtype is index else None
    return None if known is None else as_expr(known)


@rule(Op.MIN, Op.MAX)
def decide_extreme(e: Prim, facts: Facts) -> Expr | None:
    if e.dtype is index:
        # An extent appears in every branch of a loop's body, and each would try the same proofs in vain.
        facts = facts.hoisted_for(e)
        for a, b in (e.args, e.args[::-1]):
            if facts.prove(a <= b):
                return a if e.op is Op.MIN else b
    return None


@rule(Op.FLOORDIV, Op.FLOORMOD)
def take_out_multiples(e: Prim, facts: Facts) -> Expr | None:
    """`(q*d + r) // d` is `q + r // d`, and `(q*d + r) % d` is `r % d`, given d > 0."""
    a, divisor = e.args
    if e.dtype is not index or isinstance(divisor, Const):
        return None
    whole, rest = normal.take_multiples(a, divisor)
    if rest is a or not facts.prove(divisor > 0):
        return None
    return whole + rest // divisor if e.op is Op.FLOORDIV else rest % divisor


@rule(Op.FLOORDIV, Op.FLOORMOD)
def know_the_quotient(e: Prim, facts: Facts) -> Expr | None:
    """`a // d` is q and `a % d` is `a - q*d`, given `q*d <= a < (q + 1)*d`."""
    if e.dtype is not index:
        return None
    (a, divisor), facts = e.args, facts.hoisted_for(e)
    low = facts.bounds(a)[0]
    quotient = int(low) // divisor.value if isinstance(divisor, Const) and low > -math.inf else 0
    rest = a - divisor * quotient
    if facts.prove(rest < divisor) and facts.prove(rest >= 0):
        return as_expr(quotient) if e.op is Op.FLOORDIV else rest
    return None


@rule(Op.FLOORDIV, Op.FLOORMOD)
def pass_over_low_digits(e: Prim, facts: Facts) -> Expr | None:
    """`(a*g + b) // (c*g)` is `a // c`, and the remainder `(a % c)*g + b`, given `0 <= b < g`."""
    a, divisor = e.args
    if e.dtype is not index or not isinstance(divisor, Const):
        return None
    for step in sorted({math.gcd(c, divisor.value) for c in normal.split(a)[0].values()} - {1}, reverse=True):
        high, low = normal.take_multiples(a, as_expr(step))
        least, most = facts.bounds(low)
        if least >= 0 and most < step:
            base = int(divisor) // step
            return high // base if e.op is Op.FLOORDIV else high % base * step + low
    return None


@rule(Sum)
def join_quotient_and_remainder(e: Sum, facts: Facts) -> Expr | None:
    """Undo a loop fusion: `(a // d)*d + a % d` is a, given d > 0."""
    for atom, coefficient in e.terms:
        factors = normal.factors(atom)
        for position, factor in enumerate(factors):
            if isinstance(factor, Prim) and factor.op is Op.FLOORMOD:
                a, divisor = factor.args
                scale = normal.product(factors[:position] + factors[position + 1 :]) * coefficient
                joined = e + (a - a // divisor * divisor - factor) * scale
                if _divisions(joined) < _divisions(e) - 1 + _divisions(a) and facts.prove(divisor > 0):
                    return joined
    return None


def _divisions(e: Expr) -> int:
    parts = [factor for atom in normal.split(e)[0] for factor in normal.factors(atom)]
    return sum(isinstance(part, Prim) and part.op in (Op.FLOORDIV, Op.FLOORMOD) for part in parts)


@rule(Checked)
def drop_proved_check(e: Checked, facts: Facts) -> Expr | None:
    value = e.value
    if isinstance(value, Prim) and value.op is Op.CAST and value.args[0].dtype is index:
        # A position that went through a data type and back, and was small enough to survive it.
        if not facts.prove(value.args[0] <= int(value.dtype.highest)):
            return None
        value = value.args[0]
    return value if value.dtype is index and facts.prove((value >= 0) & (value < e.limit)) else None


@rule(Op.CAST)
def compare_instead_of_casting(e: Prim, facts: Facts) -> Expr | None:
    """An index is true where it is not zero; as a comparison, the prover understands it."""
    return e.args[0].ne(cast(0, index)) if e.dtype is bool_ and e.args[0].dtype is index else None


def facts_of_operand(e: Expr, position: int, facts: Facts) -> Facts:
    """What is known while operand `position` of `e` is evaluated."""
    if isinstance(e, Prim) and e.op is Op.SELECT and position:
        return facts.assuming(e.args[0] if position == 1 else ~e.args[0])
    if isinstance(e, Reduce) and position >= len(e.axes):
        for axis, extent in zip(e.axes, e.extents, strict=True):
            facts = facts.within(axis, extent)
    return facts


RULES = (
    decide_comparison,
    decide_extreme,
    take_out_multiples,
    know_the_quotient,
    pass_over_low_digits,
    join_quotient_and_remainder,
    drop_proved_check,
    compare_instead_of_casting,
)
_SIMPLIFIER = RuleSet[Expr, Facts](RULES, facts_of_operand)


def simplify(e: Expr, facts: Facts | None = None) -> Expr:
    """Return an expression that equals `e` wherever `facts` hold."""
    if not e.operands:
        return e
    facts = facts or Facts()
    far = [] if e.dtype not in (index, bool_) or e.reads_memory else atoms_beyond_horizon([e])
    if not far:
        return _SIMPLIFIER.rewrite(e, facts)
    names, known = stand_ins(far, facts)
    simpler = _SIMPLIFIER.rewrite(replace(e, names), facts.assuming(*known))
    return substitute(simpler, {name: atom for atom, name in names.items()})


def stand_ins(atoms: Iterable[Expr], facts: Facts) -> tuple[dict[Expr, Var], list[Expr]]:
    """Return a new variable for each of some indices, and conditions that give it the same bounds."""
    names: dict[Expr, Var] = {}
    known: list[Expr] = []
    for atom in atoms:
        low, high = facts.bounds(atom)
        name = names[atom] = Var("broadcast" if atom.head is Op.BROADCAST else "extent", signed=low < 0)
        known += [name >= int(low)] if low not in (0, -math.inf) else []
        known += [name <= int(high)] if high < math.inf else []
    return names, known
