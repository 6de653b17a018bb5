"""Write a kernel as a tensor expression, schedule it and compile it. docs/schedules.md shows how."""

from __future__ import annotations

import os

from baton.base.errors import FormatError
from baton.compiler.compiled_kernel import CompiledKernel, kernels_of
from baton.compiler.kernel import compile_kernel as compile
from baton.loops import Kernel
from baton.loops.schedule import Schedule
from baton.runtime import archive
from baton.scalar import Var, ceildiv, maximum, minimum, select
from baton.tensor import Tensor, compute, lower, max_over, min_over, placeholder, sum_over

__all__ = [
    "CompiledKernel",
    "Kernel",
    "Schedule",
    "Tensor",
    "Var",
    "ceildiv",
    "compile",
    "compute",
    "load",
    "lower",
    "max_over",
    "maximum",
    "min_over",
    "minimum",
    "placeholder",
    "select",
    "sum_over",
]


def load(path: str | os.PathLike[str], threads: int | None = None) -> CompiledKernel:
    """Open what `CompiledKernel.save` wrote. It holds machine code: trust it as you would a program."""
    if (program := archive.read(path)).routines:
        raise FormatError(f"{path} holds a model, not a kernel", hint="open it with `baton.load`")
    return kernels_of(program, threads)[0]
