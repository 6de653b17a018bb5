"""What the grammar's rules for types, extents and attributes' values build."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from lark import Token

from baton import scalar
from baton.base.dtype import ELEMENT_TYPES, dtype_of
from baton.base.errors import FormatError
from baton.graph.containers import SequenceType, optional_type, sequence_type
from baton.graph.expr import Node
from baton.graph.text.literals import name_from, number_from, unquoted
from baton.graph.text.metadata import AttributeObject, Metadata
from baton.graph.types import (
    ANY,
    DataType,
    FuncType,
    Hole,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeVar,
    symbol,
    tensor_type,
)
from baton.scalar.parser import parse_extent

_DTYPES = {dtype.name: dtype for dtype in ELEMENT_TYPES}


def without_marks(parts: Iterable[Any]) -> tuple[Any, ...]:
    """A closing bracket is kept for the sake of its place and its comment."""
    return tuple([x for x in parts if not (isinstance(x, Token) and x.type == "CLOSE")])


class TypeReader:
    def __init__(self, metadata: Metadata, read_type: Callable[[str], Type | None]) -> None:
        self._metadata, self._read_type = metadata, read_type
        self._type_vars: dict[str, list[TypeVar]] = {}

    def _from_metadata(self, token: Token) -> Any:
        """None if the text has no table of this kind."""
        kind, position = re.findall(r"\[(.*?)\]", token)
        return self._metadata.get(kind, int(position[:20])) if self._metadata.has(kind) else None

    def _close_types(self, params: Iterable[TypeVar]) -> None:
        for param in params:
            self._type_vars[param.name].pop()

    def first(self, value: Any, _: Token) -> Any:
        return value

    def type_params(self, *names: Token) -> tuple[TypeVar, ...]:
        params = tuple([TypeVar(str(name)) for name in names])
        for param in params:
            self._type_vars.setdefault(param.name, []).append(param)
        return params

    def named_type(self, name: Token, *args: Type) -> Type:
        if not args and self._type_vars.get(name):
            return self._type_vars[name][-1]
        match str(name), args:
            case "core.Optional", [value]:
                return optional_type(value)
            case "core.Sequence", [TensorType() as element]:
                return sequence_type(element)
            case "core.RaggedSequence" | "core.EmptySequence", [TensorType((), dtype)]:
                return SequenceType(dtype, None, name == "core.EmptySequence")
        return tensor_type((), str(name)) if name in _DTYPES and not args else DataType(str(name), args)

    def tensor_type(self, *parts: Any) -> Type:
        return tensor_type(parts[:-2], dtype_of(str(parts[-1])))

    def tuple_type(self, *parts: Any) -> Type:
        return TupleType(parts[:-1])

    def function_type(self, type_params: tuple[TypeVar, ...], *parts: Any) -> Type:
        self._close_types(type_params)
        return FuncType(parts[:-2], parts[-1], type_params)

    def ref_type(self, content: Type, _: Token) -> Type:
        return RefType(content)

    def open_type(self, token: Token) -> Type:
        found = self._from_metadata(token) if token.type == "META" else None
        return found if isinstance(found, Type) else Hole()

    def extent(self, token: Token) -> scalar.Extent:
        found = symbol(str(token)) if token.type == "NAME" else self.plain_value(token)
        if token.type == "META" and found is None:
            found = "_".join(re.findall(r"\w+", token)[-2:])
        if isinstance(found, float) or not isinstance(found, int | str | scalar.Expr):
            raise FormatError(f"{token} is not an extent")
        return symbol(found) if isinstance(found, str) else scalar.as_extent(found)

    def plain_value(self, token: Token) -> Any:
        match token.type:
            case "NUMBER" | "BOOL":
                return number_from(token)[0]
            case "STRING":
                return unquoted(token)
            case "GLOBAL":
                return name_from(token)
            case "ANY":
                return ANY
            case "EXTENT":
                return parse_extent(token[1:-1], symbol)
            case "META":
                found = self._from_metadata(token)
                return None if isinstance(found, Node | AttributeObject | Type) else found
            case "OBJECT" if token.startswith("Type("):
                return self._read_type(token[len("Type(") : -1]) or str(token)
            case "NAME" if token not in ("None", "nullptr"):
                return _DTYPES.get(token) or str(token)
        return str(token) if token.type == "OBJECT" else None

    def values(self, *parts: Any) -> tuple[Any, ...]:
        return without_marks(parts)
