"""Run compiled code on PyTorch's own threads, so that neither spins on a core which the other needs."""

from __future__ import annotations

import ctypes
import functools

from baton.frontends.torch import private
from baton.runtime.pool import OpenMpPool, Pool, shared_pool


@functools.cache
def pytorchs_pool() -> Pool:
    """Return a pool over the OpenMP that PyTorch is linked with. A build that has none gets Baton's pool."""
    library = ctypes.CDLL(private.NATIVE_LIBRARY)
    return OpenMpPool(library) if hasattr(library, "GOMP_parallel") else shared_pool()
