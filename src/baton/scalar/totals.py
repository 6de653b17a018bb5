"""Shorten long sums of extents, such as the lengths of the pieces of a concatenation."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from baton.base.dtype import index
from baton.base.node import post_order
from baton.scalar import normal
from baton.scalar.expr import Expr, Extent, Op, Sum, Var

LONGEST_SUM = 4
"""Sums of up to this many terms are left as they are."""


def formulas_in_long_sum(extent: Extent) -> list[Expr]:
    """Return the terms of `extent` that are defined by a formula, if there are too many to reason about."""
    terms = extent.operands if isinstance(extent, Sum) else ()
    formulas = [atom for atom in terms if atom.head not in (Var, Op.MUL)]
    return formulas if len(formulas) > LONGEST_SUM else []


def name_totals(
    roots: Sequence[Expr], candidates: Collection[object], opaque: Collection[Expr] = ()
) -> tuple[dict[Expr, Expr], dict[Var, Expr]]:
    """Let one variable stand for those of `candidates` that `roots` use only added together.

    Return what to replace each of them by, and the value of each new variable. It does not look inside the
    `opaque` atoms, so they must be left as they are.
    """
    appearances: dict[Expr, list[tuple[Expr, int]]] = {}
    alone = set(roots)
    for e in post_order(roots, lambda e: () if e in opaque else e.operands):
        if isinstance(e, Sum):
            for atom, coefficient in e.terms:
                appearances.setdefault(atom, []).append((e, coefficient))
        elif e not in opaque:
            alone.update(e.operands)
    together: dict[tuple[tuple[Expr, int], ...], list[Expr]] = {}
    for atom, places in appearances.items():
        is_count = isinstance(atom, Var) and atom.dtype is index and not atom.signed
        if is_count and atom in candidates and atom not in alone:
            together.setdefault(tuple(places), []).append(atom)
    replacements: dict[Expr, Expr] = {}
    values: dict[Var, Expr] = {}
    for first, *rest in (terms for terms in together.values() if len(terms) > LONGEST_SUM):
        replacements[first] = name = Var("total")
        replacements |= dict.fromkeys(rest, normal.integer(0))
        values[name] = normal.join(dict.fromkeys([first, *rest], 1))
    return replacements, values
