"""Hand-written kernels on the device."""

import numpy as np
import pytest

import baton
from baton import kernels, scalar, script
from baton.backends.cuda.codegen import nvrtc, storage
from baton.runtime.cuda import kernel as device_kernel
from baton.runtime.cuda.arrays import DeviceArray

RANDOM = np.random.default_rng(0)


@script.kernel
def reversed_rows(x):
    y = script.output(x.shape, x.dtype)
    for row in script.parallel(x.shape[0]):
        tile = script.allocate((x.shape[1],), x.dtype)
        for t in script.threads(x.shape[1]):
            tile[t] = x[row, t]
        for t in script.threads(x.shape[1]):
            y[row, t] = tile[x.shape[1] - 1 - t]
    return y


def reversing(columns):
    x = kernels.placeholder([kernels.Var("n"), columns])
    return kernels.lower([x, reversed_rows(x)])


def test_threads_share_what_their_block_allocates(gpu, tmp_path):
    kernels.compile(reversing(96), "cuda").save(tmp_path / "kernel.baton")
    kernel, x = kernels.load(tmp_path / "kernel.baton"), RANDOM.random((3, 96), "float32")
    assert "shared_memory" in kernel.cuda_source() and "barrier<" in kernel.cuda_source()
    kernel(x, on_host := np.empty_like(x))
    kernel(x, on_device := DeviceArray.empty(x.shape, x.dtype))
    for y in (on_host, on_device.numpy(), reversed_rows(x)):
        assert np.array_equal(y, x[:, ::-1])
    kernel(x[:0], x[:0].copy())
    with pytest.raises(baton.InputError, match="overlap"):
        kernel(on_device, on_device)
    with pytest.raises(baton.InputError, match="must be float32, but is int32"):
        kernel(x, DeviceArray.of(x.astype("int32")))


def test_too_many_threads_are_refused_only_for_a_gpu():
    with pytest.raises(baton.VerifyError, match="needs 2000 threads in a block; the limit is 1024"):
        kernels.compile(reversing(2000), kernels.target("cuda -arch=sm_90"))
    x = RANDOM.random((2, 2000), "float32")
    kernels.compile(reversing(2000))(x, y := np.empty_like(x))
    assert np.array_equal(y, x[:, ::-1])


def test_scalars_scratch_checks_and_a_view_that_is_not_aligned(gpu):
    n, scale = kernels.Var("n"), kernels.Var("scale", baton.base.dtype.float32)
    x, places = kernels.placeholder([n]), kernels.placeholder([4], "int64")
    scaled = kernels.compute([n], lambda i: x[i] * scale)
    y = kernels.compute([4], lambda i: scaled[places[i]])
    schedule = kernels.Schedule(kernels.lower([x, places, scale, y]))
    blocks, threads = schedule.split(schedule.loops(scaled)[0], 64)
    schedule.parallel(blocks), schedule.threads(threads), schedule.vectorize(schedule.loops(y)[0])
    kernel, data = kernels.compile(schedule, "cuda"), np.arange(100, dtype="float32")
    whole = DeviceArray.of(np.zeros(6, "float32"))
    view = DeviceArray(whole.address + 4, (4,), whole.dtype, whole.owner)
    kernel(data, np.array([99, 1, 64, 2]), -1.5, view)
    assert whole.numpy().tolist() == [0, -148.5, -1.5, -96, -3, 0]
    with pytest.raises(baton.InputError, match=r"is 100, outside \[0, 100\)"):
        kernel(data, np.array([0, 100, 0, 0]), 1, view)
    with pytest.raises(baton.InputError, match="was compiled for a CPU"):
        kernels.compile(schedule)(data, np.zeros(4, "int64"), 1, view)


def test_memory_that_threads_exchange_is_not_restricted():
    """A row of 400 KB does not fit in shared memory, so it goes through the arena."""

    @script.kernel
    def ends_swapped(x):
        y = script.output(x.shape, x.dtype)
        for row in script.parallel(2):
            tile = script.allocate((100_000,), x.dtype)
            for t in script.threads(64):
                tile[t] = x[row, t]
            for t in script.threads(64):
                y[row, t] = tile[63 - t]
        return y

    x = kernels.placeholder([2, 64], name="x")
    source = kernels.compile(kernels.lower([x, ends_swapped(x)]), "cuda -arch=sm_90").cuda_source()
    assert "f32* tile_" in source and "f32* __restrict__ x_" in source


@script.kernel
def looked_up_and_exchanged(table, places):
    """Its threads meet at a shuffle and at a barrier, after a lookup that may fail."""
    y = script.output(places.shape, table.dtype)
    for row in script.parallel(places.shape[0]):
        own, tile = script.allocate((64,), table.dtype), script.allocate((64,), table.dtype)
        for t in script.threads(64):
            own[t] = table[places[row, t]]
        for t in script.threads(64):
            tile[t] = own[t // 32 * 32 + (t + 1) % 32]
        for t in script.threads(64):
            y[row, t] = tile[63 - t]
    return y


def test_a_thread_whose_check_fails_leaves_no_other_waiting(gpu):
    table, places = kernels.placeholder([10]), kernels.placeholder([3, 64], "int64")
    kernel = kernels.compile(kernels.lower([table, places, looked_up_and_exchanged(table, places)]), "cuda")
    assert "shuffle(" in kernel.cuda_source() and "barrier<" in kernel.cuda_source()
    values, good, y = (
        RANDOM.random(10, "float32"),
        RANDOM.integers(0, 10, (3, 64)),
        np.empty((3, 64), "float32"),
    )
    (bad := good.copy())[1, 37] = 10
    with pytest.raises(baton.InputError, match=r"is 10, outside \[0, 10\)"):
        kernel(values, bad, y)
    kernel(values, good, y)
    assert np.array_equal(y, np.roll(values[good].reshape(3, 2, 32), -1, 2).reshape(3, 64)[:, ::-1])


def test_nvrtc_compiles_the_way_out_of_a_failed_check():
    table, places = kernels.placeholder([10]), kernels.placeholder([3, 64], "int64")
    kernel = kernels.lower([table, places, looked_up_and_exchanged(table, places)])
    assert "goto" in kernels.compile(kernel, "cuda -arch=sm_90").cuda_source()


def test_nvrtc_keeps_a_choice_that_only_replaces_nan():
    def cubin(last):
        x = kernels.placeholder([32])
        y = kernels.compute([32], lambda i: last(scalar.maximum(x[i], 0)), name="y")
        return nvrtc.compile_all(
            [kernels.compile(kernels.lower([x, y]), "cuda -arch=sm_90").cuda_source()], 90
        )

    assert cubin(lambda y: y) == cubin(lambda y: y) != cubin(lambda y: scalar.select(y > 0, y, 0))


@script.kernel
def reversed_by_one_thread(x):
    y = script.output(x.shape, x.dtype)
    for row in script.parallel(x.shape[0]):
        held = script.allocate((x.shape[1],), x.dtype)
        for i in range(x.shape[1]):
            held[i] = x[row, i]
        for i in range(x.shape[1]):
            y[row, i] = held[x.shape[1] - 1 - i]
    return y


@script.kernel
def reversed_by_a_block(x):
    y = script.output(x.shape, x.dtype)
    for row in script.parallel(x.shape[0]):
        held = script.allocate((x.shape[1],), x.dtype)
        for i in script.parallel(x.shape[1]):
            held[i] = x[row, i]
        for i in script.parallel(x.shape[1]):
            y[row, i] = held[x.shape[1] - 1 - i]
    return y


@pytest.mark.parametrize(("written", "rows"), [(reversed_by_a_block, 70), (reversed_by_one_thread, 700)])
def test_scratch_is_bounded_however_many_rows_there_are(written, rows, gpu, monkeypatch):
    asked, memory = [], device_kernel.Memory
    monkeypatch.setattr(device_kernel, "Memory", lambda size: asked.append(size) or memory(size))
    monkeypatch.setattr(storage, "MOST_SCRATCH_BYTES", most := rows * 15)
    x = kernels.placeholder([kernels.Var("rows"), kernels.Var("columns")])
    kernel = kernels.compile(kernels.lower([x, written(x)]), "cuda")
    for shape in ((rows, 5), (1, 4000), (0, 3), (2, 0)):
        kernel(given := RANDOM.random(shape, "float32"), y := np.empty(shape, "float32"))
        assert np.array_equal(y, given[:, ::-1])
    assert most / 3 < asked[0] <= most and asked[1] == 16000


def test_a_long_loop_on_one_thread_draws_a_warning(gpu):
    x = kernels.placeholder([64, 64])
    schedule = kernels.Schedule(kernels.lower([x, y := kernels.compute(x.shape, lambda i, j: x[i, j] + 1)]))
    with pytest.warns(baton.BatonWarning, match="loop i of .* will run on one thread") as caught:
        kernels.compile(schedule, "cuda")
    assert caught[0].filename == __file__
    schedule.parallel(schedule.loops(y)[0])
    kernels.compile(schedule, "cuda")
