"""Compile hand-written kernels. They make a program of one segment each, and no routines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from baton.backends.cpu.codegen.entry import write_entry
from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.codegen.prepare import prepare
from baton.backends.cpu.codegen.statements import write_kernel
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import int64
from baton.base.errors import ShapeError, blaming
from baton.compiler import cache
from baton.compiler.compiled_kernel import CompiledKernel, kernels_of, signature_of, spec_of
from baton.loops import Kernel, ir
from baton.runtime.model import thread_count
from baton.runtime.program import CallLayout, Check, Program, Segment, Step
from baton.scalar import Buffer, Var


def compile_kernel(
    kernel: Kernel, target: CpuTarget | str | None = None, threads: int | None = None
) -> CompiledKernel:
    """The kernel is verified first, races included, and each index not proved in bounds is checked."""
    return compile_kernels([kernel], target, threads)[0]


def compile_kernels(
    kernels: Sequence[Kernel], target: CpuTarget | str | None = None, threads: int | None = None
) -> list[CompiledKernel]:
    threads = thread_count(threads)
    text = ModuleText(target if isinstance(target, CpuTarget) else CpuTarget.parse(target or "cpu", threads))
    segments = tuple([_segment(text, kernel, f"baton_kernel_{n}") for n, kernel in enumerate(kernels)])
    entries = tuple([signature_of(kernel, n) for n, kernel in enumerate(kernels)])
    return kernels_of(
        Program(entries, (), segments, (), cache.machine_code(text), np.empty(0, np.uint8)), threads, text
    )


def _segment(text: ModuleText, kernel: Kernel, entry: str) -> Segment:
    """It has one step and no outputs. Its inputs are the buffers, then a 0-d array for each scalar."""
    given = {*kernel.params, *(extent for buffer in kernel.buffers for extent in buffer.shape)}
    for var in kernel.scalars:
        if var not in given:
            problem = f"the extent {var.name} is not that of any axis of a parameter of {kernel.name}"
            raise ShapeError(problem, hint="list it among the parameters")
    with blaming(f"generating code for {kernel.name}", kernel):
        prepared = prepare(kernel, text.target, thorough=True)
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
    inputs = tuple([spec_of(param) for param in params])
    layout = CallLayout.of(inputs, (), 0)
    write_entry(text, entry, prologue, [(symbol, range(layout.inputs, layout.outputs))])
    checks = [Check(f.what, f.is_index, tuple(f.origin.excerpt()) if f.origin else ()) for f in faults]
    steps = (Step(kernel.name, tuple(checks)),)
    return Segment(
        entry=entry, inputs=inputs, outputs=(), constants=(), words=layout.private, checks=(), steps=steps
    )
