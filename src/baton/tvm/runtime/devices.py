"""Devices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from baton.base.errors import DeviceError, UnsupportedError
from baton.base.span import here
from baton.runtime.cuda import driver

_TYPES = {"cpu": 1, "llvm": 1, "c": 1, "stackvm": 1, "cuda": 2, "gpu": 2, "nvptx": 2}
_TYPES |= {"opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10, "ext_dev": 12, "webgpu": 15, "hexagon": 16}
_TYPES |= {"aocl": 32, "aocl_sw_emu": 32, "sdaccel": 33}
_NAMES = {number: name for name, number in reversed(_TYPES.items())}
GPU_KINDS = frozenset(name for name, number in _TYPES.items() if number != 1)

CPU_HINT = "to run the script on the CPU, use `python -m baton.tvm --cpu`"

_gpus_mean_cpu = False


def use_cpu_for_gpus(enabled: bool = True) -> None:
    global _gpus_mean_cpu
    _gpus_mean_cpu = enabled


def gpus_mean_cpu() -> bool:
    return _gpus_mean_cpu


@dataclass(frozen=True)
class Device:
    device_type: int
    device_id: int = 0

    def __repr__(self) -> str:
        return f"{_NAMES[self.device_type]}({self.device_id})"

    @property
    def exist(self) -> bool:
        try:
            self.require()
        except (DeviceError, UnsupportedError):
            return False
        return True

    @property
    def is_cuda(self) -> bool:
        return self.device_type == _TYPES["cuda"]

    @property
    def compute_version(self) -> str | None:
        return ".".join(map(str, divmod(self._gpu.architecture, 10))) if self.is_cuda else None

    @property
    def device_name(self) -> str | None:
        return self._gpu.name if self.is_cuda else None

    def sync(self, stream: object = None) -> None:
        """Baton's own calls return when their work is done, so this waits for other libraries'."""
        if self.is_cuda:
            with (gpu := self._gpu).current():
                gpu.call("cuCtxSynchronize")

    def require(self) -> None:
        if self.is_cuda:
            _ = self._gpu
        elif self.device_type != 1:
            problem = f"the device {self} is not available: Baton runs on CPUs and with CUDA"
            raise UnsupportedError(problem, span=here(), hint=CPU_HINT)

    @property
    def _gpu(self) -> driver.Device:
        with suggesting_the_cpu():
            gpu = driver.device()
        if self.device_id:
            problem = f"the device {self} is not available: Baton runs on GPU 0"
            raise DeviceError(problem, span=here(), hint="choose the GPU with CUDA_VISIBLE_DEVICES")
        return gpu


@contextmanager
def suggesting_the_cpu() -> Iterator[None]:
    try:
        yield
    except DeviceError as error:
        error.notes.append(CPU_HINT)
        error.locate(here())
        raise


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """`dev_type` is a number, a name, a target or a target's string."""
    if isinstance(dev_type, Device):
        return dev_type
    name = _NAMES.get(dev_type) if isinstance(dev_type, int) else next(iter(str(dev_type).split()), "")
    if name not in _TYPES:
        raise UnsupportedError(f"there is no device {dev_type!r}", span=here(), hint="use 'cpu' or 'cuda'")
    return Device(1 if _gpus_mean_cpu else _TYPES[name], dev_id)


def cpu(dev_id: int = 0) -> Device:
    return device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return device("cuda", dev_id)


opencl, vulkan, metal, rocm = (partial(device, name) for name in ("opencl", "vulkan", "metal", "rocm"))


def existing(given: Any) -> Device:
    """The device, or the first of a list of them. None is the CPU."""
    found = device(given[0] if isinstance(given, list | tuple) else given or "cpu")
    found.require()
    return found
