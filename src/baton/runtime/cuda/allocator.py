"""Device memory. It may be dropped at any moment, in any thread, even while a stream is being captured."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from baton.base.errors import DeviceError
from baton.runtime.cuda.driver import Device, device, when_dropped

LEGACY_STREAM = 1
"""CUDA's default stream, which is PyTorch's too. Unlike any other, it lasts as long as the process."""

_KEPT_BYTES = 1 << 30
"""Freed memory that the driver may keep for the next allocation."""

_MOST_SPARES, _LARGEST_SPARE = 16, 1 << 20
"""A small model's outputs are used again without a word to the driver."""


class Memory:
    """An allocation on the device, which is freed when this object is dropped."""

    def __init__(self, size: int) -> None:
        source = allocator()
        self.size, self.address = size, source.allocate(size)
        self.streams: set[int] = set()
        """Those that it has been lent on. It outlasts the work that is queued on them when it is dropped."""
        when_dropped(self, source.release, size, self.address, self.streams)


class Allocator:
    """Allocates device memory, and reuses small blocks.

    It takes no lock, since a finalizer could interrupt the thread that held it.
    """

    def __init__(self, gpu: Device) -> None:
        self._gpu, self._spares = gpu, deque[tuple[int, int]]()
        self._has_pools = bool(gpu.attribute("MEMORY_POOLS_SUPPORTED"))
        if self._has_pools:
            threshold = gpu.api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            with gpu.current():
                pool = gpu.call("cuDeviceGetDefaultMemPool", gpu.handle)
                # Another library may share the pool, and have asked it to keep more.
                if int(gpu.call("cuMemPoolGetAttribute", pool, threshold)) < _KEPT_BYTES:
                    gpu.call("cuMemPoolSetAttribute", pool, threshold, gpu.api.cuuint64_t(_KEPT_BYTES))

    def allocate(self, size: int) -> int:
        for spare in self._spares.copy():
            if spare[0] == size:
                with suppress(ValueError):  # Another thread was quicker.
                    self._spares.remove(spare)
                    return spare[1]
        with (gpu := self._gpu).current():
            gpu.catch_up()
            try:
                if self._has_pools:
                    return int(gpu.call("cuMemAllocAsync", max(size, 1), gpu.stream))
                return int(gpu.call("cuMemAlloc", max(size, 1)))
            except DeviceError as error:
                error.notes.append(f"{size:,} bytes were asked for")
                raise

    def release(self, size: int, address: int, streams: Collection[int]) -> None:
        if size <= _LARGEST_SPARE and not streams:
            self._spares.append((size, address))
            if len(self._spares) <= _MOST_SPARES:
                return
            _, address = self._spares.popleft()
        # Another library's own stream may have been destroyed by now, so its handle must not be used.
        if self._has_pools and all(stream == LEGACY_STREAM for stream in streams):
            with suppress(DeviceError), self._gpu.current():
                self._free_in_order(address, is_lent=bool(streams))
        else:
            self._gpu.postponed.append(functools.partial(self._free_when_idle, address))

    def _free_when_idle(self, address: int) -> None:
        self._gpu.wait_for_all_streams()
        if self._has_pools:
            self._free_in_order(address, is_lent=False)
        else:
            self._gpu.call("cuMemFree", address)

    def _free_in_order(self, address: int, is_lent: bool) -> None:
        gpu = self._gpu
        # The answer is an error while a stream that the legacy one waits for is being captured.
        if is_lent and any(gpu.api.cuStreamIsCapturing(LEGACY_STREAM)):
            gpu.postponed.append(functools.partial(self._free_in_order, address, is_lent))
            return
        # In any other mode, a free on any stream spoils a capture.
        relaxed = gpu.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = gpu.call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            gpu.call("cuMemFreeAsync", address, LEGACY_STREAM if is_lent else gpu.stream)
        finally:
            gpu.call("cuThreadExchangeStreamCaptureMode", mode)


@functools.cache
def allocator() -> Allocator:
    return Allocator(device())
