"""Types and attributes as text, and the names of what they mention."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from baton import scalar
from baton.base.dtype import DType
from baton.base.names import Names
from baton.base.node import post_order
from baton.graph.attrs import Attrs
from baton.graph.containers import OptionalType, SequenceType
from baton.graph.text.literals import quoted
from baton.graph.text.words import FIXED
from baton.graph.types import ANY, DataType, FuncType, RefType, TensorType, TupleType, Type, TypeVar
from baton.scalar.printer import Printer


class Spelling:
    def __init__(self) -> None:
        self._scalars = Printer()
        self.forget_type_names()

    def forget_type_names(self) -> None:
        """A type parameter's name need only be its own within one definition."""
        self._type_names = Names(FIXED)
        self._types: dict[Type, str] = {}

    def type(self, root: Type) -> str:
        for t in post_order([root], lambda t: () if t in self._types else t.parts):
            if t not in self._types:
                self._types[t] = self._type(t, [self._types[part] for part in t.parts])
        return self._types[root]

    def _type(self, t: Type, parts: list[str]) -> str:
        match t:
            case TensorType(shape, dtype):
                return f"Tensor[({', '.join(map(self._extent, shape))}), {dtype}]" if shape else dtype.name
            case TupleType():
                return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
            case FuncType():
                return f"fn {self.type_params(t.type_params)}({', '.join(parts[:-1])}) -> {parts[-1]}"
            case RefType():
                return f"ref({parts[0]})"
            case DataType(name):
                return f"{name}[{', '.join(parts)}]"
            case TypeVar(name):
                return self._type_names.of(t, name)
            case OptionalType(value):
                return f"core.Optional[{self.type(value)}]"
            case SequenceType(dtype, None, is_empty):
                return f"core.{'Empty' if is_empty else 'Ragged'}Sequence[{dtype}]"
            case SequenceType(_, TensorType() as element):
                return f"core.Sequence[{self.type(element)}]"
        return "_"

    def type_params(self, params: Iterable[TypeVar]) -> str:
        return f"[{listed}]" if (listed := ", ".join(map(self.type, params))) else ""

    def _extent(self, extent: scalar.Extent) -> str:
        text = self.value(extent)
        return text.strip("`") if isinstance(extent, scalar.Var) and text.strip("`") not in FIXED else text

    def attrs(self, attrs: Attrs, defaults: Mapping[str, Any]) -> list[str]:
        """Those that differ from their defaults."""
        return [
            f"{name}={self.value(value)}"
            for name, value in attrs.items()
            if name not in defaults or Attrs({name: value}) != Attrs({name: defaults[name]})
        ]

    def value(self, value: Any) -> str:
        match value:
            case tuple():
                return f"[{', '.join(map(self.value, value))}]"
            case scalar.Expr():
                return "?" if value is ANY else f"`{self._scalars.expr(value)}`"
            case Type():
                return f"Type({self.type(value)})"
            case float():
                return repr(value).removesuffix(".0") + "f"
            case int() | DType() | None:
                return str(value)
        return quoted(str(value))
