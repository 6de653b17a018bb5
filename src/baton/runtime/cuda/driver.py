"""The process's GPU, through NVIDIA's driver."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from baton.base.errors import DeviceError

INSTALL_HINT = "pip install 'baton-compiler[cuda]'"
_CPU_HINT = "or compile with target='cpu'"

_KEPT_BYTES = 1 << 30
"""Freed memory that the driver may keep for the next allocation."""

_EXPLANATIONS = {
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
}


class Device:
    """The first visible GPU, in the primary context that PyTorch uses too, with one stream of Baton's own."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise DeviceError("running on a GPU needs cuda-bindings", hint=INSTALL_HINT) from None
        self.api: Any = driver
        self._process = os.getpid()
        try:
            started = driver.cuInit(0)
        except RuntimeError:
            raise DeviceError(
                "there is no CUDA driver", hint=f"install NVIDIA's driver, {_CPU_HINT}"
            ) from None
        _result_of("cuInit", started)
        handle = self.call("cuDeviceGet", 0)
        self.name = self.call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        major, minor, self.processors = (
            self.call(
                "cuDeviceGetAttribute",
                getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                handle,
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self.architecture: int = 10 * major + minor
        self._context = self.call("cuDevicePrimaryCtxRetain", handle)
        with self.current():
            self.stream = self.call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            pool = self.call("cuDeviceGetDefaultMemPool", handle)
            self.call("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(_KEPT_BYTES))

    def call(self, function: str, *arguments: object) -> Any:
        """The driver's function of that name. Most need the context to be `current`."""
        return _result_of(function, getattr(self.api, function)(*arguments))

    @contextmanager
    def current(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA cannot be used after a fork", hint="start processes with the 'spawn' method"
            )
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.api.cuCtxPopCurrent()

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def release_with(self, owner: object, function: str, *arguments: object) -> weakref.finalize[..., Any]:
        """Call the driver when `owner` is dropped."""

        def release() -> None:
            with suppress(DeviceError), self.current():
                self.call(function, *arguments)

        finalizer = weakref.finalize(owner, release)
        finalizer.atexit = False
        return finalizer


def _result_of(function: str, results: tuple[Any, ...]) -> Any:
    status = results[0]
    if status.value:
        problem, hint = _EXPLANATIONS.get(status.name, ("the CUDA driver reported an error", None))
        raise DeviceError(problem, notes=[f"{function} gave {status.name}"], hint=hint)
    return results[-1]


@functools.cache
def device() -> Device:
    return Device()


class Memory:
    """Device memory, which is freed when this is dropped."""

    def __init__(self, size: int) -> None:
        self.size, gpu = size, device()
        try:
            with gpu.current():
                self.address = int(gpu.call("cuMemAllocAsync", max(size, 1), gpu.stream))
        except DeviceError as error:
            error.notes.append(f"{size:,} bytes were asked for")
            raise
        self._release = gpu.release_with(self, "cuMemFreeAsync", self.address, gpu.stream)

    def used_on(self, stream: int) -> None:
        """It must outlast the work that has been queued there by the time that it is dropped."""
        self._release.detach()
        self._release = device().release_with(self, "cuMemFreeAsync", self.address, stream)
