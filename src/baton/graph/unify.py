"""Solve for the holes in types.

A value may flow to a place whose type says less about its extents, or more: that is checked when it runs.
If two values that flow to one hole disagree, the hole must forget the extent. What was concluded from it
is then stale, so the solver notes the wider type, and inference starts again with that.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from baton.base.node import post_order
from baton.graph.types import ANY, FuncType, Hole, TensorType, Type

Relation = Callable[[], Iterable[Type]]
"""A constraint that may have to wait. It gives the types that it is waiting to know more of."""


class Mismatch(Exception):
    pass


class Solver:
    def __init__(self, widened: dict[Hashable, TensorType]) -> None:
        self.is_stale = False
        self.waiting: dict[Relation, None] = {}
        self._widened = widened
        self._sites: dict[Type, Hashable] = {}
        self._solutions: dict[Type, Type] = {}
        self._watchers: dict[Type, list[Relation]] = {}
        self._ready: deque[Relation] = deque()

    def hole(self, site: Hashable) -> Type:
        """`site` identifies the hole from one attempt to the next."""
        self._sites[hole := Hole()] = site
        return hole

    def head(self, t: Type) -> Type:
        """`t`, or what it stands for if it is a hole that has been solved."""
        return self._solutions.get(root := self._root(t), root)

    def resolved(self, t: Type, otherwise: Type | None = None) -> Type:
        """`t` with every solved hole filled in, and the others replaced by `otherwise` if that is given."""
        t = self.head(t)
        if not t.parts:
            return otherwise if otherwise and isinstance(t, Hole) else t
        done: dict[Type, Type] = {}
        for x in self._inside(t):
            parts = tuple([done[self.head(part)] for part in x.parts])
            done[x] = otherwise if otherwise and isinstance(x, Hole) else x.with_parts(parts)
        return done[t]

    def holes_in(self, *types: Type) -> list[Type]:
        return [t for t in self._inside(*types) if isinstance(t, Hole)]

    def _inside(self, *types: Type) -> Iterator[Type]:
        return post_order(map(self.head, types), lambda t: map(self.head, t.parts))

    def relate(self, relation: Relation) -> None:
        self.waiting[relation] = None
        self._ready.append(relation)
        self.propagate()

    def propagate(self) -> None:
        while self._ready:
            if (relation := self._ready.popleft()) in self.waiting:
                awaited = self.holes_in(*relation())
                for hole in awaited:
                    self._watchers.setdefault(hole, []).append(relation)
                if not awaited:
                    del self.waiting[relation]

    def flow(self, value: Type, place: Type) -> None:
        """A value of the first type is used where the second is expected. Raises `Mismatch`."""
        pending = [(value, place)]
        while pending:
            pending += reversed(self._flow_outline(*pending.pop()))

    def _flow_outline(self, value: Type, place: Type) -> list[tuple[Type, Type]]:
        """Gives the flows between the parts."""
        value, place = self._root(value), self._root(place)
        given, wanted = self.head(value), self.head(place)
        if given is wanted:
            return []
        if isinstance(wanted, Hole):
            self._solve(wanted, given)
        elif isinstance(given, Hole):
            self._solve(given, wanted)
        given, wanted = self.head(value), self.head(place)
        if isinstance(given, TensorType) and isinstance(wanted, TensorType):
            joined = _join(given, wanted)
            if joined is not wanted and isinstance(place, Hole):
                self._solutions[place] = self._widened[self._sites[place]] = joined
                self.is_stale = True
        elif len(given.parts) != len(wanted.parts) or _outline(given) is not _outline(wanted):
            raise Mismatch
        # A function's parameters flow the other way.
        params = len(given.params) if isinstance(given, FuncType) else 0
        pairs = enumerate(zip(given.parts, wanted.parts, strict=True))
        return [(b, a) if position < params else (a, b) for position, (a, b) in pairs]

    def _root(self, t: Type) -> Type:
        """The last hole in a chain of holes that stand for each other."""
        root = t
        while isinstance(following := self._solutions.get(root), Hole):
            root = following
        if root is not t:
            self._solutions[t] = root
        return root

    def _solve(self, hole: Type, t: Type) -> None:
        site = self._sites[hole]
        if isinstance(t, TensorType) and site in self._widened:
            t = _join(t, self._widened[site])
        elif t.parts:
            if hole in self.holes_in(t):
                raise Mismatch
            # Each tensor inside gets a hole of its own, so that it can be widened alone.
            t = t.with_parts(tuple([self.hole((site, i)) for i in range(len(t.parts))]))
        self._solutions[hole] = t
        self._ready += self._watchers.pop(hole, ())


def _outline(t: Type) -> Type:
    return t.with_parts((_BLANK,) * len(t.parts))


_BLANK = Hole()


def _join(a: TensorType, b: TensorType) -> TensorType:
    if a.dtype is not b.dtype or a.rank != b.rank:
        raise Mismatch
    pairs = list(zip(a.shape, b.shape, strict=True))
    if any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in pairs):
        raise Mismatch
    return TensorType(tuple([m if m == n else ANY for m, n in pairs]), a.dtype)
