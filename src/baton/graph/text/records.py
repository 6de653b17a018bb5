"""TVM's binary record of a tensor, which its metadata sections and its parameter files both hold."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from baton.base.dtype import ELEMENT_TYPES, Array, DType, bfloat16, dtype_of
from baton.base.errors import FormatError, UnsupportedError

_MAGIC = 0xDD5E40F096B4A13F
_HEADER = "<QQiiiBBH"
_CPU = 1


def _code(dtype: DType) -> tuple[int, int]:
    return 4 if dtype is bfloat16 else {"int": 0, "uint": 1, "bool": 1, "float": 2}[dtype.kind], dtype.bits


_DTYPES = {_code(dtype): dtype for dtype in ELEMENT_TYPES}


def record_of(array: Array) -> bytes:
    dtype = dtype_of(array.dtype)
    header = struct.pack(_HEADER, _MAGIC, 0, _CPU, 0, array.ndim, *_code(dtype), 1)
    extents = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return header + extents + array.astype(dtype.numpy, copy=False).tobytes()


class RecordReader:
    """Reads on through `data`. `what` names it in errors."""

    def __init__(self, data: bytes | bytearray | memoryview, what: str) -> None:
        self._rest, self._what = memoryview(data), what

    def damaged(self, problem: str) -> FormatError:
        return FormatError(f"{self._what} is damaged: {problem}")

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._rest):
            raise self.damaged(f"it needs {count} more bytes, but has {len(self._rest)}")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def tensor(self) -> Array:
        magic, _, _, _, rank, code, bits, lanes = self.fields(_HEADER)
        if magic != _MAGIC or not 0 <= rank <= 64:
            raise self.damaged("a tensor's record does not start as it must")
        if (code, bits) not in _DTYPES or lanes != 1:
            raise UnsupportedError(f"{self._what} has a dtype of code {code}, {bits} bits and {lanes} lanes")
        dtype, (*shape, size) = _DTYPES[code, bits], self.fields(f"<{rank + 1}q")
        if min(shape, default=0) < 0 or size != math.prod(shape) * dtype.size:
            raise self.damaged(f"a tensor of {dtype}{shape} has {size} bytes")
        data = np.frombuffer(self.take(size), np.uint8)
        try:
            return (data != 0 if dtype.kind == "bool" else data.copy().view(dtype.numpy)).reshape(shape)
        except ValueError:
            raise self.damaged(f"no tensor can have the shape {shape}") from None
