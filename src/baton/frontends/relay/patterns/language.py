"""The patterns. They are compared by identity: one that occurs twice must match the same node twice."""

from __future__ import annotations

from collections.abc import Callable

from baton.base.node import node
from baton.graph import Node, Operator, Type

Subject = Node | Operator
"""What a pattern is matched with. The first part of a call is its operator or its function."""

TypeOf = Callable[[Node], Type | None]


@node
class Pattern:
    pass


@node
class Wildcard(Pattern):
    """Anything. What it matches is an input of the match."""


@node
class Exactly(Pattern):
    """This operator, or a node of the same structure."""

    subject: Subject


@node
class Form(Pattern):
    """A node of one of these classes, with these `matching.parts_of` it, or with any if they are None."""

    kinds: tuple[type, ...]
    parts: tuple[Pattern, ...] | None = None
    is_open: bool = False
    """Whether the node may have more parts after them."""


@node
class Satisfying(Pattern):
    pattern: Pattern
    test: Callable[[Subject, TypeOf], bool]


@node
class Either(Pattern):
    first: Pattern
    second: Pattern


@node
class Dominated(Pattern):
    """`child`, into which all uses of a `parent` flow, through nothing but nodes that match `path`."""

    parent: Pattern
    path: Pattern
    child: Pattern
