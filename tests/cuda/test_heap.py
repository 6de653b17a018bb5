"""Buffers whose sizes depend on data, which kernels take from the device's heap."""

import ctypes

import numpy as np
import pytest

import baton
from baton import kernels, script
from tests.cuda import emulation

TABLE = np.arange(10, dtype="float32")


@script.kernel
def looked_up_by_a_thread(table, requests):
    """Each request is the size of a buffer, and a place in the table."""
    y = script.output((requests.shape[0], 64), table.dtype)
    for row in script.parallel(requests.shape[0]):
        held = script.allocate((requests[row, 0],), table.dtype)
        held[0] = table[requests[row, 1]]
        for i in range(64):
            y[row, i] = held[0]
    return y


@script.kernel
def looked_up_by_a_block(table, requests):
    y = script.output((requests.shape[0], 64), table.dtype)
    for row in script.parallel(requests.shape[0]):
        held = script.allocate((requests[row, 0],), table.dtype)
        for t in script.threads(64):
            held[t] = table[requests[row, 1]]
        for t in script.threads(64):
            y[row, t] = held[63 - t]
    return y


EACH_KERNEL = pytest.mark.parametrize("written", [looked_up_by_a_thread, looked_up_by_a_block])


def compiled(written, target="cuda"):
    table, requests = kernels.placeholder([10]), kernels.placeholder([1, 2], "int64")
    return kernels.compile(kernels.lower([table, requests, written(table, requests)]), target)


def look_up(kernel, megabytes, place):
    kernel(TABLE, np.array([[megabytes << 18, place]]), y := np.empty((1, 64), "float32"))
    return np.unique(y).tolist()


@pytest.fixture
def unused_heap(gpu, monkeypatch):
    """The emulator's is as in a new process. A real one is as earlier tests left it."""
    if gpu:
        monkeypatch.setattr(emulation.variable("heap_limit"), "value", 8 << 20)
        monkeypatch.setattr(emulation.variable("is_heap_fixed", ctypes.c_bool), "value", False)


@EACH_KERNEL
def test_a_failed_check_gives_its_buffers_back(written, gpu, unused_heap):
    kernel = compiled(written)
    for _ in range(10):
        with pytest.raises(baton.InputError, match=r"is 10, outside \[0, 10\)"):
            look_up(kernel, 32, 10)
    assert look_up(kernel, 32, 7) == [7]


def test_a_full_heap_is_reported_with_its_size(gpu, unused_heap):
    kernel = compiled(looked_up_by_a_block)
    with pytest.raises(baton.InputError, match=r"heap has no room for held(.|\n)*has 268,435,456 bytes"):
        look_up(kernel, 512, 0)
    assert look_up(kernel, 1, 3) == [3]


def test_a_heap_that_could_not_be_enlarged_is_used_and_then_blamed(emulator, unused_heap):
    emulation.variable("is_heap_fixed", ctypes.c_bool).value = True
    kernel = compiled(looked_up_by_a_block)
    assert look_up(kernel, 1, 3) == [3]
    with pytest.raises(baton.InputError, match=r"has 8,388,608 bytes\n.*the driver refused 268,435,456"):
        look_up(kernel, 32, 3)


def test_a_larger_heap_that_the_user_asked_for_stays(emulator, unused_heap):
    (limit := emulation.variable("heap_limit")).value = 1 << 30
    assert look_up(compiled(looked_up_by_a_block), 1, 3) == [3]
    assert limit.value == 1 << 30


@EACH_KERNEL
def test_nvrtc_compiles_the_owners_of_buffers(written):
    assert "OwnedBy" in compiled(written, "cuda -arch=sm_90").cuda_source()
