"""Compile one hand-written kernel, and call it on NumPy arrays."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from baton import scalar
from baton.backends.cpu.codegen.entry import write_entry
from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.codegen.prepare import prepare
from baton.backends.cpu.codegen.statements import write_kernel
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import Array, index, int64
from baton.base.errors import InputError, ShapeError, blaming
from baton.compiler import cache
from baton.loops import Kernel, ir
from baton.runtime import jit
from baton.runtime.arguments import as_array
from baton.runtime.model import thread_count
from baton.runtime.program import CallLayout, Check, Segment, Step, TensorSpec
from baton.runtime.segment import NativeSegment
from baton.scalar import Buffer, Var
from baton.tensor import show

_ENTRY = "baton_kernel"

_Numbers = dict[Var | Buffer, Any]
"""An environment for `scalar.evaluate`. Only variables are in it."""


def compile_kernel(
    kernel: Kernel, target: CpuTarget | str | None = None, threads: int | None = None
) -> CompiledKernel:
    """The kernel is verified first, races included, and each index not proved in bounds is checked."""
    threads = thread_count(threads)
    target = target if isinstance(target, CpuTarget) else CpuTarget.parse(target or "cpu", threads)
    given = {*kernel.params, *(extent for buffer in kernel.buffers for extent in buffer.shape)}
    for symbol in kernel.scalars:
        if symbol not in given:
            problem = f"the extent {symbol.name} is not that of any axis of a parameter of {kernel.name}"
            raise ShapeError(problem, hint="list it among the parameters")
    return CompiledKernel(kernel, _native(kernel, target, threads))


class CompiledKernel:
    """Call it with an array or a number for each of `kernel.params`. It writes its results in place."""

    def __init__(self, kernel: Kernel, native: NativeSegment) -> None:
        self.kernel, self._native = kernel, native
        self._written, self._scalars = ir.written(kernel.body), kernel.scalars

    def __call__(self, *arguments: Any) -> None:
        name, params = self.kernel.name, self.kernel.params
        if len(arguments) != len(params):
            listed = ", ".join(param.name for param in params)
            raise InputError(f"{name} takes {len(params)} arguments ({listed}), but got {len(arguments)}")
        given = list(zip(params, arguments, strict=True))
        arrays = {p: self._array(p, value) for p, value in given if isinstance(p, Buffer)}
        numbers: _Numbers = {p: _number(p, value) for p, value in given if isinstance(p, Var)}
        _bind_extents(arrays, numbers)
        for condition in self.kernel.assumes:
            if not scalar.evaluate(condition, numbers):
                raise InputError(f"{name} assumes `{condition}`{_values(numbers, condition)}")
        for a, b in itertools.combinations(arrays, 2):
            if not self._written.isdisjoint((a, b)) and np.may_share_memory(arrays[a], arrays[b]):
                problem = f"{a.name!r} and {b.name!r} overlap, and {name} writes to one of them"
                raise InputError(problem, hint="pass a copy")
        self._native([*arrays.values(), *(np.array(numbers[v], _spec_of(v).dtype) for v in self._scalars)])

    def _array(self, buffer: Buffer, value: Any) -> Array:
        array = as_array(_spec_of(buffer), value)
        is_callers = isinstance(value, np.ndarray) and (not array.size or np.may_share_memory(array, value))
        if buffer in self._written and not (is_callers and array.flags.writeable):
            raise InputError(f"{buffer.name!r} is written, so it must be a contiguous, writable NumPy array")
        return array


def _spec_of(param: Buffer | Var) -> TensorSpec:
    dtype = int64 if param.dtype is index else param.dtype
    return TensorSpec(param.name, dtype.numpy, ("?",) * param.rank if isinstance(param, Buffer) else ())


def _number(var: Var, value: Any) -> Any:
    array = as_array(_spec_of(var), value)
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


def _native(kernel: Kernel, target: CpuTarget, threads: int) -> NativeSegment:
    """A segment of one step and no outputs. Its inputs are the buffers, then a 0-d array for each scalar."""
    text = ModuleText(target)
    with blaming(f"generating code for {kernel.name}"):
        prepared = prepare(kernel, target, thorough=True)
        cells = {var: Buffer(var.name, [1], var.dtype) for var in kernel.scalars}
        body = prepared.body
        for var, cell in cells.items():
            body = ir.Let(var, cell[0], body)
        symbol, faults = write_kernel(
            text, replace(prepared, params=(*prepared.buffers, *cells.values()), body=body)
        )
    # `CompiledKernel` has checked the extents, and there is no arena to lay out.
    prologue, _ = write_kernel(text, Kernel("prologue", (Buffer("call", [1], int64),), ir.NOTHING))
    params: list[Buffer | Var] = [*kernel.buffers, *cells]
    inputs = tuple([_spec_of(param) for param in params])
    layout = CallLayout.of(inputs, (), 0)
    write_entry(text, _ENTRY, prologue, [(symbol, range(layout.inputs, layout.outputs))])
    checks = [Check(f.what, f.is_index, tuple(f.origin.excerpt()) if f.origin else ()) for f in faults]
    steps = (Step(kernel.name, tuple(checks)),)
    segment = Segment(
        entry=_ENTRY, inputs=inputs, outputs=(), constants=(), words=layout.private, checks=(), steps=steps
    )
    code = cache.machine_code(text)
    jit.require_runnable(code)
    return NativeSegment(segment, jit.link(code.object, [_ENTRY]), (), threads)
