"""Relay's types."""

from __future__ import annotations

import enum
import typing
from collections.abc import Iterable

from baton import graph
from baton.base.span import here
from baton.graph import types
from baton.graph.equality import structure_of
from baton.graph.text.spelling import Spelling
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.base import Face, field
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import Any_, native_shape, prim


class TypeKind(enum.IntEnum):
    Type, ShapeVar, BaseType, Constraint, AdtHandle, TypeData = 0, 1, 2, 4, 5, 6


class Type(Face, of=graph.Type):
    def _identity(self) -> object:
        is_generic = getattr(self.native, "type_params", None)
        return tuple(structure_of(self.native)) if is_generic else self.native

    def __str__(self) -> str:
        return Spelling().type(self.native)

    __repr__ = __str__


def as_type(t: typing.Any) -> graph.Type:
    """A string is a scalar's dtype."""
    native = graph.tensor_type((), dtype_name(t)) if isinstance(t, str) else getattr(t, "native", t)
    if not isinstance(native, graph.Type):
        raise TVMTypeError(f"expected a Relay type, not {t!r}", span=here())
    return native


def as_types(given: Iterable[typing.Any] | None) -> tuple[typing.Any, ...]:
    return tuple(map(as_type, given or ()))


class TensorType(Type, of=graph.TensorType):
    shape = field("shape", lambda extents: list(map(prim, extents)))
    dtype = field("dtype", str)

    def __init__(self, shape: typing.Any, dtype: typing.Any = "float32") -> None:
        self.native = graph.tensor_type(native_shape(shape), dtype_name(dtype))

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not self.native.is_static:
            raise TVMTypeError(f"the shape of {self} is not known", span=here())
        return tuple(self.native.shape)


class TupleType(Type, of=graph.TupleType):
    fields = field("fields")

    def __init__(self, fields: Iterable[typing.Any], span: object = None) -> None:
        self.native = graph.TupleType(as_types(fields))


class FuncType(Type, of=graph.FuncType):
    arg_types, ret_type, type_params = field("params"), field("result"), field("type_params")

    def __init__(
        self,
        arg_types: typing.Any,
        ret_type: typing.Any,
        type_params: typing.Any = None,
        type_constraints: typing.Any = None,
    ) -> None:
        self.native = graph.FuncType(as_types(arg_types), as_type(ret_type), as_types(type_params))


class RefType(Type, of=graph.RefType):
    value = field("value")

    def __init__(self, value: typing.Any) -> None:
        self.native = graph.RefType(as_type(value))


class TypeVar(Type, of=types.TypeVar):
    name_hint, kind = field("name"), TypeKind.Type

    def __init__(self, name_hint: str, kind: TypeKind = TypeKind.Type) -> None:
        self.native = types.TypeVar(name_hint)


class GlobalTypeVar(Type):
    name_hint, kind = field("name"), TypeKind.AdtHandle

    def __init__(self, name_hint: str, kind: TypeKind = TypeKind.AdtHandle) -> None:
        self.native = graph.DataType(name_hint, ())

    def __call__(self, *args: typing.Any) -> TypeCall:
        return TypeCall(self, args)


class TypeCall(Type, of=graph.DataType):
    func, args = field("name", GlobalTypeVar), field("args")

    def __init__(self, func: GlobalTypeVar, args: Iterable[typing.Any]) -> None:
        self.native = graph.DataType(func.name_hint, as_types(args))


class IncompleteType(Type, of=types.Hole):
    def __init__(self, kind: TypeKind = TypeKind.Type) -> None:
        self.native = types.Hole()


RelayRefType = RefType


def scalar_type(dtype: typing.Any) -> TensorType:
    return TensorType((), dtype)


def is_dynamic(tensor_type: Type) -> bool:
    return graph.ANY in types.symbols_in(tensor_type.native)


Any = Any_
