"""Kernel scripts: Python with loops, which runs on NumPy arrays and compiles. See docs/kernels.md."""

from collections.abc import Callable
from typing import Any

from baton.loops.parser import parse
from baton.tensor.script import (
    Script,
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
from baton.tensor.script.intrinsics import EXTREMES
from baton.tensor.script.source import Dialect

__all__ = [
    "allocate",
    "cast",
    "const_range",
    "grid",
    "kernel",
    "output",
    "parallel",
    "parallel_grid",
    "parse",
    "threads",
    "unroll",
    "vectorize",
]


def kernel(function: Callable[..., Any]) -> Script:
    """Make a kernel script of a function.

    On NumPy arrays the function runs as Python. On tensors it gives tensors, which its loops define.
    """
    return Script(function, Dialect(EXTREMES, starts_zeroed=True))
