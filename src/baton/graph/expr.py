"""The graph IR: a typed DAG of operator calls. Nodes are immutable and compared by identity."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from baton.base.display import Displayed
from baton.base.dtype import Array, DType, dtype_of
from baton.base.errors import ShapeError
from baton.base.node import Weak, node, post_order
from baton.base.span import Span, here
from baton.graph.attrs import NO_ATTRS, Attrs
from baton.graph.types import FuncType, TensorType, TupleType, Type, TypeVar, type_of_array
from baton.scalar import Extent

if TYPE_CHECKING:
    from baton.graph.operator import Operator


@node
class Node(Weak, Displayed):
    """An immutable expression of the graph IR, with its type and the place that it came from."""

    language = "rust"

    span: Span | None = field(default_factory=here, kw_only=True)
    type: Type | None = field(default=None, kw_only=True)
    """None until it has been inferred. Calling an operator on typed values gives a typed value."""

    @property
    def head(self) -> object:
        return type(self)

    @property
    def operands(self) -> tuple[Node, ...]:
        return ()

    def with_operands(self, operands: tuple[Node, ...]) -> Node:
        return self if operands == self.operands else self._rebuilt(operands)

    def _rebuilt(self, operands: tuple[Node, ...]) -> Node:
        raise NotImplementedError

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            found = "a value whose type is not known yet" if self.type is None else self.type
            raise ShapeError(f"expected a tensor, not {found}", span=self.span)
        return self.type

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.tensor_type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.tensor_type.dtype

    def __repr__(self) -> str:
        from baton.graph.printer import summary

        return summary(self)

    def script(self, **options: object) -> str:
        from baton.graph.verify import marked_text

        return marked_text(self)

    def _derive_type(self, derived: Type) -> None:
        object.__setattr__(self, "type", derived)


@node
class Var(Node):
    """A variable. It is distinct from every other, even of the same name."""

    name: str


@node
class Constant(Node):
    """A tensor that is known when compiling. Build one with `constant`, and never write to its `value`."""

    value: Array

    def __post_init__(self) -> None:
        self._derive_type(type_of_array(self.value))

    @property
    def size(self) -> int:
        """The number of elements. Unlike `value.size`, it reads nothing of a deferred constant."""
        return math.prod(map(int, self.shape))

    @property
    def identity(self) -> Hashable:
        """It is equal for constants that share their memory."""
        return id(self.value)

    def elements(self) -> Array:
        """Return `value`, in whichever layout is cheapest."""
        return self.value

    def write_to(self, destination: Array) -> None:
        destination[...] = self.value


@node
class Call(Node):
    """An operator applied to values. Build one by calling the operator."""

    op: Operator
    args: tuple[Node, ...]
    attrs: Attrs = NO_ATTRS

    @property
    def head(self) -> object:
        return self.op

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.args

    def _rebuilt(self, operands: tuple[Node, ...]) -> Node:
        if self.type is None or [x.type for x in operands] == [x.type for x in self.args]:
            return Call(self.op, operands, self.attrs, span=self.span, type=self.type)
        return self.op.call(operands, self.attrs, self.span)


@node
class Tuple(Node):
    """Several values as one."""

    fields: tuple[Node, ...]

    def __post_init__(self) -> None:
        types = tuple([x.type for x in self.fields if x.type is not None])
        if len(types) == len(self.fields):
            self._derive_type(TupleType(types))

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.fields

    def _rebuilt(self, operands: tuple[Node, ...]) -> Node:
        return Tuple(operands, span=self.span)


@node
class GetItem(Node):
    """The field of a tuple at `index`."""

    tuple: Node
    index: int

    def __post_init__(self) -> None:
        if isinstance(self.tuple.type, TupleType) and 0 <= self.index < len(self.tuple.type.fields):
            self._derive_type(self.tuple.type.fields[self.index])

    @property
    def operands(self) -> Nodes:
        return (self.tuple,)

    def _rebuilt(self, operands: Nodes) -> Node:
        return GetItem(operands[0], self.index, span=self.span)


Nodes = tuple[Node, ...]


@node
class Function(Node):
    """A function of `params`, which is itself a value."""

    params: tuple[Var, ...]
    body: Node
    result: Type | None = None
    """The declared type of the body, if there is one."""
    type_params: tuple[TypeVar, ...] = ()
    attrs: Attrs = NO_ATTRS

    def __post_init__(self) -> None:
        types = tuple([param.type for param in self.params if param.type is not None])
        if len(types) == len(self.params) and (result := self.result or self.body.type):
            self._derive_type(FuncType(types, result, self.type_params))

    @property
    def operands(self) -> Nodes:
        return (self.body,)

    def _rebuilt(self, operands: Nodes) -> Node:
        return self.with_body(operands[0])

    def with_body(self, body: Node) -> Function:
        return self if body is self.body else replace(self, body=body, type=None)


@node
class Apply(Node):
    """A function applied to values. A fused group is an `Apply` of a function marked `Primitive`."""

    function: Node
    args: tuple[Node, ...]

    @property
    def operands(self) -> Nodes:
        return (self.function, *self.args)

    def _rebuilt(self, operands: Nodes) -> Node:
        return replace(self, function=operands[0], args=operands[1:])


PRIMITIVE = Attrs({"Primitive": 1})
"""The attributes of a function that is a fused group."""


def is_primitive(n: Node) -> bool:
    """Return whether `n` is the function of a fused group."""
    return isinstance(n, Function) and bool(n.attrs.get("Primitive"))


def constant(value: Any, dtype: DType | str | None = None) -> Constant:
    """Return a constant with the contents of an array or a Python number."""
    try:
        with np.errstate(over="ignore"):
            return Constant(np.asarray(value, None if dtype is None else dtype_of(dtype).numpy, order="C"))
    except (OverflowError, ValueError) as error:
        raise ShapeError(
            f"this cannot be a constant of {dtype or 'any dtype'}: {error}", span=here()
        ) from None


def items(value: Node) -> list[Node]:
    """Return the fields of a tuple, or else the value itself."""
    if isinstance(value, Tuple):
        return list(value.fields)
    if isinstance(value.type, TupleType):
        return [GetItem(value, i, span=value.span) for i in range(len(value.type.fields))]
    return [value]


def walk(*roots: Node) -> Iterator[Node]:
    """List every node that `roots` depend on, once each, operands first."""
    return post_order(roots, lambda n: n.operands)


def rebuild(
    root: Node, change: Callable[[Node, Node], Node], given: Mapping[Any, Node] | None = None
) -> Node:
    """From the leaves up, replace each node by `change(node, node with its new operands)`, or as `given`."""
    done: dict[Node, Node] = dict(given or {})
    for n in post_order([root], lambda n: () if n in done else n.operands):
        if n not in done:
            done[n] = change(n, n.with_operands(tuple([done[operand] for operand in n.operands])))
    return done[root]


def transform(root: Node, change: Callable[[Node], Node], given: Mapping[Any, Node] | None = None) -> Node:
    """From the leaves up, replace each node by `change(node)`, or by its entry in `given`."""
    return rebuild(root, lambda _, new: change(new), given)


def substitute(root: Node, values: Mapping[Any, Node]) -> Node:
    """Return `root` with each node in `values` replaced by its entry."""
    return transform(root, lambda n: n, values)


def users(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For nodes listed operands first, what reads each: once for every use."""
    found: dict[Node, list[Node]] = {}
    for n in nodes:
        found[n] = []
        for operand in n.operands:
            found.setdefault(operand, []).append(n)
    return found
