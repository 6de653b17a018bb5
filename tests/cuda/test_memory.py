"""When, and on which stream, device memory goes back to the driver."""

import ctypes
import gc
from contextlib import contextmanager

import numpy as np
import pytest

import baton
from baton.runtime.cuda.allocator import allocator
from baton.runtime.cuda.arrays import DeviceArray
from tests.cuda.test_runtime import expected, lookup

LARGE = np.zeros(2 << 20, "uint8")


@pytest.fixture
def in_use(emulator):
    """Gives the bytes allocated since the test began, in whole copies of `LARGE`."""
    emulator.bytes_in_use.restype = ctypes.c_longlong
    gc.collect()
    DeviceArray.of(LARGE)
    before = emulator.bytes_in_use()
    return lambda: round((emulator.bytes_in_use() - before) / LARGE.nbytes)


@contextmanager
def capturing(emulator, stream):
    (captured := ctypes.c_void_p.in_dll(emulator, "captured_stream")).value = stream
    (is_spoiled := ctypes.c_bool.in_dll(emulator, "is_capture_spoiled")).value = False
    try:
        yield is_spoiled
    finally:
        captured.value = None


def test_memory_is_freed_after_the_streams_that_took_it(emulator, in_use):
    capsule = DeviceArray.of(LARGE).__dlpack__(stream=1234)
    assert in_use() == 1
    del capsule
    assert (in_use(), ctypes.c_void_p.in_dll(emulator, "last_freed_on").value) == (0, 1234)
    before = (awaited := ctypes.c_longlong.in_dll(emulator, "streams_awaited")).value
    array = DeviceArray.of(LARGE)
    array.__dlpack__(stream=1234), array.__dlpack__(stream=5678)
    del array
    assert (in_use(), awaited.value - before) == (0, 2)


def test_only_a_few_small_blocks_are_kept_and_none_that_another_stream_has(emulator, in_use):
    taken = DeviceArray.of(LARGE[:777])
    taken.__dlpack__(stream=4321)
    del taken
    assert ctypes.c_void_p.in_dll(emulator, "last_freed_on").value == 4321
    for size in range(100):
        DeviceArray.of(LARGE[: LARGE.size // 16 + size])
    assert in_use() <= 1


def test_dropping_things_does_not_spoil_another_librarys_capture(emulator, in_use):
    model, things = lookup(), [DeviceArray.of(LARGE), DeviceArray.of(LARGE).__dlpack__(stream=1234)]
    model(np.array([1])), model(np.array([1]))
    with capturing(emulator, 1234) as is_spoiled:
        del model, things
        gc.collect()
        assert (is_spoiled.value, in_use()) == (False, 1)
    DeviceArray.of(LARGE)
    assert in_use() == 0


def test_a_call_during_a_capture_says_so(emulator):
    (model := lookup())(np.array([1]))
    with capturing(emulator, 1234), pytest.raises(baton.DeviceError, match="is being captured"):
        model(np.array([1]))


def test_a_device_without_memory_pools_works(emulator, in_use):
    (lacks_pools := ctypes.c_bool.in_dll(emulator, "lacks_pools")).value = True
    allocator.cache_clear()
    try:
        assert lookup()(np.array([3, 4])) == expected([3, 4])
        for _ in range(5):
            DeviceArray.of(LARGE)
        assert in_use() == 1
    finally:
        lacks_pools.value = False
        allocator.cache_clear()
