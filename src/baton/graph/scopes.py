"""When each node is evaluated: once, in the innermost scope that holds all its uses, from left to right.

The interpreter, the compiler, the printer and A-normal form all take their order from here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from baton.base.node import Recursion, trampoline
from baton.graph.control import ATOMS, If, Let, Match, past_lets
from baton.graph.expr import Constant, Function, Node, Nodes, walk


@dataclass(eq=False, slots=True)
class Scope:
    """A function's body, a side of an `if`, or a clause of a `match`."""

    root: Node
    parent: Scope | None = None
    depth: int = 0
    steps: list[Node] = field(default_factory=list)
    """A `Let` stands where its variable is bound: after its value, and before its body."""

    @property
    def result(self) -> Node:
        return past_lets(self.root)


def bodies_of(n: Node) -> Nodes:
    """The operands that have scopes of their own. They are the last."""
    return n.operands if isinstance(n, Function) else n.operands[1:] if isinstance(n, If | Match) else ()


def inputs_of(n: Node) -> Nodes:
    """The nodes whose values a step needs before it can start."""
    if isinstance(n, Let | If | Match | Function):
        return () if isinstance(n, Function) else (past_lets(n.operands[0]),)
    return tuple(map(past_lets, n.operands))


class Scopes:
    def __init__(self, root: Node) -> None:
        self.top = Scope(root)
        self.inner: dict[Node, list[Scope]] = {}
        """The scope of each of `bodies_of` a node."""
        self.home: dict[Node, Scope] = {root: self.top}
        for n in reversed(list(walk(root))):
            self._place_operands(n)
        trampoline(self._order(root, set()))

    def uses(self, n: Node) -> Iterator[tuple[Node, Scope]]:
        """Each operand, and the scope that it is used in."""
        inner, operands = self.inner.get(n, []), n.operands
        return zip(operands, [self.home[n]] * (len(operands) - len(inner)) + inner, strict=True)

    def _place_operands(self, n: Node) -> None:
        if bodies := bodies_of(n):
            home = self.home[n]
            self.inner[n] = [Scope(body, home, home.depth + 1) for body in bodies]
        for operand, scope in self.uses(n):
            self.home[operand] = _enclosing(scope, self.home.get(operand, scope))

    def _order(self, n: Node, seen: set[Node]) -> Recursion[None]:
        seen.add(n)
        steps = self.home[n].steps
        for position, operand in enumerate(n.operands):
            if isinstance(n, Let) and position == 1:
                steps.append(n)
            if operand not in seen:
                yield self._order(operand, seen)
        if not isinstance(n, (Let, Constant, *ATOMS)):
            steps.append(n)


def _enclosing(a: Scope, b: Scope) -> Scope:
    while a is not b:
        a, b = (a, b) if a.depth >= b.depth else (b, a)
        assert a.parent is not None
        a = a.parent
    return a
