"""C functions that are loaded in this process."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import DType, index, int64
from baton.base.errors import UnsupportedError
from baton.base.span import here


def find(name: str, types: Iterable[DType]) -> Any:
    """The function, which takes or gives numbers of these `types`."""
    if strange := [dtype for dtype in types if dtype.kind == "bool" or dtype.bits < 32]:
        raise UnsupportedError(f"the C function {name} cannot take or give a {strange[0]}", span=here())
    if not (name.isidentifier() and name.isascii()) or not hasattr(library := ctypes.CDLL(None), name):
        hint = "load its library first, with `ctypes.CDLL(path, ctypes.RTLD_GLOBAL)`"
        raise UnsupportedError(f"there is no C function {name!r} in this process", span=here(), hint=hint)
    return library[name]


def call(name: str, values: Sequence[Any], types: Sequence[DType], result: DType | None) -> Any:
    """An array is passed as a pointer."""
    function = find(name, ())
    function.restype = result and _c_type(result)
    pairs = zip(values, types, strict=True)
    return function(*(x.ctypes if isinstance(x, np.ndarray) else _c_type(dtype)(x) for x, dtype in pairs))


def _c_type(dtype: DType) -> Any:
    return np.ctypeslib.as_ctypes_type((int64 if dtype is index else dtype).numpy)
