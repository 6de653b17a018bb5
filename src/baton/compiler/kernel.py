"""Compile hand-written kernels. They make a program of one segment each, and no routines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baton.backends.artifacts import Artifact
from baton.backends.interface import Backend, Target, backend_of, parse_target
from baton.base.dtype import int64
from baton.base.errors import ShapeError
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.compiler.compiled_kernel import CompiledKernel, kernels_of, signature_of, spec_of
from baton.compiler.kernel_builder import KernelBuilder, Request
from baton.compiler.linking import Linker
from baton.loops import Builder, Kernel, ir
from baton.runtime.model import thread_count
from baton.runtime.program import CallLayout, Program, Segment, Step, TensorSpec
from baton.scalar import Buffer

_NO_PROLOGUE = Kernel("prologue", (Buffer("call", [1], int64),), ir.NOTHING)
"""`CompiledKernel` checks the extents, and there is no arena to lay out."""


def compile_kernel(
    kernel: Kernel, target: Target | str | None = None, threads: int | None = None
) -> CompiledKernel:
    """Compile one hand-written kernel.

    It is verified first, races included, and each index that is not proved in bounds is checked when it runs.
    """
    return compile_kernels([kernel], target, threads)[0]


@reporting_lack_of_memory()
def compile_kernels(
    kernels: Sequence[Kernel], target: Target | str | None = None, threads: int | None = None
) -> list[CompiledKernel]:
    """Compile hand-written kernels into one program, and return a callable for each."""
    threads = thread_count(threads)
    backend = backend_of(parse_target(target or "cpu", threads) if isinstance(target, str | None) else target)
    linker = Linker(backend, builder := KernelBuilder())
    requests = [_requests_for(builder, backend, kernel) for kernel in kernels]
    builder.run()
    segments = tuple(
        [
            _segment(linker, f"baton_kernel_{n}", kernel, [x.artifact for x in parts])
            for n, (kernel, parts) in enumerate(zip(kernels, requests, strict=True))
        ]
    )
    entries = tuple([signature_of(kernel, n) for n, kernel in enumerate(kernels)])
    code, device = linker.link()
    program = Program(entries, (), segments, (), code, np.empty(0, np.uint8), device)
    return kernels_of(program, threads, linker.llvm_ir())


def _require_bound_extents(kernel: Kernel) -> None:
    given = {*kernel.params, *(extent for buffer in kernel.buffers for extent in buffer.shape)}
    for var in kernel.scalars:
        if var not in given:
            problem = f"the extent {var.name} is not that of any axis of a parameter of {kernel.name}"
            raise ShapeError(problem, hint="list it among the parameters")


def _requests_for(builder: KernelBuilder, backend: Backend[Any], kernel: Kernel) -> list[Request]:
    """Ask for the kernel that the host runs, and then for the device's, if there is one.

    For a device, the host's kernel only works out the bytes of each scratch and the blocks of each launch.
    """
    _require_bound_extents(kernel)
    request = builder.add_kernel(backend, replace(kernel, params=(*kernel.buffers, *kernel.scalars)))
    if backend.runs_on_host:
        return [request]
    assert request.rendered
    values = [*request.rendered.scratch, *(grid.blocks for grid in request.rendered.grids)]
    b, sizes = Builder(), Buffer("sizes", [len(values)], int64)
    for position, value in enumerate(values):
        b.store(sizes[position], value)
    return [builder.add_kernel(backend.host, Kernel("sizes", (sizes, *kernel.scalars), b.finish())), request]


def _segment(linker: Linker, entry: str, kernel: Kernel, artifacts: Sequence[Artifact]) -> Segment:
    """Return a segment of one step and no outputs. Its inputs are buffers, then scalars as 0-d arrays."""
    host, main = artifacts[0], artifacts[-1]
    linker.add_kernels([host], on_host=True)
    linker.add_kernels(artifacts[1:], on_host=False)
    sizes = TensorSpec("sizes", int64.numpy, (len(main.scratch) + len(main.grids),))
    buffers = list(map(spec_of, kernel.buffers)) if host is main else [sizes]
    inputs = (*buffers, *map(spec_of, kernel.scalars))
    layout = CallLayout.of(inputs, (), 0)
    given = layout.inputs + len(buffers)
    scalars = {layout.private + n: (given + n, var.dtype) for n, var in enumerate(kernel.scalars)}
    linker.add_entry(entry, _NO_PROLOGUE, [(host.symbol, [*range(layout.inputs, given), *scalars])], scalars)
    launches = [
        grid.launch(blocks, grid.operands)
        for blocks, grid in enumerate(main.grids, len(kernel.buffers) + len(main.scratch) + len(scalars))
    ]
    step = Step(kernel.name, tuple([x.at(x.origin) for x in main.faults]), launches=tuple(launches))
    return Segment(entry, inputs, (), (), layout.private + len(scalars), (), (step,))
