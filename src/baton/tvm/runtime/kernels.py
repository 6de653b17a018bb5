"""What `tvm.build` gives: compiled kernels, by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base.errors import InputError
from baton.base.forks import cached_property
from baton.base.span import here
from baton.compiler.compiled_kernel import CompiledKernel, kernels_of
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.program import Program
from baton.scalar import Buffer, Var
from baton.tvm.runtime.module import BuiltModule
from baton.tvm.runtime.ndarray import NDArray
from baton.tvm.runtime.threads import num_threads

RESULT, RETURNED = "tvm_result", "tvm_returned"
"""The last two parameters of a kernel that returns a scalar: its value, and whether there is one."""


def without_result(params: Sequence[Buffer | Var]) -> Sequence[Buffer | Var]:
    """Return the parameters that a caller passes."""
    return params[:-2] if [param.name for param in params[-2:]] == [RESULT, RETURNED] else params


class KernelModule(BuiltModule):
    def __init__(self, program: Program, llvm_ir: str = "", source_form: str = "ll") -> None:
        super().__init__(program, llvm_ir, source_form)
        self._names = [entry.names[0] for entry in program.entries]
        # There is an entry for each kernel, and then for the other names of some.
        self.entry_name = "main" if "main" in self._names[: len(program.segments)] else self._names[0]

    def __repr__(self) -> str:
        return f"<Module of {', '.join(self._names)}>"

    @cached_property
    def _kernels(self) -> dict[str, CompiledKernel]:
        """As in TVM, the number of threads is read when they are first needed."""
        return {kernel.name: kernel for kernel in kernels_of(self.program, num_threads())}

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {name: functools.partial(_call, kernel) for name, kernel in self._kernels.items()}

    def __getitem__(self, name: str) -> Callable[..., Any]:
        # TVM's name for an entry depends on how it was built, so a lone function answers to each.
        is_lone = len(self.program.segments) == 1
        is_entry = name == "__tvm_main__" or (is_lone and name in ("main", "default_function"))
        return super().__getitem__(self.entry_name if is_entry else name)

    @property
    def entry_func(self) -> Callable[..., Any]:
        return self[self.entry_name]


def _call(kernel: CompiledKernel, *args: Any) -> Any:
    passed = without_result(kernel.params)
    cells = [np.zeros((), param.dtype.numpy) for param in kernel.params[len(passed) :]]
    if len(args) != len(passed):
        names = ", ".join(param.name for param in passed)
        raise InputError(
            f"{kernel.name} takes {len(passed)} arguments ({names}), but got {len(args)}", span=here()
        )
    values = [x.data if isinstance(x, NDArray) else getattr(x, "value", x) for x in args]
    written = [x for param, x in zip(kernel.params, values, strict=False) if param in kernel.written]
    for position, (param, x) in enumerate(zip(kernel.params, values, strict=False)):
        # An output may be given as an input too, but Baton's kernels count on it that none is.
        is_array = isinstance(x, np.ndarray | DeviceArray)
        if is_array and param not in kernel.written and any(x is y for y in written):
            values[position] = np.array(x)
    try:
        kernel(*values, *cells)
    except InputError as error:
        error.locate(here())
        raise
    return cells[0].item() if cells and cells[1] else None
