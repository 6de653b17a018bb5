"""Devices."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from baton.base.errors import UnsupportedError
from baton.base.span import here

_TYPES = {"cpu": 1, "llvm": 1, "c": 1, "stackvm": 1, "cuda": 2, "gpu": 2, "nvptx": 2}
_TYPES |= {"opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10}
_NAMES = {number: name for name, number in reversed(_TYPES.items())}
GPU_KINDS = frozenset(name for name, number in _TYPES.items() if number != 1)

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
        return self.device_type == 1

    def sync(self, stream: object = None) -> None:
        """Calls on the CPU return when their work is done."""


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
    if not found.exist:
        hint = "use `tvm.cpu()`, or run the script with `python -m baton.tvm --cpu`"
        raise UnsupportedError(f"the device {found} is not available", span=here(), hint=hint)
    return found
