"""One ONNX node, as its converter sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import graph, ops
from baton.base.dtype import Array, int64
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.frontends.bindings import Bindings
from baton.frontends.onnx.emulated_types import EmulatedValues
from baton.frontends.onnx.known import KnownValues, Unknown
from baton.frontends.onnx.quantized_weights import QuantizedWeights
from baton.frontends.onnx.schemas import Schema, formal_at
from baton.frontends.onnx.widening import Widening
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.runtime.limits import LARGEST_TUPLE
from baton.scalar import Extent
from baton.tensor import show


@dataclass(frozen=True)
class Operation:
    """`node[i]` is an input, and `node.attrs[name]` an attribute. The schema has vouched for both."""

    schema: Schema
    inputs: list[Node | None]
    given: list[Node | None]
    """The inputs in the dtypes that the file gives them, where `inputs` may have been widened."""
    attrs: Mapping[str, Any]
    output_count: int
    known: KnownValues
    bindings: Bindings
    emulated: EmulatedValues
    widening: Widening
    quantized: QuantizedWeights
    state: frozenset[Node]
    """The model's inputs that a session keeps from call to call."""

    @property
    def operator(self) -> str:
        return self.schema.name

    @property
    def version(self) -> int:
        """The opset in which this meaning of the operator first appeared."""
        return self.schema.since_version

    def __getitem__(self, position: int) -> Node:
        value = self.inputs[position]
        assert value is not None, "an optional input is read with `optional`"
        return value

    @property
    def operands(self) -> list[Node]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]

    def optional(self, position: int) -> Node | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def narrow(self, position: int) -> Node:
        """An input in the file's own dtype, for a table or a cache that is too large to widen."""
        return self.given[position] or self[position]

    def refuse(self, *names: str) -> None:
        """Refuse the node if it has one of these inputs, or one of these attributes at other than its default."""
        present = {formal_at(self.schema.inputs, i).name for i, x in enumerate(self.inputs) if x is not None}
        for name in names:
            if name in present:
                raise UnsupportedError(f"Baton does not support the input {name!r} of {self.operator}")
            if (value := self.attrs.get(name)) != self.schema.defaults.get(name):
                raise UnsupportedError(f"Baton does not support {name}={value!r} in {self.operator}")

    def positive(self, name: str) -> int:
        """An attribute that counts something."""
        if (value := self.attrs[name]) is None or value < 1:
            raise FormatError(f"{name} must be given, and positive, but is {value}")
        return int(value)

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that has one of a few values. Versions that lack it behave as the first."""
        value = self.attrs.get(name, allowed[0])
        if value not in allowed:
            raise FormatError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")
        return value

    def scalar(self, position: int) -> Node:
        """An input of one element, with rank 0. Exporters often give it rank 1."""
        value = self[position]
        if any(extent != 1 for extent in value.shape):
            raise ShapeError(f"{self._name(position)} must be a scalar, not {value.type}")
        return ops.reshape(value, shape=()) if value.rank else value

    def constant(self, position: int) -> Array | None:
        """The elements of an input, if it is present and they are numbers that are known already."""
        value = self.optional(position)
        found = None if value is None else self.known.contents(value)
        return None if found is None or isinstance(found, Unknown) or found.dtype == object else found

    def contents(self, position: int) -> Array:
        """The elements of an input that must be known while compiling. They may be symbolic extents."""
        found = self.known.contents(self[position])
        if isinstance(found, Unknown):
            raise UnsupportedError(
                f"{self._name(position)} must be known while compiling, but {found.reason}",
                hint="Baton needs it to follow from constants and from the shapes of tensors",
            )
        return found

    def vector(self, name: str) -> Node | None:
        """A list of integers, which is an attribute in some versions and an input in others, in int64."""
        if name in self.attrs:
            return None if self.attrs[name] is None else graph.constant(np.ravel(self.attrs[name]), int64)
        position = next((i for i, formal in enumerate(self.schema.inputs) if formal.name == name), None)
        if position is None or (value := self.optional(position)) is None:
            return None
        if value.rank > 1:
            raise ShapeError(f"{self._name(position)} must be a list of integers, not {value.type}")
        if not value.tensor_type.is_static:
            raise UnsupportedError(
                f"the length of {self._name(position)} must be known while compiling, but it is {value.type}",
                hint="only extents may depend on data, and not ranks",
            )
        return as_dtype(value if value.rank else ops.reshape(value, shape=(1,)), int64)

    def extents(self, name: str, signed: bool = False) -> list[Extent] | None:
        """The elements of `vector`. Those that depend on data are read as it runs: see `Bindings.read`."""
        return None if (vector := self.vector(name)) is None else self.extents_in(vector, signed)

    def extent(self, name: str, signed: bool = False) -> Extent | None:
        """As `extents`, for a single integer."""
        if (values := self.extents(name, signed)) is not None and len(values) != 1:
            raise ShapeError(f"the {name} of {self.operator} must be one integer, not {len(values)}")
        return None if values is None else values[0]

    def extents_in(self, value: Node, signed: bool = False) -> list[Extent]:
        """The elements of any integer scalar, or vector of known length."""
        if isinstance(count := value.shape[0] if value.rank else 1, int) and count > LARGEST_TUPLE:
            raise UnsupportedError(f"a list of {count} extents is longer than the limit of {LARGEST_TUPLE}")
        known = self.known.elements(value)
        if not (missing := [i for i, n in enumerate(known) if n is None]):
            return [n for n in known if n is not None]
        if len(missing) < len(known):
            value = ops.take(value, graph.constant(missing, int64), axis=0)
        read = iter(self.bindings.read(value, signed))
        return [next(read) if n is None else n for n in known]

    def integers(self, name: str) -> list[int] | None:
        """As `extents`, where a symbol will not do."""
        if (values := self.extents(name)) is None:
            return None
        integers = [n for n in values if isinstance(n, int)]
        if len(integers) < len(values):
            raise UnsupportedError(
                f"the {name} of {self.operator} must be known integers, but are {show(values)}",
                hint="fix those extents with `shapes`",
            )
        return integers

    def _name(self, position: int) -> str:
        return f"the input {formal_at(self.schema.inputs, position).name!r} of {self.operator}"
