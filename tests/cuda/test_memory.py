"""When, and on which stream, device memory goes back to the driver."""

import ctypes
import gc
from contextlib import contextmanager

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.runtime.cuda.allocator import allocator
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.workspaces import CALLS_PER_PERIOD
from tests.cuda.emulation import variable
from tests.cuda.test_runtime import expected, lookup
from tests.cuda.test_sharing import Library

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


def test_memory_lent_on_the_default_stream_is_freed_when_it_comes_back(in_use):
    capsule = DeviceArray.of(LARGE).__dlpack__(stream=1)
    assert in_use() == 1
    del capsule
    assert in_use() == 0


def test_a_borrowers_stream_may_be_destroyed_before_the_array_is_dropped(in_use):
    before, library, model = variable("stale_handles").value, Library(has_own_stream=True), lookup()
    library.clear(library.take(array := DeviceArray.of(LARGE)))
    library.call("cuStreamDestroy", library.stream)
    array.numpy()
    del array, library
    model(np.array([1]))
    assert (in_use(), variable("stale_handles").value) == (0, before)


@pytest.mark.parametrize(("place", "copied"), [(np.asarray, 5), (DeviceArray.of, 0)], ids=["host", "device"])
def test_the_memory_of_one_large_call_comes_back_after_many_small_ones(place, copied, in_use):
    x = graph.Var("x", type=graph.u8["n"])
    model = baton.compile(graph.Module.of([x], ops.take(x, graph.constant([0], "int64"), axis=0)), "cuda")
    model(place(np.tile(LARGE, 5)))
    small, held = place(np.uint8([7, 8])), []
    for _ in range(2 * CALLS_PER_PERIOD):
        assert np.asarray(model(small)).tolist() == [7]
        held.append(in_use())
    assert (held[0], held[-1]) == (copied, 0)


def test_only_a_few_small_blocks_are_kept(in_use):
    for size in range(100):
        DeviceArray.of(LARGE[: LARGE.size // 16 + size])
    assert in_use() <= 1


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_dropping_things_does_not_spoil_another_librarys_capture(has_own_stream, emulator, in_use):
    stream = Library(has_own_stream).stream
    model, things = lookup(), [DeviceArray.of(LARGE), DeviceArray.of(LARGE).__dlpack__(stream=stream)]
    model(np.array([1])), model(np.array([1]))
    with capturing(emulator, stream) as is_spoiled:
        del model, things
        gc.collect()
        assert (is_spoiled.value, in_use()) == (False, 1)
        with pytest.raises(baton.DeviceError):  # What this could not free must not be forgotten.
            DeviceArray.of(LARGE)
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
