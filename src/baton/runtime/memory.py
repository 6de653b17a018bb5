"""Memory for compiled code."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.out_of_memory import OutOfMemoryError
from baton.runtime.abi import ALIGNMENT

_first_byte: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer


def address(array: Array) -> int:
    try:
        # Several times quicker, but only for a writable, non-empty array of one of NumPy's own dtypes.
        return ctypes.addressof(_first_byte(array))
    except (TypeError, ValueError):
        return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


def allocate(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """Return an uninitialised array, or raise Baton's own error if there is no memory for it."""
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"there is not enough memory for a tensor of {dtype}{list(shape)}") from None


def aligned_bytes(count: int) -> Array:
    """Allocate bytes that start on a cache line.

    A vector load that straddles two cache lines costs two, and NumPy aligns to less than a line.
    """
    try:
        raw = np.empty(count + ALIGNMENT, np.uint8)
    except MemoryError:
        problem = f"there is not enough memory for {count:,} bytes of the model's tensors"
        raise OutOfMemoryError(problem) from None
    start = -address(raw) % ALIGNMENT
    return raw[start : start + count]


def aligned_array(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def return_to_system(data: Array) -> None:
    """Give up the pages of bytes that are about to be freed. `free` alone may keep tens of megabytes."""
    skipped = -address(data) % mmap.PAGESIZE
    if (count := (len(data) - skipped) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
        start = ctypes.c_void_p(address(data) + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(count), mmap.MADV_DONTNEED)


def aligned(data: Array) -> Array:
    """Return the same bytes, copied only if they do not start on a cache line."""
    if address(data) % ALIGNMENT == 0:
        return data
    (copy := aligned_bytes(len(data)))[:] = data
    return copy
