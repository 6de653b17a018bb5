"""A compiled kernel: how it checks its arguments, and how that is saved beside its code."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from baton import scalar
from baton.backends.cpu.codegen.machine_code import assembly_for
from baton.base.dtype import Array, dtype_of, index, int64
from baton.base.errors import InputError
from baton.base.forks import cached_property
from baton.loops import Kernel, ir
from baton.runtime import archive, jit
from baton.runtime.arguments import as_array, checked_arrays
from baton.runtime.devices import KernelRunner, device_of
from baton.runtime.model import thread_count
from baton.runtime.program import Program, Signature, TensorSpec
from baton.scalar import Buffer, Var
from baton.scalar.parser import DTYPES, parse_extent
from baton.scalar.printer import Printer
from baton.tensor import show

_Numbers = dict[Var | Buffer, Any]
"""An environment for `scalar.evaluate`. Only variables are in it."""

_HOST_MEMORIES = (1, 3)
"""DLPack's numbers for ordinary and for pinned memory."""


def signature_of(kernel: Kernel, segment: int) -> Signature:
    """Describe a kernel's interface in a form that can be saved.

    The inputs are its parameters, and the outputs those that it writes. `params` holds its scalar variables
    and its assumptions.
    """
    printer, written = Printer(), ir.written(kernel.body)
    specs = {
        p: TensorSpec(printer.name(p), spec_of(p).dtype, tuple(map(printer.expr, getattr(p, "shape", ()))))
        for p in kernel.params
    }
    variables = tuple([(printer.name(var), var.dtype.name, var.signed) for var in kernel.scalars])
    outputs = tuple([spec for param, spec in specs.items() if param in written])
    details = variables, tuple(map(printer.expr, kernel.assumes))
    return Signature(segment, (kernel.name,), tuple(specs.values()), outputs, details)


def _interface(signature: Signature) -> Kernel:
    """Rebuild a kernel, with an empty body, from what `signature_of` gave."""
    described, assumes = signature.params
    variables = {name: Var(name, DTYPES[dtype], signed=signed) for name, dtype, signed in described}

    def parsed(texts: Any) -> tuple[scalar.Expr, ...]:
        return tuple([parse_extent(text, variables.__getitem__) for text in texts])

    params = [
        variables[x.name] if x.name in variables else Buffer(x.name, parsed(x.shape), dtype_of(x.dtype))
        for x in signature.inputs
    ]
    return Kernel(signature.names[0], tuple(params), ir.NOTHING, parsed(assumes))


def kernels_of(program: Program, threads: int | None = None, llvm_ir: str = "") -> list[CompiledKernel]:
    """Return a callable for each hand-written kernel in a program."""
    return [CompiledKernel(program, entry, thread_count(threads), llvm_ir) for entry in program.entries]


class CompiledKernel:
    """A compiled kernel, which writes its results in place.

    Call it with an array or a number for each of `params`.
    """

    def __init__(self, program: Program, signature: Signature, threads: int, llvm_ir: str) -> None:
        self.program, self._threads, self._llvm_ir = program, threads, llvm_ir
        self._device = device_of(program)
        self._segment, self._interface = program.segments[signature.routine], _interface(signature)
        self.name, self.params, self._scalars = (
            self._interface.name,
            self._interface.params,
            self._interface.scalars,
        )
        self.written = {
            param for param in self.params if any(param.name == x.name for x in signature.outputs)
        }

    @cached_property
    def _run(self) -> KernelRunner:
        """Load the code.

        That waits for the first call, so that a kernel for another CPU can still be saved.
        """
        jit.require_runnable(code := self.program.code)
        library = jit.link(code.objects, [self._segment.entry])
        return self._device.load_kernel(self._segment, library, self._threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it, and the kernels that were compiled with it, to one file."""
        archive.write(self.program, path)

    def llvm_ir(self) -> str:
        """Return the host's LLVM IR. It is empty for a kernel that was loaded from a file."""
        return self._llvm_ir

    def assembly(self) -> str:
        """Return the host's assembly. It is empty for a kernel that was loaded from a file."""
        return self._llvm_ir and assembly_for(self._llvm_ir, self.program.code)

    def cuda_source(self) -> str:
        """Return the CUDA C. It is empty for a kernel that runs on a CPU."""
        return self.program.device.source if self.program.device else ""

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name}({', '.join(map(repr, self.params))})>"

    def __call__(self, *arguments: Any) -> None:
        name, params = self.name, self.params
        if len(arguments) != len(params):
            listed = ", ".join(param.name for param in params)
            raise InputError(f"{name} takes {len(params)} arguments ({listed}), but got {len(arguments)}")
        given = list(zip(params, arguments, strict=True))
        arrays = {p: self._array(p, value) for p, value in given if isinstance(p, Buffer)}
        numbers: _Numbers = {p: _number(p, value) for p, value in given if isinstance(p, Var)}
        _bind_extents(arrays, numbers)
        for condition in self._interface.assumes:
            if not scalar.evaluate(condition, numbers):
                raise InputError(f"{name} assumes `{condition}`{_values(numbers, condition)}")
        for a, b in itertools.combinations(arrays, 2):
            if not self.written.isdisjoint((a, b)) and self._device.overlap(arrays[a], arrays[b]):
                problem = f"{a.name!r} and {b.name!r} overlap, and {name} writes to one of them"
                raise InputError(problem, hint="pass a copy")
        scalars = [np.array(numbers[v], spec_of(v).dtype) for v in self._scalars]
        self._run([*arrays.values()], scalars, [i for i, p in enumerate(arrays) if p in self.written])

    def _array(self, buffer: Buffer, value: Any) -> Any:
        if type(value) is not np.ndarray and _is_off_the_host(value):
            return self._on_device(buffer, value)
        array = as_array(spec_of(buffer), value)
        is_callers = isinstance(value, np.ndarray) and (not array.size or np.may_share_memory(array, value))
        if buffer in self.written and not (is_callers and array.flags.writeable):
            raise InputError(f"{buffer.name!r} is written, so it must be a contiguous, writable NumPy array")
        return array

    def _on_device(self, buffer: Buffer, value: Any) -> Any:
        if not self._device.holds(value):
            problem = f"{buffer.name!r} is on the GPU, but {self.name} was compiled for a CPU"
            raise InputError(problem, hint="compile it for 'cuda'")
        if buffer in self.written and hasattr(value, "is_contiguous") and not value.is_contiguous():
            raise InputError(f"{buffer.name!r} is written, so it must be contiguous")
        array = self._device.adopt(value, buffer.name)
        return checked_arrays([replace(spec_of(buffer), shape=array.shape)], [array], type(array))[0]


def _is_off_the_host(value: Any) -> bool:
    """Return whether DLPack says that a tensor is in a GPU's memory."""
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _HOST_MEMORIES


def spec_of(param: Buffer | Var) -> TensorSpec:
    """Describe a parameter by its name, dtype and rank. A scalar has rank 0."""
    dtype = int64 if param.dtype is index else param.dtype
    return TensorSpec(param.name, dtype.numpy, ("?",) * param.rank if isinstance(param, Buffer) else ())


def _number(var: Var, value: Any) -> Any:
    array = as_array(spec_of(var), value)
    if array.shape:
        raise InputError(f"{var.name!r} must be a number, not an array of shape {list(array.shape)}")
    return int(array) if var.dtype is index else array[()]


def _bind_extents(arrays: Mapping[Buffer, Array], numbers: _Numbers) -> None:
    """Give each symbol the first extent that it stands for, and check every shape by those."""
    for buffer, array in arrays.items():
        if array.ndim != buffer.rank:
            raise InputError(
                f"{buffer.name!r} must have shape {show(buffer.shape)}, but has {show(array.shape)}"
            )
        for extent, actual in zip(buffer.shape, array.shape, strict=True):
            if isinstance(extent, Var):
                numbers.setdefault(extent, actual)
    for var, n in numbers.items():
        if isinstance(var, Var) and var.dtype is index:
            # The proofs about indices rest on this range.
            lowest = 1 - scalar.LARGEST_EXTENT if var.signed else 0
            if not lowest <= n < scalar.LARGEST_EXTENT:
                raise InputError(f"{var.name} is {n}, outside [{lowest}, {scalar.LARGEST_EXTENT})")
    for buffer, array in arrays.items():
        if array.shape != tuple([scalar.evaluate(extent, numbers) for extent in buffer.shape]):
            wanted = show(buffer.shape) + _values(numbers, *buffer.shape)
            raise InputError(f"{buffer.name!r} has shape {show(array.shape)}, but must have {wanted}")


def _values(numbers: _Numbers, *exprs: scalar.Extent) -> str:
    values = [f"{var.name} is {numbers[var]}" for var in scalar.variables(*exprs)]
    return f", where {' and '.join(values)}" if values else ""
