"""Limit how far a question looks into a deeply nested extent.

Each layer of a network may wrap its input's extent in one more quotient or maximum. A question about the
hundredth layer is settled by the last few of those, and to unfold them all for every layer would make
compiling quadratic in the depth of the network, or worse. So the atoms beyond a horizon are treated as
unknown integers with constant bounds. That can lose a proof, but never gives a wrong one.
"""

from __future__ import annotations

from collections.abc import Iterable

from baton.base.dtype import index
from baton.scalar.expr import Expr, Op, Prim

SHALLOW = 6
"""An expression of at most this height is always seen whole."""

_LEVELS = 3
"""How many levels of taller atoms lie before the horizon."""


def atoms_beyond_horizon(roots: Iterable[Expr], shallow: int = SHALLOW, levels: int = _LEVELS) -> list[Expr]:
    """Return the outermost atoms of `roots` that are both tall and far down."""
    seen: set[Expr] = set()
    level = _tall_atoms(roots, seen, shallow)
    for _ in range(levels):
        level = _tall_atoms([operand for atom in level for operand in atom.operands], seen, shallow)
    return level


def _tall_atoms(roots: Iterable[Expr], seen: set[Expr], shallow: int) -> list[Expr]:
    """Return the outermost atoms of `roots` that are not shallow. It skips `seen`, and adds to it."""
    found: list[Expr] = []
    pending = list(roots)
    for e in pending:
        if e.height > shallow and e not in seen:
            seen.add(e)
            if isinstance(e, Prim) and e.dtype is index and e.op is not Op.MUL:
                found.append(e)
            else:
                pending += e.operands
    return found
