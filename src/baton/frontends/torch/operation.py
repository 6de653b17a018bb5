"""One ATen call, as its converter sees it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from baton import graph, ops, scalar
from baton.base.dtype import DType, int32, int64
from baton.frontends.bindings import Bindings
from baton.frontends.builders import reshape
from baton.frontends.torch import private
from baton.frontends.torch.symbols import Symbols
from baton.frontends.torch.tensors import element_type
from baton.graph import Node
from baton.ops.checks import only_if
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.scalar import Expr, Extent

Number = Expr | int | float
Operand = Node | Number
_STAND_INS = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


@dataclass
class Context:
    """What the calls of one program share."""

    bindings: Bindings
    symbols: Symbols
    checks: list[Node] = field(default_factory=list)
    """Tensors that stop the program when they are computed, if eager PyTorch would refuse a call."""
    finite: list[Node] | None = None
    """The tensors that are taken to be finite, or None if the caller has no way to do without that."""


@dataclass(frozen=True)
class Subgraph:
    """A graph that is an argument of a call. Calling it on values converts it afresh."""

    module: fx.GraphModule
    convert: Callable[..., list[Node]]

    def __call__(self, *args: Any) -> list[Node]:
        return self.convert(self.module, *args)


@dataclass(frozen=True)
class Operation:
    """PyTorch has worked out the type of each result, and the importer casts and reshapes to it."""

    node: fx.Node
    context: Context
    values: Mapping[fx.Node, Any]
    """What the nodes before it have been converted to."""

    @property
    def name(self) -> str:
        """Without its namespace or overload."""
        return str(self.node.target).split(".")[1]

    @property
    def result(self) -> Any:
        """PyTorch's description of the first result."""
        value = self.node.meta["val"]
        return value[0] if isinstance(value, tuple | list) else value

    @property
    def dtype(self) -> DType:
        return element_type(self.result.dtype)

    @property
    def shape(self) -> list[Extent]:
        return self.context.symbols.shape(self.result.shape)

    def common_dtype(self) -> DType:
        """What PyTorch promotes the first two arguments to."""
        values = [x.meta["val"] if isinstance(x, fx.Node) else x for x in self.node.args[:2]]
        stand_ins: list[Any] = [
            torch.empty([1] * x.ndim, dtype=x.dtype, device="meta")
            if isinstance(x, torch.Tensor)
            else _STAND_INS.get(type(x), x)
            for x in values
        ]
        return element_type(torch.result_type(*stand_ins))

    def wide(self, *operands: Operand) -> list[Node]:
        """In the dtype that the result is worked out in. Tensors are first rounded to the result's own."""
        rounded = [as_dtype(x, self.dtype) if isinstance(x, Node) and x.rank else x for x in operands]
        return [tensor(x, self.dtype.accumulator) for x in rounded]

    def named(self, value: Node) -> Node:
        """`value` with a symbol for each extent that depends on data."""
        return self.context.bindings.named(value)

    def only_if(self, x: Node, condition: Node, message: str) -> Node:
        """Return `x`, and refuse the call with `message` unless every element of `condition` is true."""
        self.context.checks.append(only_if(graph.constant(1, int64), condition, message))
        return only_if(x, condition, message)

    def assumes_finite(self, x: Node) -> bool:
        """Return whether `x` may be taken to be finite. If it then is not, the program is run another way."""
        if self.context.finite is not None:
            self.context.finite.append(x)
        return self.context.finite is not None

    def in_bounds(self, indices: Node, limit: Extent, what: str) -> Node:
        """Return `indices` as int64, and refuse the call if one is outside [0, `limit`)."""
        self.context.checks.append(checked := ops.in_bounds(indices, limit=limit, what=what))
        return checked


def tensor(x: Operand, dtype: DType) -> Node:
    """A tensor, an extent or a Python number, as a tensor of `dtype`."""
    if isinstance(x, Node):
        # A cast from a float saturates, but PyTorch's to a short integer wraps, as from a longer integer.
        wraps = x.dtype.is_float and dtype.is_integer and dtype.size < int32.size
        return as_dtype(as_dtype(x, int32) if wraps else x, dtype)
    if isinstance(x, Expr):
        return extent_as_value(x, dtype)
    return graph.constant(scalar.const(x, dtype).value, dtype)


def filled(x: Operand, shape: Any, dtype: DType) -> Node:
    value = tensor(x, dtype)
    return value if value.shape == tuple(shape) else ops.broadcast_to(value, shape=shape)


def with_an_axis(x: Node) -> Node:
    """PyTorch lets axis 0, or -1, of a 0-d tensor be named."""
    return x if x.rank else reshape(x, (1,))


Converter = Callable[..., Any]
"""Takes the `Operation`, each positional argument in the schema, and the keyword-only ones that it names."""

CONVERTERS: dict[str, Converter] = {}
COMPLEX_CONVERTERS: dict[str, Converter] = {}
"""For the calls that take or give a complex value. To these, `Operation.dtype` is that of a part."""


def converts(*names: str, table: dict[str, Converter] = CONVERTERS) -> Callable[[Converter], Converter]:
    """Declare the converter of operators (`add`), of single overloads (`max.dim`), or of `space::name`."""

    def register(converter: Converter) -> Converter:
        table.update({name if "::" in name else f"aten::{name}": converter for name in names})
        return converter

    return register


converts_complex = functools.partial(converts, table=COMPLEX_CONVERTERS)


def converter_of(target: Any, table: Mapping[str, Converter] = CONVERTERS) -> Converter | None:
    if isinstance(target, private.OpOverload):
        name = private.schema_of(target).name
        return table.get(f"{name}.{private.overload_name(target)}") or table.get(name)
    return table.get(name_of(target))


def is_view(node: fx.Node) -> bool:
    """Whether `node` shares the memory of its first operand. A piece of a split does too."""
    if node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return isinstance(node.target, private.OpOverload) and node.target.is_view


def called_name(node: fx.Node) -> str:
    """Return the name of the function or method that a node of a captured graph calls, with no overload."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def tags_of(name: str) -> list[torch.Tag] | None:
    """Return the tags of all an ATen operator's overloads, or None if `name` is not an operator's."""
    packet: Any = getattr(torch.ops.aten, name, None)
    if not hasattr(packet, "overloads"):
        return None
    return [tag for overload in packet.overloads() for tag in getattr(packet, overload).tags]


def name_of(target: Any) -> str:
    if isinstance(target, private.OpOverload):
        return str(private.schema_of(target).name)
    return (
        f"higher_order::{target.name()}"
        if hasattr(target, "namespace")
        else getattr(target, "__name__", target)
    )
