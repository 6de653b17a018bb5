"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from baton.base.errors import UnsupportedError

Array = NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DType:
    """There is one object for each dtype, so `is` compares them."""

    name: str
    short: str
    kind: Literal["bool", "int", "uint", "float", "index"]
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "bool_" if self.kind == "bool" else self.name

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 1 if self.kind == "bool" else 8 * self.size

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint", "index")

    @property
    def is_signed(self) -> bool:
        return self.kind in ("int", "float", "index")

    @property
    def accumulator(self) -> DType:
        """The type to sum in: a float16 total stops growing by ones at 2048."""
        return float32 if self.is_float and self.size < 4 else self

    @property
    def lowest(self) -> int | float:
        """The identity of `max`."""
        return -np.inf if self.is_float else -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> int | float:
        """The identity of `min`."""
        return np.inf if self.is_float else (1 << self.bits - self.is_signed) - 1


bool_ = DType("bool", "bool", "bool", np.dtype(np.bool_))
int8, int16, int32, int64 = (DType(f"int{n}", f"i{n}", "int", np.dtype(f"int{n}")) for n in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (
    DType(f"uint{n}", f"u{n}", "uint", np.dtype(f"uint{n}")) for n in (8, 16, 32, 64)
)
float16, float32, float64 = (
    DType(f"float{n}", f"f{n}", "float", np.dtype(f"float{n}")) for n in (16, 32, 64)
)
bfloat16 = DType("bfloat16", "bf16", "float", np.dtype(ml_dtypes.bfloat16))

index = DType("index", "index", "index", np.dtype(np.int64))
"""Extents and positions: 64 bits that never wrap. No tensor has this type."""

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
FLOATS = (float16, bfloat16, float32, float64)
ELEMENT_TYPES = (bool_, *INTEGERS, *FLOATS)

_BY_NAME = {dtype.name: dtype for dtype in ELEMENT_TYPES}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ELEMENT_TYPES}


def dtype_of(description: DType | str | np.dtype[Any] | type[np.generic]) -> DType:
    """The element type with this name, or that NumPy's dtype stands for."""
    if isinstance(description, DType):
        return description
    if isinstance(description, np.dtype | type):
        found = _BY_NUMPY.get(given := np.dtype(description)) or _BY_NAME.get(given.name)
    else:
        found = _BY_NAME.get(description)
    if found is None:
        raise UnsupportedError(
            f"there is no dtype '{description}'", hint=f"the dtypes are {', '.join(_BY_NAME)}"
        )
    return found
