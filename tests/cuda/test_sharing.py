"""Arrays that another library also has: whose work comes first, and what a copy is."""

import copy
import gc
import pickle

import numpy as np
import pytest

import baton
from baton import graph, kernels, ops
from baton.runtime.cuda.arrays import DeviceArray, _tensor_in
from baton.runtime.cuda.driver import device
from tests.cuda.test_kernels import reversing

ONES = np.ones((4, 96), "float32")


class Library:
    """Another user of the GPU. Its work is queued on its stream, and nothing of its own waits for that."""

    def __init__(self, has_own_stream):
        self.stream = int(self.call("cuStreamCreate", 1)) if has_own_stream else 1

    def call(self, function, *arguments):
        with (gpu := device()).current():
            return gpu.call(function, *arguments)

    def take(self, array):
        """Give the array's address, which is good while `capsule` is kept."""
        self.capsule = array.__dlpack__(stream=self.stream)
        return _tensor_in(self.capsule).data

    def clear(self, address):
        self.call("cuMemsetD8Async", address, 0, ONES.nbytes, self.stream)

    def start_reading(self, address):
        """Queue a copy, and give a function that waits for it."""
        self.call(
            "cuMemcpyDtoDAsync", (kept := DeviceArray.of(-ONES)).address, address, ONES.nbytes, self.stream
        )

        def result():
            self.call("cuStreamSynchronize", self.stream)
            return kept.numpy()

        return result


@pytest.fixture(params=[False, True], ids=["default stream", "own stream"])
def library(request, gpu):
    return Library(has_own_stream=request.param)


def negating():
    x = graph.Var("x", type=graph.f32[4, 96])
    return baton.compile(graph.Module.of([x], ops.negative(x)), "cuda")


def test_each_reader_waits_for_what_a_borrower_has_written(library):
    model, kernel = negating(), kernels.compile(reversing(96), "cuda")

    def by_kernel(x):
        kernel(x, y := np.empty_like(ONES))
        return y

    def by_another_library(x):
        other = Library(has_own_stream=True)
        return other.start_reading(other.take(x))()

    for read in (DeviceArray.numpy, lambda x: model(x).numpy(), by_kernel, by_another_library):
        array = model(DeviceArray.of(ONES))
        library.clear(library.take(array))
        assert not read(array).any(), read


def test_each_writer_waits_for_what_a_borrower_is_reading(library):
    kernel = kernels.compile(reversing(96), "cuda")
    for write in (lambda x: x.assign(2 * ONES), lambda x: kernel(2 * ONES, x)):
        result = library.start_reading(library.take(array := DeviceArray.of(ONES)))
        write(array)
        assert np.array_equal(result(), ONES) and np.array_equal(array.numpy(), 2 * ONES)


def test_memory_outlasts_the_work_that_a_borrower_has_queued(library):
    result = library.start_reading(library.take(DeviceArray.of(ONES)))
    del library.capsule
    for _ in range(3):
        DeviceArray.of(2 * ONES)
    assert np.array_equal(result(), ONES)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_memory_of_its_own(copied, gpu):
    other = copied(array := DeviceArray.of(ONES))
    array.assign(2 * ONES)
    del array
    gc.collect()
    DeviceArray.of(7 * ONES)
    assert isinstance(other, DeviceArray) and np.array_equal(other.numpy(), ONES)
