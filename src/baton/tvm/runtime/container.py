"""Tuples and the values of data types, as the virtual machine and the interpreter give them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from baton.runtime.values import Data, Reference
from baton.tvm.runtime.ndarray import NDArray


class ADT(Sequence[Any]):
    """Fields are converted when they are read, so a list of any length comes back at once."""

    def __init__(self, tag: int, fields: Sequence[Any]) -> None:
        self.tag, self._fields = tag, tuple(fields)

    def __len__(self) -> int:
        return len(self._fields)

    @overload
    def __getitem__(self, where: int) -> Any: ...
    @overload
    def __getitem__(self, where: slice) -> list[Any]: ...
    def __getitem__(self, where: int | slice) -> Any:
        found = self._fields[where]
        return list(map(self._shown, found)) if isinstance(where, slice) else self._shown(found)

    @property
    def fields(self) -> list[Any]:
        return self[:]

    def _shown(self, value: Any) -> Any:
        return shown(value)

    def __repr__(self) -> str:
        return f"<ADT with tag {self.tag} and {len(self)} fields>"


class RefValue:
    def __init__(self, value: Any) -> None:
        self.value = value


class ShapeTuple(tuple[int, ...]):
    pass


String = str


def tuple_object(fields: Sequence[Any] = ()) -> ADT:
    return ADT(0, fields)


def shown(value: Any) -> Any:
    """A value of Baton's runtime as TVM's would give it. A tensor is copied: it may be a constant."""
    if isinstance(value, np.ndarray):
        return NDArray(np.array(value, order="C"))
    if isinstance(value, tuple | Data):
        return ADT(0, value) if isinstance(value, tuple) else ADT(value.tag, value.fields)
    return RefValue(shown(value.value)) if isinstance(value, Reference) else value
