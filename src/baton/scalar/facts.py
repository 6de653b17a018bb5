"""What is known at a point in a program, and what follows from it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from baton.base.dtype import index
from baton.base.node import post_order
from baton.scalar import normal
from baton.scalar.build import FALSE, TRUE, all_of, as_condition, as_expr
from baton.scalar.expr import Checked, Const, Expr, Extent, Op, Prim, Sum, Var
from baton.scalar.prover import contradictory

Interval = tuple[float, float]
"""Inclusive bounds: integers, or infinite."""

_MOST_CHOICES = 4
"""How many disjunctions one proof may assume. Each can double its cases."""

_FARTHEST = 8
"""How many levels down a claim is searched for what a disjunction speaks of."""

_TALLEST_BOUNDED = 32
"""The operands of a taller atom are bounded once and for all, without the help of any assumption."""


class Facts:
    """An immutable set of assumptions. None of them reads memory, which a store could falsify."""

    __slots__ = ("_bounds", "_conditions", "_local", "_offsets", "_outside", "_proofs", "_ranges")

    def __init__(self) -> None:
        self._conditions: tuple[Expr, ...] = ()
        self._ranges: dict[Expr, Interval] = {}
        self._offsets: dict[tuple[tuple[Expr, int], ...], int] = {}
        """For the terms of a sum, the least offset with which it is assumed to be 0 or more."""
        self._bounds: dict[Expr, Interval] = {}
        self._proofs: dict[Expr, bool] = {}
        self._outside: Facts | None = None
        """What is known just outside the innermost loop."""
        self._local: tuple[Var, ...] = ()
        """That loop's variable, and those that are defined inside it."""

    def assuming(self, *conditions: Expr | bool) -> Facts:
        return self._with(conditions)

    def _with(
        self, conditions: Iterable[Expr | bool], var: Var | None = None, is_loop: bool = False
    ) -> Facts:
        parts = dict.fromkeys(c for whole in conditions for c in conjuncts(as_condition(whole)))
        new = [c for c in parts if not c.reads_memory and c not in self._conditions]
        known = self if self._conditions else _NO_FACTS
        return _extended(known, tuple(new), var, is_loop) if new or var is not None else self

    def hoisted_for(self, e: Expr) -> Facts:
        """Return what is known outside the inner loops throughout which `e` is the same."""
        facts = self
        while facts._outside and e.uses.isdisjoint(facts._local):
            facts = facts._outside
        return facts

    def within(self, var: Var, extent: Extent) -> Facts:
        """These facts inside a loop of `var` over `range(extent)`."""
        limit, known = without_loads(as_expr(extent))
        never = isinstance(limit, Const) and limit.value <= 0
        return self._with([*known, FALSE if never else var < limit], var, is_loop=True)

    def defining(self, var: Var, value: Expr) -> Facts:
        if var.dtype is not index:
            return self
        value, known = without_loads(value)
        return self._with([*known, var >= value, var <= value], var)

    def _narrow(self, condition: Expr) -> None:
        """Draw constant bounds on single atoms from a comparison. They settle most questions."""
        match condition:
            case Prim(Op.LT | Op.LE as op, (a, b)) if a.dtype is index:
                terms, offset = normal.split(b - a)
                offset -= op is Op.LT
                key = tuple(terms.items())
                self._offsets[key] = min(offset, self._offsets.get(key, offset))
                greatest = {atom: _multiply(self.bounds(atom), (c, c))[1] for atom, c in terms.items()}
                unbounded = [atom for atom, most in greatest.items() if most == math.inf]
                total = offset + sum(most for most in greatest.values() if most < math.inf)
                # A term is limited only if all the others are bounded above.
                for atom in () if len(unbounded) > 1 else unbounded or terms:
                    low, high = self.bounds(atom)
                    limit = int(total if unbounded else total - greatest[atom]) // abs(terms[atom])
                    self._ranges[atom] = (
                        (max(low, -limit), high) if terms[atom] > 0 else (low, min(high, limit))
                    )
                self._bounds.clear()

    def prove(self, claim: Expr | bool) -> bool:
        """True only if `claim` certainly holds."""
        claim = as_condition(claim)
        if claim not in self._proofs:
            self._proofs[claim] = all(map(self._prove, conjuncts(claim)))
        return self._proofs[claim]

    def decide(self, claim: Expr | bool) -> bool | None:
        """Proved, refuted, or None for unknown."""
        claim = as_condition(claim)
        return True if self.prove(claim) else False if self.prove(~claim) else None

    def excludes(self, *conditions: Expr) -> bool:
        """True only if the conditions cannot all hold."""
        return contradictory([*conditions, *self._about(all_of(conditions))], self.bounds)

    def _prove(self, claim: Expr) -> bool:
        if claim in self._conditions or FALSE in self._conditions:
            return True
        match claim:
            case Prim(Op.LT | Op.LE as op, (a, b)) if a.dtype is index:
                slack = b - a
                low, high = self.bounds(slack)
                if low >= (op is Op.LT) or high < (op is Op.LT):
                    return low >= (op is Op.LT)
                if isinstance(slack, Sum) and slack.offset - (op is Op.LT) >= self._offsets.get(
                    slack.terms, math.inf
                ):
                    return True  # An assumption says the same, or more, in other words.
                relevant = self._about(claim)
                if _is_affine(slack) and all(len(c.uses) == 1 and _is_bound(c) for c in relevant):
                    return False  # Independent variables reach their bounds together.
                return contradictory([~claim, *relevant], self.bounds)
            case Prim(Op.EQ | Op.NE, (a, _)) if a.dtype is not index:
                return False
            case Prim(Op.EQ | Op.NE | Op.OR | Op.NOT) | Const():
                return self.excludes(~claim)
        return False

    def _about(self, claim: Expr) -> list[Expr]:
        """The assumptions that are linked to `claim` by a chain of shared variables."""
        reached, found = set(claim.uses), list[Expr]()
        remaining = dict.fromkeys(self._conditions)
        while linked := [c for c in remaining if c is FALSE or not reached.isdisjoint(c.uses)]:
            found += linked
            for c in linked:
                del remaining[c]
                reached |= c.uses
        choices = [c for c in found if c.head is Op.OR]
        if len(choices) <= _MOST_CHOICES:
            return found
        # Each of a broadcast's operands is the whole or 1, but a claim concerns only one or two of them.
        certain = [c for c in found if c.head is not Op.OR]
        return certain + _closest_choices(choices, claim, certain)

    def bounds(self, e: Expr) -> Interval:
        """Constant bounds on an index."""
        found = self._bounds.get(e)
        if found is None:
            low, high = _unconditional_bounds(e) if _is_too_tall(e) else self._structural_bounds(e)
            known_low, known_high = self._ranges.get(e, (low, high))
            found = self._bounds[e] = max(low, known_low), min(high, known_high)
        return found

    def _structural_bounds(self, e: Expr) -> Interval:
        match e:
            case Const():
                return e.value, e.value
            case Var():
                return -math.inf if e.signed else 0, math.inf
            case Checked():
                return 0, self.bounds(e.limit)[1] - 1
            case Sum():
                parts = [_multiply(self.bounds(atom), (c, c)) for atom, c in e.terms]
                low, high = (e.offset + sum(ends) for ends in zip(*parts, strict=True))
                return low, high
            case Prim(Op.MUL, factors):
                total: Interval = (1, 1)
                for factor in factors:
                    total = _multiply(total, self.bounds(factor))
                return total
            case Prim(op, (*_, a, b)):
                (a_low, a_high), (b_low, b_high) = self.bounds(a), self.bounds(b)
                if op in (Op.SELECT, Op.BROADCAST):
                    return min(a_low, b_low), max(a_high, b_high)
                if op in (Op.MIN, Op.MAX):
                    pick = min if op is Op.MIN else max
                    return pick(a_low, b_low), pick(a_high, b_high)
                if op is Op.FLOORMOD and b_low >= 0:
                    return 0, max(0, min(b_high - 1, a_high if a_low >= 0 else math.inf))
                if op is Op.FLOORDIV and b_low >= 0:
                    # Dividing by zero gives zero, as dividing by infinity all but does.
                    divisors = (max(b_low, 1), max(b_high, 1) if b_low > 0 else math.inf)
                    ends = [_divide(x, y) for x in (a_low, a_high) for y in divisors]
                    return min(*ends, math.inf if b_low else 0), max(*ends, -math.inf if b_low else 0)
        return -math.inf, math.inf


_NO_FACTS = Facts()
_tall_bounds: WeakKeyDictionary[Expr, Interval] = WeakKeyDictionary()


def _is_too_tall(e: Expr) -> bool:
    return e.height > _TALLEST_BOUNDED and e.dtype is index and e.head not in (Sum, Op.MUL)


def _unconditional_bounds(atom: Expr) -> Interval:
    """Bound a tall atom from the leaves up, so that a long chain needs no deep recursion and no repeats."""

    def unbounded_operands(e: Expr) -> list[Expr]:
        return [x for x in e.operands if x.height > _TALLEST_BOUNDED and x not in _tall_bounds]

    if atom not in _tall_bounds:
        facts = Facts()
        for e in filter(_is_too_tall, post_order([atom], unbounded_operands)):
            _tall_bounds[e] = facts._structural_bounds(e)
    return _tall_bounds[atom]


def _closest_choices(choices: list[Expr], claim: Expr, certain: list[Expr]) -> list[Expr]:
    """Pick the few disjunctions of which every alternative speaks of something near the top of `claim`.

    What the `certain` assumptions speak of counts too, but as farther than anything in the claim.
    """
    distances: dict[Expr, int] = {}
    for first, level in ((0, [claim]), (_FARTHEST, certain)):
        for distance in range(first, first + _FARTHEST):
            level = [e for e in dict.fromkeys(level) if e not in distances]
            distances |= dict.fromkeys(level, distance)
            level = [operand for e in level for operand in e.operands]

    def distance_of(condition: Expr) -> float:
        if condition.head in (Op.OR, Op.AND):
            return (max if condition.head is Op.OR else min)(map(distance_of, condition.operands))
        atoms = [atom for side in condition.operands for atom in normal.split(side)[0]]
        return min([distances.get(atom, math.inf) for atom in atoms], default=math.inf)

    return sorted([c for c in choices if distance_of(c) < math.inf], key=distance_of)[:_MOST_CHOICES]


@functools.lru_cache(maxsize=1 << 10)
def _extended(known: Facts, new: tuple[Expr, ...], var: Var | None, is_loop: bool) -> Facts:
    """Each pass over a kernel meets the same loops. One `Facts` for them all keeps what it has proved."""
    facts = Facts()
    facts._conditions = (*known._conditions, *new)
    facts._ranges, facts._offsets = dict(known._ranges), dict(known._offsets)
    facts._outside, local = (known, ()) if is_loop else (known._outside, known._local)
    facts._local = local if var is None else (*local, var)
    for condition in new:
        facts._narrow(condition)
    return facts


def _multiply(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0 for x in a for y in b]
    return min(ends), max(ends)


def _divide(x: float, y: float) -> float:
    return x if abs(x) == math.inf else -(x < 0) if y == math.inf else x // y


def _is_affine(e: Expr) -> bool:
    return all(isinstance(atom, Var) for atom in normal.split(e)[0])


def _is_bound(condition: Expr) -> bool:
    return (
        isinstance(condition, Prim)
        and condition.op in (Op.LT, Op.LE)
        and all(side.dtype is index and _is_affine(side) for side in condition.args)
    )


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """The conditions that are joined by `&`."""
    pending = [condition]
    while pending:
        match pending.pop():
            case Prim(Op.AND, (a, b)):
                pending += [b, a]
            case Prim(Op.NOT, (Prim(Op.OR, (a, b)),)):
                pending += [~b, ~a]
            case part if part is not TRUE:
                yield part


def without_loads(e: Expr) -> tuple[Expr, list[Expr]]:
    """An index with a fresh variable for each part that reads memory, and what is known of those."""
    known: list[Expr] = []
    return _abstract(e, known), known


def _abstract(e: Expr, known: list[Expr]) -> Expr:
    if not e.reads_memory:
        return e
    if isinstance(e, Checked):
        unknown = Var("loaded")
        known.append(unknown < _abstract(e.limit, known))
    elif isinstance(e, Prim) and e.op is Op.SELECT:
        unknown = Var("chosen", signed=True)
        known.append(unknown.eq(_abstract(e.args[1], known)) | unknown.eq(_abstract(e.args[2], known)))
    else:
        return e.with_operands(tuple([_abstract(x, known) for x in e.operands]))
    return unknown


def in_range(indices: Iterable[Extent], shape: Iterable[Extent]) -> Expr:
    return all_of(
        test for i, n in zip(indices, shape, strict=True) for test in (as_expr(i) >= 0, as_expr(i) < n)
    )
