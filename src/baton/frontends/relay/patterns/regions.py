"""Find all matches of a pattern, and outline or rewrite them.

Matches are taken from the results backwards. They do not overlap, and only a match's result is used outside.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from baton.base.node import post_order
from baton.frontends.relay.patterns.language import Exactly, Form, Pattern, Wildcard
from baton.frontends.relay.patterns.matching import Bindings, Matcher
from baton.graph import (
    Apply,
    Attrs,
    Call,
    Constructor,
    Function,
    GetItem,
    Global,
    Let,
    Module,
    Node,
    Tuple,
    walk,
)
from baton.graph.control import ATOMS, binders
from baton.graph.expr import rebuild
from baton.graph.outline import outlined, piece_of
from baton.graph.scopes import bodies_of

PARTITIONED = "PartitionedFromPattern"


@dataclass(frozen=True)
class Region:
    bindings: Bindings
    members: set[Node]
    """The nodes that the pattern spells out. What else they read are the region's inputs."""


def find_regions(
    pattern: Pattern, root: Node, module: Module | None = None, accepts: Callable[[Node], bool] | None = None
) -> dict[Node, Region]:
    """By their results, last first. What an earlier partition outlined is not searched."""
    matcher, regions, taken = Matcher(root, module), {}, set[Node]()
    nodes = post_order(
        [root], lambda n: () if isinstance(n, Function) and PARTITIONED in n.attrs else n.operands
    )
    for n in reversed(list(nodes)):
        if n in taken or not (bindings := matcher.match(pattern, n)):
            continue
        members = {n, *_matched(bindings, Form, Exactly)}
        own = {m for m in members if m.operands and not isinstance(m, Function)}
        is_closed = all(members.issuperset(matcher.readers[m]) for m in own - {n})
        if is_closed and taken.isdisjoint(own) and (accepts is None or accepts(n)):
            regions[n] = Region(bindings, members)
            taken |= own
    return regions


def _matched(bindings: Bindings, *kinds: type) -> Iterator[Node]:
    for pattern, found in bindings.items():
        if isinstance(pattern, kinds):
            yield from (n for n in found if isinstance(n, Node))


def partition(
    pattern: Pattern,
    root: Node,
    attrs: Mapping[str, Any] | None = None,
    accepts: Callable[[Node], bool] | None = None,
    module: Module | None = None,
) -> Node:
    """Make each match the call of a function with `attrs`. It assumes that effects are bound."""
    regions = {n: region for n, region in find_regions(pattern, root, module, accepts).items() if n.operands}
    numbers = {n: number for number, n in enumerate(regions)}
    done: dict[Node, Node] = {}

    def change(old: Node, new: Node) -> Node:
        if old in regions:
            members = _with_bodies(regions[old].members)
            marks = Attrs({PARTITIONED: "".join(_label(n) for n in piece_of(old, members) if n in members)})
            inputs = [n for n in _matched(regions[old].bindings, Wildcard, Form) if n not in members]
            new = outlined(old, members, done, marks | (attrs or {}), f"FunctionVar_{numbers[old]}_", inputs)
        done[old] = new
        return new

    return rebuild(root, change)


def _with_bodies(members: set[Node]) -> set[Node]:
    """An input is computed before the call, so none can come from under a branch or a binder."""
    bodies = [body for n in members for body in ((n.body,) if isinstance(n, Let) else bodies_of(n))]
    whole = members.union(walk(*bodies))
    computed = {n for n in whole if not isinstance(n, ATOMS)}
    named = {x for n in computed for x in n.operands if _cannot_be_passed(x)}
    return computed | named | {var for n in whole for var in binders(n)}


def _cannot_be_passed(x: Node) -> bool:
    """A parameter is never generic, and a global may be."""
    return isinstance(x, Global | Constructor) or bool(getattr(x.type, "type_params", ()))


def _label(n: Node) -> str:
    match n:
        case Call(op):
            return f"{op.name}_"
        case GetItem(_, position):
            return f"TupleGetItem{position}_"
        case Apply():
            return "FunctionCall_"
        case Tuple() | Function():
            return f"{type(n).__name__}_"
    return ""


def rewrite_regions(
    pattern: Pattern,
    root: Node,
    replace: Callable[[Node, Node, Bindings], Node],
    module: Module | None = None,
) -> Node:
    """One round. `replace(before, after, bindings)` sees the match with its inputs already rewritten."""
    regions = find_regions(pattern, root, module)
    done: dict[Any, Node] = {}

    def change(old: Node, new: Node) -> Node:
        done[old] = new
        if old in regions:
            current = {
                p: tuple([done.get(n, n) for n in found]) for p, found in regions[old].bindings.items()
            }
            done[old] = replace(old, new, current)
        return done[old]

    return rebuild(root, change) if regions else root
