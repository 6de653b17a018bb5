"""How many threads TVM's programs run on."""

from __future__ import annotations

import os

from baton.runtime.model import thread_count
from baton.tvm.error import TVMValueError


def num_threads() -> int:
    """Read `TVM_NUM_THREADS`, or else `OMP_NUM_THREADS`. Without either, or with 0, it is every core."""
    for name in ("TVM_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP's may list a number for each level of nesting.
        if given := os.environ.get(name, "").partition(",")[0].strip():
            if not given.isdecimal():
                raise TVMValueError(f"{name} must be a number of threads, not {given!r}")
            return thread_count(int(given) or None)
    return thread_count(None)
