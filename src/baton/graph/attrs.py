"""The attributes of an operator call: an immutable mapping that can be a dictionary key."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import index
from baton.base.errors import ShapeError
from baton.base.span import here


class Attrs(Mapping[str, Any]):
    """An immutable, hashable mapping of attributes by name. Lists are stored as tuples."""

    __slots__ = ("_hash", "_key", "_values")

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = {name: _frozen(name, value) for name, value in (values or {}).items()}
        self._key = frozenset([(name, _identity(value)) for name, value in self._values.items()])
        self._hash = hash(self._key)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attrs) and self._key == other._key

    def __or__(self, changes: Mapping[str, Any]) -> Attrs:
        return Attrs({**self._values, **changes})

    def __repr__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._values.items())

    @property
    def symbols(self) -> list[scalar.Var]:
        found: list[scalar.Expr] = []
        for value in self._values.values():
            _map_extents(value, found.append)
        return scalar.variables(*found)

    def with_extents(self, values: Mapping[scalar.Var, Any]) -> Attrs:
        if not values or not self._values:
            return self
        return Attrs(
            {n: _map_extents(v, lambda e: scalar.substitute(e, values)) for n, v in self._values.items()}
        )


def _map_extents(value: Any, change: Callable[[scalar.Expr], Any]) -> Any:
    if isinstance(value, tuple):
        return tuple([_map_extents(item, change) for item in value])
    return change(value) if isinstance(value, scalar.Expr) else value


def _frozen(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple([_frozen(name, item) for item in value])
    if isinstance(value, np.generic | np.ndarray):
        return _frozen(name, value.tolist())
    if isinstance(value, scalar.Const) and value.dtype is index:
        return value.value
    if not isinstance(value, Hashable):
        raise ShapeError(f"the attribute {name} cannot be a {type(value).__name__}", span=here())
    return value


def _identity(value: Any) -> object:
    """Python holds 1, 1.0 and True equal, and 0.0 and -0.0; programs can tell them apart."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    return (type(value), repr(value)) if isinstance(value, float | bool) else value


NO_ATTRS = Attrs()
