"""How compiled code calls Python.

It calls `int32_t baton_call_python(int64_t *call, int64_t number, int64_t *words)`. The words hold each
number, and for each array its address and then its extents. The numbers mean something in this process only.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import UnsupportedError
from baton.runtime.abi import Status

SYMBOL = "baton_call_python"


@dataclass(frozen=True)
class Parameter:
    """One argument of a callback."""

    dtype: np.dtype[np.generic]
    rank: int | None
    """The rank of an array, or None for a number."""
    is_written: bool


class Callback:
    """A Python function that compiled code calls by number, for as long as a `MachineCode` keeps it alive."""

    def __init__(self, function: Callable[..., object], parameters: Sequence[Parameter]) -> None:
        self.function, self.parameters, self.number = function, parameters, next(_numbers)
        _alive[self.number] = self


_numbers = itertools.count()
_alive = WeakValueDictionary[int, Callback]()
_raised: dict[int, BaseException] = {}
"""Callbacks' exceptions, by the address of the call block, since one may have run on any thread."""


def is_used_by(objects: Sequence[bytes]) -> bool:
    return any(SYMBOL.encode() in each for each in objects)


def require_absent(objects: Sequence[bytes], action: str) -> None:
    """Refuse an `action`, such as "saved", on code that calls back into Python."""
    if is_used_by(objects):
        raise UnsupportedError(f"a program that calls back to a Python function cannot be {action}")


def raised_in(call: int) -> BaseException:
    """Take the exception that a callback raised during the call whose block is at this address."""
    return _raised.pop(call)


def _view(address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _run(number: int, words: int) -> None:
    function, parameters = _alive[number].function, _alive[number].parameters
    views = []
    for parameter in parameters:
        if parameter.rank is None:
            views.append(_view(words, parameter.dtype, ()))
        else:
            address, *shape = _view(words, np.dtype(np.int64), (parameter.rank + 1,)).tolist()
            views.append(_view(address, parameter.dtype, tuple([max(n, 0) for n in shape])))
        words += 8 * (1 + (parameter.rank or 0))
    # The function gets copies, since it may keep an array for longer than the kernel's memory lasts.
    values = [x.item() if p.rank is None else x.copy() for p, x in zip(parameters, views, strict=True)]
    function(*values)
    for parameter, view, value in zip(parameters, views, values, strict=True):
        if parameter.is_written:
            view[...] = value


@ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _call_python(call: int, number: int, words: int) -> int:
    try:
        _run(number, words)
    except BaseException as error:  # It cannot unwind through native code, so the caller raises it again.
        _raised[call] = error
        return Status.CALLBACK_RAISED
    return Status.OK


ADDRESS = ctypes.cast(_call_python, ctypes.c_void_p).value
