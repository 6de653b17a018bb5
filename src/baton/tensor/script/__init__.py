"""Kernel scripts: Python functions with loops, branches and local buffers, compiled to loop IR."""

from baton.tensor.script.function import Script, script
from baton.tensor.script.intrinsics import (
    allocate,
    cast,
    const_range,
    grid,
    output,
    parallel,
    parallel_grid,
    threads,
    unroll,
    vectorize,
)

__all__ = [
    "Script",
    "allocate",
    "cast",
    "const_range",
    "grid",
    "output",
    "parallel",
    "parallel_grid",
    "script",
    "threads",
    "unroll",
    "vectorize",
]
