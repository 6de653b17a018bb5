"""Put a program's kernels and weights on the GPU."""

from __future__ import annotations

from typing import Any

from baton.base.errors import DeviceError
from baton.runtime.cuda import heap
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.cuda.driver import can_run, device
from baton.runtime.program import DeviceCode, Program

_USUAL_SHARED_BYTES = 47 << 10
"""A function that takes more shared memory than this must ask the driver for it."""


def require_architecture(wanted: int) -> None:
    """Raise a `DeviceError` unless this machine's GPU runs code for the architecture `wanted`."""
    gpu = device()
    if not can_run(gpu.architecture, wanted):
        problem = f"the model is for sm_{wanted}, but this GPU, {gpu.name}, is sm_{gpu.architecture}"
        raise DeviceError(problem, hint=f"compile it for the target 'cuda -arch=sm_{gpu.architecture}'")


def _require_shared_memory(needed: int) -> None:
    gpu = device()
    if needed > (most := gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
        problem = f"a kernel needs {needed:,} bytes of shared memory, but this GPU, {gpu.name}, has {most:,}"
        raise DeviceError(problem, hint=f"compile it for the target 'cuda -arch=sm_{gpu.architecture}'")


class Loaded:
    """A program's kernels and weights, on the device."""

    def __init__(self, program: Program, code: DeviceCode) -> None:
        require_architecture(code.architecture)
        launches = [x for segment in program.segments for step in segment.steps for x in step.launches]
        _require_shared_memory(max((launch.shared_bytes for launch in launches), default=0))
        gpu = device()
        self.weights = DeviceArray.of(program.weights)
        self.constants = [
            range(start := self.weights.address + x.offset, start + x.view(program.weights).nbytes)
            for x in program.constants
        ]
        """The addresses of each constant's bytes."""
        self.functions: dict[str, Any] = {}
        with gpu.current():
            gpu.catch_up()
            heap.reserve_for(code.source)
            for names, cubin in code.binaries():
                module = gpu.call("cuModuleLoadData", cubin)
                gpu.release_with(self, "cuModuleUnload", module)
                self.functions |= {
                    name: gpu.call("cuModuleGetFunction", module, name.encode()) for name in names
                }
            most_shared = gpu.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            for launch in launches:
                if (size := launch.shared_bytes) > _USUAL_SHARED_BYTES:
                    gpu.call("cuFuncSetAttribute", self.functions[launch.function], most_shared, size)
