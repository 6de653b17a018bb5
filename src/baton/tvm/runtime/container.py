"""Tuples and the values of data types, as the virtual machine and the interpreter give them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.values import Data, Reference
from baton.tvm.runtime.devices import Device
from baton.tvm.runtime.ndarray import NDArray


class ADT(Sequence[Any]):
    """Fields are converted when they are read, so a list of any length comes back at once."""

    def __init__(self, tag: int, fields: Sequence[Any], device: Device | None = None) -> None:
        self.tag, self._fields, self._device = tag, tuple(fields), device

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
        return shown(value, self._device)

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


def shown(value: Any, device: Device | None = None) -> Any:
    """A value of Baton's runtime as TVM's would give it. An array is copied: it may be a constant."""
    if isinstance(value, np.ndarray | DeviceArray):
        return NDArray(np.array(value, order="C") if isinstance(value, np.ndarray) else value, device)
    if isinstance(value, tuple | Data):
        return ADT(0, value, device) if isinstance(value, tuple) else ADT(value.tag, value.fields, device)
    return RefValue(shown(value.value, device)) if isinstance(value, Reference) else value
