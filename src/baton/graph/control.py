"""The nodes that are more than dataflow: bindings, branches, globals, references and data types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace

from baton import scalar
from baton.base.node import node
from baton.graph.expr import Function, Node, Nodes, Var, walk
from baton.graph.types import ANY, DataType, Type, TypeVar, forgetting, tensors_in


@node
class Global(Node):
    """The module's function of this name."""

    name: str


@node
class Let(Node):
    """Evaluate `value`, then `body`. A function may refer to the variable that it is bound to.

    Where the value has an unknown extent and the variable's type a new symbol, the symbol stands for
    that extent in `body`. This is how an extent that depends on data gets a name.
    """

    var: Var
    value: Node
    body: Node

    def __post_init__(self) -> None:
        if self.body.type is not None:
            symbols = self.symbols
            self._derive_type(forgetting(self.body.type, symbols) if symbols else self.body.type)

    @property
    def symbols(self) -> list[scalar.Var]:
        """The symbols that this gives values to."""
        if self.var.type is self.value.type or self.var.type is None or self.value.type is None:
            return []
        pairs = zip(tensors_in(self.var.type), tensors_in(self.value.type), strict=False)
        extents = [pair for ours, theirs in pairs for pair in zip(ours.shape, theirs.shape, strict=False)]
        return [a for a, b in extents if b is ANY and a is not ANY and isinstance(a, scalar.Var)]

    @property
    def operands(self) -> Nodes:
        return self.value, self.body

    def _rebuilt(self, operands: Nodes) -> Node:
        return Let(self.var, *operands, span=self.span)


@node
class If(Node):
    """A branch on a boolean scalar. Only the side that is picked is evaluated."""

    condition: Node
    then: Node
    otherwise: Node

    @property
    def operands(self) -> Nodes:
        return self.condition, self.then, self.otherwise

    def _rebuilt(self, operands: Nodes) -> Node:
        return If(*operands, span=self.span, type=self.type)


@node
class RefCreate(Node):
    """A new mutable cell that holds `value`."""

    value: Node

    @property
    def operands(self) -> Nodes:
        return (self.value,)

    def _rebuilt(self, operands: Nodes) -> Node:
        return replace(self, value=operands[0])


@node
class RefRead(Node):
    """The value that a mutable cell holds."""

    ref: Node

    @property
    def operands(self) -> Nodes:
        return (self.ref,)

    def _rebuilt(self, operands: Nodes) -> Node:
        return replace(self, ref=operands[0])


@node
class RefWrite(Node):
    """A write of `value` to a mutable cell. Its own value is the empty tuple."""

    ref: Node
    value: Node

    @property
    def operands(self) -> Nodes:
        return self.ref, self.value

    def _rebuilt(self, operands: Nodes) -> Node:
        return replace(self, ref=operands[0], value=operands[1])


@node
class Constructor(Node):
    """A function that makes a value of the data type called `owner`. It is known by the two names."""

    name: str
    fields: tuple[Type, ...]
    owner: str
    tag: int = field(default=-1, kw_only=True)
    """Its position in its type's definition, once there is one."""


@node
class DataDefinition:
    """The definition of an algebraic data type: its type parameters and its constructors."""

    name: str
    params: tuple[TypeVar, ...]
    constructors: tuple[Constructor, ...]

    def __post_init__(self) -> None:
        for tag, constructor in enumerate(self.constructors):
            object.__setattr__(constructor, "tag", tag)

    @property
    def type(self) -> DataType:
        return DataType(self.name, self.params)

    def __repr__(self) -> str:
        return f"<type {self.name} of {', '.join(each.name for each in self.constructors)}>"


@node
class Destructure:
    """A pattern with parts: those of a constructor's value, or of a tuple if there is no constructor."""

    constructor: Constructor | None
    parts: tuple[Pattern, ...]


Pattern = Destructure | Var | None
"""None matches anything, and a variable also names it."""


@node
class Match(Node):
    """The value of the first of `bodies` whose pattern fits `data`."""

    data: Node
    patterns: tuple[Pattern, ...]
    bodies: tuple[Node, ...]
    complete: bool = True
    """Whether inference must find a pattern for every value."""

    @property
    def operands(self) -> Nodes:
        return self.data, *self.bodies

    def _rebuilt(self, operands: Nodes) -> Node:
        return replace(self, data=operands[0], bodies=operands[1:])


ATOMS = (Var, Global, Constructor)
"""With constants, the nodes that take no evaluating."""


def pattern_vars(pattern: Pattern) -> Iterator[Var]:
    if isinstance(pattern, Var):
        yield pattern
    elif pattern is not None:
        for part in pattern.parts:
            yield from pattern_vars(part)


def binders(n: Node) -> list[Var]:
    """The variables that this node itself binds."""
    if isinstance(n, Match):
        return [var for pattern in n.patterns for var in pattern_vars(pattern)]
    return [n.var] if isinstance(n, Let) else list(n.params) if isinstance(n, Function) else []


def free_vars(root: Node) -> list[Var]:
    """Return the variables that an expression uses but does not bind, in the order of their first use."""
    nodes = list(walk(root))
    bound = {var for n in nodes for var in binders(n)}
    return [n for n in nodes if isinstance(n, Var) and n not in bound]


def globals_in(*roots: Node) -> list[str]:
    """The names of the module's functions that they refer to."""
    return [n.name for n in walk(*roots) if isinstance(n, Global)]


def past_lets(n: Node) -> Node:
    """The node whose value is that of `n`."""
    while isinstance(n, Let):
        n = n.body
    return n


def under_lets(bindings: Sequence[tuple[Var, Node]], body: Node) -> Node:
    """`body`, with each variable bound in turn."""
    for var, value in reversed(bindings):
        body = Let(var, value, body, span=var.span)
    return body


def map_pattern(pattern: Pattern, change: Callable[[Var], Var]) -> Pattern:
    if isinstance(pattern, Destructure):
        return Destructure(pattern.constructor, tuple([map_pattern(part, change) for part in pattern.parts]))
    return pattern and change(pattern)
