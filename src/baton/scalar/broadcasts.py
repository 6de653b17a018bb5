"""What is known of `broadcast(a, b)`, the extent that two extents give under NumPy's broadcasting."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from baton.base.node import post_order
from baton.scalar.expr import Expr, Op

_members: WeakKeyDictionary[Expr, frozenset[Expr]] = WeakKeyDictionary()


def members_of(extent: Expr) -> frozenset[Expr]:
    """Return the extents that were broadcast together to give this one, or else the extent itself."""
    if extent.head is not Op.BROADCAST:
        return frozenset((extent,))
    if extent not in _members:
        for e in post_order([extent], _unvisited_operands):
            _members[e] = members_of(e.operands[0]) | members_of(e.operands[1])
    return _members[extent]


def _unvisited_operands(e: Expr) -> list[Expr]:
    return [x for x in e.operands if x.head is Op.BROADCAST and x not in _members]
