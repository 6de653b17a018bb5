"""Attributes, between the forms that TVM shows and those that Baton keeps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from baton import graph, scalar
from baton.base.dtype import DType
from baton.tvm.tir.expr import FloatImm, IntImm, PrimExpr, prim


class Attrs(Mapping[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = native_attrs(values)

    def __getitem__(self, name: str) -> Any:
        return _shown(self._values[name])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"there is no attribute {name!r}")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self._values))

    def as_baton(self) -> graph.Attrs:
        return self._values

    def get_int(self, name: str) -> int:
        return int(self[name])

    def get_int_tuple(self, name: str) -> tuple[int, ...]:
        return tuple(map(int, self[name]))

    def get_str(self, name: str) -> str:
        return str(self[name])


DictAttrs = Attrs


def make_node(type_key: str, /, **kwargs: Any) -> Attrs:
    """Every kind of attribute object is a dictionary here."""
    return Attrs(kwargs)


def native_attrs(values: Mapping[str, Any] | None) -> graph.Attrs:
    if isinstance(values, Attrs | graph.Attrs):
        return values.as_baton() if isinstance(values, Attrs) else values
    return graph.Attrs({name: native_attr(value) for name, value in (values or {}).items()})


def native_attr(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(native_attr, value))
    if isinstance(value, PrimExpr):
        return value.value if isinstance(value, IntImm | FloatImm) else value.expr
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _shown(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_shown, value))
    if isinstance(value, scalar.Expr) or type(value) is int:
        return prim(value)
    return value.name if isinstance(value, DType) else value
