"""The process's GPU, through NVIDIA's driver."""

from __future__ import annotations

import functools
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from baton.base.errors import DeviceError

INSTALL_HINT = "pip install 'baton-compiler[cuda]'"
_CPU_HINT = "or compile for the target 'cpu'"
_OLDEST_DRIVER = 13000

_CRASHED = (
    "a kernel crashed on the GPU",
    "only a new process can use it again. If the kernel was Baton's, `baton check` finds it",
)
_CAPTURING = (
    "a CUDA stream is being captured",
    "call the model outside the capture; it replays a graph of its own",
)
_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA started",
    "start processes with the 'spawn' method",
)
_EXPLANATIONS = {
    "CUDA_ERROR_NOT_INITIALIZED": _FORKED,
    "CUDA_ERROR_NO_DEVICE": (
        "there is no CUDA device",
        f"check `nvidia-smi` and CUDA_VISIBLE_DEVICES, {_CPU_HINT}",
    ),
    "CUDA_ERROR_STUB_LIBRARY": (
        "the CUDA driver that was found is only a stub",
        f"install NVIDIA's driver, {_CPU_HINT}",
    ),
    "CUDA_ERROR_OUT_OF_MEMORY": ("the GPU is out of memory", "free its memory, or use a smaller batch"),
    "CUDA_ERROR_INVALID_IMAGE": (
        "the CUDA driver cannot load the model's kernels",
        "they need a driver for CUDA 13",
    ),
    "CUDA_ERROR_NO_BINARY_FOR_GPU": (
        "the model's kernels are not for this GPU",
        "compile it on this machine, for the target 'cuda'",
    ),
    "CUDA_ERROR_ILLEGAL_ADDRESS": _CRASHED,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": _CRASHED,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _CRASHED,
    "CUDA_ERROR_LAUNCH_FAILED": _CRASHED,
    "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED": _CAPTURING,
    "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED": _CAPTURING,
}


class Device:
    """The first visible GPU, in the primary context that PyTorch uses too, with one stream of Baton's own."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise DeviceError("running on a GPU needs cuda-bindings", hint=INSTALL_HINT) from None
        self.api: Any = driver
        self.process = os.getpid()
        try:
            started = driver.cuInit(0)
        except RuntimeError:
            raise DeviceError(
                "there is no CUDA driver", hint=f"install NVIDIA's driver, {_CPU_HINT}"
            ) from None
        _result_of("cuInit", started)
        if (version := self.call("cuDriverGetVersion")) < _OLDEST_DRIVER:
            problem = f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}, and Baton needs 13"
            raise DeviceError(problem, hint=f"install NVIDIA's driver 580 or later, {_CPU_HINT}")
        self.handle = self.call("cuDeviceGet", 0)
        self.name = self.call("cuDeviceGetName", 256, self.handle).partition(b"\0")[0].decode()
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture, self.processors = 10 * major + minor, self.attribute("MULTIPROCESSOR_COUNT")
        self._context = int(self.call("cuDevicePrimaryCtxRetain", self.handle))
        self.postponed = deque[Callable[[], object]]()
        """What finalizers have left for `catch_up`. They may run while another library captures a stream."""
        with self.current():
            self.stream = self.call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)

    def attribute(self, name: str) -> int:
        which = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", which, self.handle))

    def call(self, function: str, *arguments: object) -> Any:
        """Call the driver's function of that name, and raise if it fails. Most need the context `current`."""
        return _result_of(function, getattr(self.api, function)(*arguments))

    def current(self) -> AbstractContextManager[None]:
        """Make the context current within a block.

        A thread that has no context keeps this one afterwards, as it would with CUDA's own runtime.
        """
        if os.getpid() != self.process:
            raise DeviceError(_FORKED[0], hint=_FORKED[1])
        if not (found := int(self.call("cuCtxGetCurrent"))):
            self.call("cuCtxSetCurrent", self._context)
        return _ALREADY if found in (0, self._context) else self._pushed()

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.api.cuCtxPopCurrent()

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def wait_for_all_streams(self) -> None:
        """Wait for other libraries' work too. It needs no stream's handle, which its owner may destroy."""
        self.call("cuCtxSynchronize")

    def release_with(self, owner: object, function: str, handle: object) -> None:
        """Call the driver at the first `catch_up` after `owner` is dropped."""
        when_dropped(owner, self.postponed.append, functools.partial(self.call, function, handle))

    def catch_up(self) -> None:
        """Do the releases that finalizers have postponed.

        The context is current. What fails, or is postponed again on the way, waits for the next time.
        """
        for _ in range(len(self.postponed)):
            try:
                (work := self.postponed.popleft())()
            except IndexError:  # Another thread has done the rest.
                return
            except DeviceError:
                self.postponed.append(work)


_ALREADY = nullcontext()


def when_dropped(owner: object, function: Callable[..., object], *arguments: object) -> None:
    """Call `function` when `owner` is collected, but not at exit, when the driver may have gone."""
    weakref.finalize(owner, function, *arguments).atexit = False


def _result_of(function: str, results: tuple[Any, ...]) -> Any:
    if status := results[0]:
        problem, hint = _EXPLANATIONS.get(status.name, ("the CUDA driver reported an error", None))
        raise DeviceError(problem, notes=[f"{function} gave {status.name}"], hint=hint)
    return results[-1]


@functools.cache
def device() -> Device:
    """Return the process's GPU, starting CUDA at the first call."""
    return Device()


def has_started() -> bool:
    """Return whether Baton has started CUDA, after which no process that this one forks can use it."""
    return device.cache_info().currsize > 0 and device().process == os.getpid()


def can_run(architecture: int, compiled_for: int) -> bool:
    """Return whether a GPU runs a cubin, which must be of its major version and no later than it."""
    return architecture // 10 == compiled_for // 10 and architecture >= compiled_for
