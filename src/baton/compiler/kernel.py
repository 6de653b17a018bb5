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
from baton.backends.cuda.codegen.grids import lone_loop
from baton.backends.cuda.codegen.module import CudaModule
from baton.backends.cuda.target import CudaTarget
from baton.backends.written import Fault
from baton.base.dtype import int64
from baton.base.errors import ShapeError, blaming, warn
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.compiler import cache
from baton.compiler.compiled_kernel import CompiledKernel, kernels_of, signature_of, spec_of
from baton.loops import Builder, Kernel, ir
from baton.runtime.model import thread_count
from baton.runtime.program import CallLayout, Check, Launch, Program, Segment, Step
from baton.scalar import Buffer, Var

Target = CpuTarget | CudaTarget


def parse_target(text: str, threads: int) -> Target:
    return CudaTarget.parse(text) if CudaTarget.is_named_by(text) else CpuTarget.parse(text, threads)


def compile_kernel(
    kernel: Kernel, target: Target | str | None = None, threads: int | None = None
) -> CompiledKernel:
    """The kernel is verified first, races included, and each index not proved in bounds is checked."""
    return compile_kernels([kernel], target, threads)[0]


@reporting_lack_of_memory()
def compile_kernels(
    kernels: Sequence[Kernel], target: Target | str | None = None, threads: int | None = None
) -> list[CompiledKernel]:
    threads = thread_count(threads)
    target = target if isinstance(target, Target) else parse_target(target or "cpu", threads)
    module = CudaModule(target) if isinstance(target, CudaTarget) else None
    text = ModuleText(target if isinstance(target, CpuTarget) else CpuTarget.parse("llvm -mcpu=generic", 1))
    segments = []
    for n, kernel in enumerate(kernels):
        _require_bound_extents(kernel)
        entry = f"baton_kernel_{n}"
        segments.append(_on_device(text, module, kernel, entry) if module else _segment(text, kernel, entry))
    entries = tuple([signature_of(kernel, n) for n, kernel in enumerate(kernels)])
    code, device = cache.machine_code(text), module.device_code() if module else None
    program = Program(entries, (), tuple(segments), (), code, np.empty(0, np.uint8), device)
    return kernels_of(program, threads, text)


def _require_bound_extents(kernel: Kernel) -> None:
    given = {*kernel.params, *(extent for buffer in kernel.buffers for extent in buffer.shape)}
    for var in kernel.scalars:
        if var not in given:
            problem = f"the extent {var.name} is not that of any axis of a parameter of {kernel.name}"
            raise ShapeError(problem, hint="list it among the parameters")


def _on_device(text: ModuleText, module: CudaModule, kernel: Kernel, entry: str) -> Segment:
    """As `DeviceKernel` runs it. The host's part is a kernel too, which fills `sizes`."""
    with blaming(f"generating code for {kernel.name}", kernel):
        code = module.write_kernel(kernel, thorough=True)
    if loop := lone_loop(kernel):
        problem = f"the loop {loop.var.name} of {kernel.name} will run on one thread of the GPU"
        warn(f"{problem}; make it parallel, or bind it to blocks and threads", loop.span)
    values = [*code.scratch, *(grid.blocks for grid in code.grids)]
    b, sizes = Builder(), Buffer("sizes", [len(values)], int64)
    for position, value in enumerate(values):
        b.store(sizes[position], value)
    host = _segment(text, Kernel(kernel.name, (sizes, *kernel.scalars), b.finish()), entry)
    first = len(kernel.buffers) + len(code.scratch) + len(kernel.scalars)
    launches = [
        Launch(grid.function, grid.threads, grid.shared_bytes, blocks, tuple(grid.operands))
        for blocks, grid in enumerate(code.grids, first)
    ]
    step = Step(kernel.name, _checks(code.faults), launches=tuple(launches))
    inputs = (replace(host.inputs[0], shape=(len(values),)), *host.inputs[1:])
    return replace(host, inputs=inputs, steps=(step,))


def _checks(faults: Sequence[Fault]) -> tuple[Check, ...]:
    return tuple([fault.at(fault.origin) for fault in faults])


def _segment(text: ModuleText, kernel: Kernel, entry: str) -> Segment:
    """It has one step and no outputs. Its inputs are the buffers, then a 0-d array for each scalar."""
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
    steps = (Step(kernel.name, _checks(faults)),)
    return Segment(
        entry=entry, inputs=inputs, outputs=(), constants=(), words=layout.private, checks=(), steps=steps
    )
