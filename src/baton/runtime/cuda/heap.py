"""The device's heap, where kernels put buffers whose sizes depend on data. All libraries share it."""

from __future__ import annotations

from contextlib import suppress

from baton.base.errors import DeviceError, InputError
from baton.runtime.cuda.driver import device

IS_FULL = "the device's heap has no room for"
"""How the message of a kernel's failed allocation starts."""

_WANTED_BYTES = 256 << 20


def reserve_for(source: str) -> None:
    """Enlarge the heap if this CUDA C uses it. The context is current."""
    if ("malloc(" in source or "allocate_for_block(" in source) and _size() < _WANTED_BYTES:
        # The driver refuses once any kernel has used the heap. It may yet be enough, or `explained` says so.
        with suppress(DeviceError):
            device().call("cuCtxSetLimit", device().api.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, _WANTED_BYTES)


def explained(error: BaseException) -> BaseException:
    """Add the heap's size to a kernel's failure, if it is that the heap was full."""
    if isinstance(error, InputError) and error.message.startswith(IS_FULL):
        with device().current():
            error.notes.append(f"the heap has {(size := _size()):,} bytes")
        error.hint = "for more, set CU_LIMIT_MALLOC_HEAP_SIZE before any kernel uses the heap"
        if size < _WANTED_BYTES:
            error.notes.append(
                f"the driver refused {_WANTED_BYTES:,}, as it does once any kernel has used it"
            )
            error.hint = "load this before another library's kernels call malloc"
    return error


def _size() -> int:
    return int(device().call("cuCtxGetLimit", device().api.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE))
