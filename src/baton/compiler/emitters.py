"""All that differs between a CPU and a GPU, as far as the pipeline and the assembler can tell."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from baton.backends.cpu import kernels as cpu_kernels
from baton.backends.cpu import packing as cpu_packing
from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.codegen.prepare import prepare
from baton.backends.cpu.codegen.statements import write_kernel
from baton.backends.cpu.joining import join_depthwise
from baton.backends.cpu.quantized import multiply_quantized
from baton.backends.cpu.target import CpuTarget
from baton.backends.cuda import kernels as cuda_kernels
from baton.backends.cuda import packing as cuda_packing
from baton.backends.cuda.codegen.module import CudaModule
from baton.backends.cuda.target import CudaTarget
from baton.backends.groups import Group
from baton.backends.written import Written
from baton.base.dtype import int16
from baton.compiler.options import Options
from baton.graph import Function
from baton.loops import Kernel
from baton.runtime.program import DeviceCode

Pass = Callable[[Function], Function]


class CpuEmitter:
    runs_on_host = True

    def __init__(self, target: CpuTarget, options: Options) -> None:
        self._target, self._options = target, options
        self.host = ModuleText(target)
        self.before_folding: list[Pass] = [multiply_quantized] if target.dots(int16, int16) else []
        self.pack: Pass = partial(
            cpu_packing.pack_contractions,
            target=target,
            exact=options.level < 3,
            precision=options.precision,
            plans=options.plans,
        )
        self.after_fusion: list[Pass] = [partial(join_depthwise, target=target)]

    def kernel_of(self, group: Group) -> Kernel:
        return cpu_kernels.kernel_of(group, self._target)

    def write(self, kernel: Kernel) -> Written:
        return Written(*write_kernel(self.host, prepare(kernel, self._target, self._options.verify)))

    write_prologue = write

    def device_code(self) -> DeviceCode | None:
        return None


class CudaEmitter:
    runs_on_host = False

    def __init__(self, target: CudaTarget, options: Options) -> None:
        self._target, self._options, self._module = target, options, CudaModule(target)
        # The host only checks extents, so it asks nothing of the CPU that will run it.
        on_host = CpuEmitter(CpuTarget.parse("llvm -mcpu=generic", 1), options)
        self.host, self.write_prologue = on_host.host, on_host.write
        self.before_folding: list[Pass] = []
        self.pack: Pass = partial(
            cuda_packing.pack_contractions, target=target, precision=options.precision, plans=options.plans
        )
        self.after_fusion: list[Pass] = []

    def kernel_of(self, group: Group) -> Kernel:
        return cuda_kernels.kernel_of(group, self._target, self._options.precision)

    def write(self, kernel: Kernel) -> Written:
        return self._module.write_kernel(kernel, self._options.verify)

    def device_code(self) -> DeviceCode | None:
        return self._module.device_code()


Emitter = CpuEmitter | CudaEmitter


def emitter_for(options: Options) -> Emitter:
    target = options.target
    return CudaEmitter(target, options) if isinstance(target, CudaTarget) else CpuEmitter(target, options)
