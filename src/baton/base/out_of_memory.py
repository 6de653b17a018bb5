"""Turn running out of memory, in each of the forms that it takes, into one error that says so."""

from __future__ import annotations

import errno
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

from baton.base.errors import InputError, InternalError

_LARGEST_LIBRARY = 256 << 20
"""Bytes, enough to load LLVM."""


class OutOfMemoryError(InputError):
    """The model or its inputs need more memory than the process can get."""


def lack_of_memory(cause: BaseException) -> OutOfMemoryError:
    """NumPy's own message gives the size, and Python's is empty."""
    return OutOfMemoryError(f"there is not enough memory. {cause}".rstrip(". "))


@contextmanager
def reporting_lack_of_memory() -> Iterator[None]:
    """Also a decorator, for the functions that users call."""
    try:
        yield
    except MemoryError as error:
        raise lack_of_memory(error) from None
    except (ImportError, OSError, SystemError, InternalError) as error:
        # An import that cannot load its library fails with one of the first three, and gives no reason.
        cause = error.__cause__ if isinstance(error, InternalError) else error
        if getattr(cause, "errno", None) == errno.ENOMEM or (
            isinstance(cause, ImportError | OSError | SystemError) and not has_room_for(_LARGEST_LIBRARY)
        ):
            raise lack_of_memory(cause or error) from error
        raise


def has_room_for(count: int) -> bool:
    """Whether the system would grant `count` more bytes. They are never touched, so asking costs none."""
    try:
        mmap.mmap(-1, count, mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


def require_room_for(count: int, purpose: str) -> None:
    """Ask before calling a library that ends the process when an allocation fails, as LLVM does."""
    if not has_room_for(count):
        raise OutOfMemoryError(f"there is not enough memory to {purpose}, which may take {count >> 20} MiB")


def require_room_for_blas(operands: int) -> None:
    """NumPy's OpenBLAS is such a library. It takes 32 MiB once NumPy has taken the `operands` bytes."""
    require_room_for((40 << 20) + operands, "multiply matrices")
