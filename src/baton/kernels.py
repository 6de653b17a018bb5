"""Write a kernel as a tensor expression, schedule it and compile it. docs/schedules.md shows how."""

from __future__ import annotations

import os
from collections.abc import Callable

from baton.backends.interface import Target, parse_target
from baton.base.errors import FormatError, ShapeError
from baton.base.span import here
from baton.compiler.compiled_kernel import CompiledKernel, kernels_of
from baton.compiler.kernel import compile_kernel
from baton.graph import Node
from baton.loops import Kernel
from baton.loops.schedule import Schedule
from baton.ops.kernel_calls import operator_of
from baton.runtime import archive
from baton.runtime.model import thread_count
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
    "operator",
    "placeholder",
    "select",
    "sum_over",
    "target",
]


def compile(
    kernel: Kernel | Schedule, target: Target | str | None = None, threads: int | None = None
) -> CompiledKernel:
    """Compile a kernel, or a schedule's.

    It is verified first, races included, and each index that is not proved in bounds is checked when it runs.
    """
    return compile_kernel(_kernel_of(kernel), target, threads)


def operator(kernel: Kernel | Schedule) -> Callable[..., Node]:
    """Make a graph operator of a kernel.

    It takes a graph value for each buffer that the kernel only reads, and gives those that it writes.

    If the kernel lists variables among its parameters, `values=` gives them.
    """
    return operator_of(_kernel_of(kernel))


def load(path: str | os.PathLike[str], threads: int | None = None) -> CompiledKernel:
    """Open what `CompiledKernel.save` wrote. It holds machine code: trust it as you would a program."""
    if (program := archive.read(path)).routines:
        raise FormatError(f"{path} holds a model, not a kernel", hint="open it with `baton.load`")
    return kernels_of(program, threads)[0]


def target(name: str = "cpu") -> Target:
    """Return a description of a machine, to size a schedule's tiles by.

    A CPU has `.lanes(dtype)` of a vector, vector `.registers` and `.l2_bytes`. A GPU has `.architecture`,
    `.processors` and the `.shared_bytes` of a block.
    """
    return parse_target(name, thread_count(None))


def _kernel_of(given: Kernel | Schedule) -> Kernel:
    if not isinstance(given, Kernel | Schedule):
        raise ShapeError(
            f"expected a kernel or a schedule, not {given!r}", span=here(), hint="`lower` gives a kernel"
        )
    return given.kernel if isinstance(given, Schedule) else given
