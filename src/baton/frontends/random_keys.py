"""The keys that a model's random operators draw from.

The graph stays pure: every key follows from one further input, the seed, which `runtime/seeds.py` supplies.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from baton import graph, ops
from baton.base.dtype import uint64
from baton.base.names import Names
from baton.graph import Function, Node, Var
from baton.graph.attrs import Attrs


@dataclass
class LoopKey:
    """What a loop must carry, if its body draws, for each turn to have numbers of its own."""

    current: Var
    is_used: bool = False

    @property
    def following(self) -> Node:
        return ops.threefry(self.current, 0)


class RandomKeys:
    def __init__(self) -> None:
        self._seed = Var("seed", type=graph.i64[()])
        self._loops: list[LoopKey] = []
        self._count = 0
        self._is_repeatable = False

    def new(self) -> Node:
        """A key that no other node has."""
        self._count += 1
        return self._of_stream(self._count)

    def seeded(self, seed: float) -> Node:
        """The key of the nodes that name this seed. Their model draws the same sequence in every process."""
        self._is_repeatable = True
        return self._of_stream(int.from_bytes(hashlib.sha256(repr(seed).encode()).digest()[:8]))

    def _of_stream(self, stream: int) -> Node:
        if not self._loops:
            return ops.threefry(ops.cast(self._seed, dtype=uint64), graph.constant(stream, uint64))
        self._loops[-1].is_used = True
        return ops.threefry(self._loops[-1].current, graph.constant(stream, uint64))

    @contextmanager
    def loop(self) -> Iterator[LoopKey]:
        self._loops.append(LoopKey(Var("key", type=graph.u64[()])))
        try:
            yield self._loops[-1]
        finally:
            self._loops.pop()

    def with_seed(self, main: Function) -> Function:
        """`main` with the seed as its last parameter, if it reads it."""
        if not (self._count or self._is_repeatable) or self._seed not in graph.walk(main.body):
            return main
        seed = Var(Names(param.name for param in main.params).fresh("seed"), type=self._seed.type)
        attrs = main.attrs | {"seed": seed.name, "seeds": "counted" if self._is_repeatable else "fresh"}
        return Function((*main.params, seed), graph.substitute(main.body, {self._seed: seed}), attrs=attrs)


def with_fixed_seed(main: Function) -> Function:
    """`main` without the parameter that `with_seed` gave it, and so with the same numbers on every call."""
    if "seed" not in main.attrs:
        return main
    body = graph.substitute(main.body, {main.params[-1]: graph.constant(0, main.params[-1].dtype)})
    attrs = Attrs({name: value for name, value in main.attrs.items() if name not in ("seed", "seeds")})
    return Function(main.params[:-1], body, attrs=attrs)
