"""An NVIDIA GPU, as the `Device` of a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.runtime.cuda.arrays import DeviceArray, is_on_device
from baton.runtime.cuda.kernel import DeviceKernel
from baton.runtime.cuda.loading import Loaded
from baton.runtime.cuda.segment import DeviceSegment
from baton.runtime.devices import Device, KernelRunner
from baton.runtime.program import DeviceCode, Segment
from baton.runtime.segment import NativeSegment


class CudaDevice(Device):
    """Loads a program's kernels and weights onto the GPU, and recognises tensors that are there."""

    is_host = False
    array_type = DeviceArray

    @property
    def _code(self) -> DeviceCode:
        assert self.program.device
        return self.program.device

    def __str__(self) -> str:
        return f"CUDA sm_{self._code.architecture}"

    def load_segments(self, library: Any, constants: Sequence[Array], threads: int) -> list[NativeSegment]:
        loaded = Loaded(self.program, self._code)
        return [DeviceSegment(segment, library, loaded) for segment in self.program.segments]

    def load_kernel(self, segment: Segment, library: Any, threads: int) -> KernelRunner:
        return DeviceKernel(segment, library, Loaded(self.program, self._code)).run

    def holds(self, value: Any) -> bool:
        return is_on_device(value)

    def adopt(self, value: Any, name: str) -> DeviceArray:
        return DeviceArray.shared_with(value, name)

    def overlap(self, a: Any, b: Any) -> bool:
        if isinstance(a, DeviceArray) and isinstance(b, DeviceArray):
            return max(a.address, b.address) < min(a.address + a.nbytes, b.address + b.nbytes)
        return super().overlap(a, b)

    def place(self, value: Any) -> Any:
        return DeviceArray.of(value) if isinstance(value, np.ndarray) else value
