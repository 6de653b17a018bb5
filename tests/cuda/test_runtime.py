"""Loading, calling and failing on the device."""

import ctypes
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest

import baton
from baton import graph, ops
from baton.graph import bf16, f32, i64
from baton.runtime.cuda.arrays import DeviceArray, _tensor_in
from baton.runtime.cuda.driver import Device, device
from baton.runtime.model import NativeModel
from baton.runtime.profile import profile
from baton.runtime.segment import ForeignInputs
from tests.cuda import emulation
from tests.cuda.conftest import IS_REAL

TABLE = np.arange(40, dtype="float32").reshape(10, 4)


def lookup(target="cuda"):
    rows = graph.Var("rows", type=i64["n"])
    return baton.compile(
        graph.Module.of([rows], ops.exp(ops.take(graph.constant(TABLE / 40), rows, axis=0))), target
    )


def expected(rows):
    return pytest.approx(np.exp(TABLE[rows] / 40), rel=1e-6)


def test_new_shapes_share_a_graph_and_those_that_come_again_get_their_own(emulator):
    model, graphs, updates = lookup(), emulation.variable("graphs"), emulation.variable("node_updates")

    def built_and_updated(*lengths):
        before = graphs.value, updates.value
        for rows in (np.arange(n) % 10 for n in lengths):
            assert model(rows) == expected(rows)
        return graphs.value - before[0], updates.value - before[1]

    assert built_and_updated(500, 1, 2, 3) == (1, 3)
    assert built_and_updated(2, 3) == (2, 0)
    assert built_and_updated(2, 3, 2, 3) == (0, 0)


def without_early_starts(program):
    """As a file has it whose kernels cannot wait by themselves."""
    (segment,) = program.segments
    steps = [
        replace(x, launches=tuple(replace(y, starts_early=False) for y in x.launches)) for x in segment.steps
    ]
    return replace(program, segments=(replace(segment, steps=tuple(steps)),))


def test_only_kernels_that_wait_for_themselves_are_started_early(emulator):
    x = graph.Var("x", type=graph.f32[4, 8])
    module = graph.Module.of([x], ops.softmax(ops.softmax(ops.softmax(x, axis=0), axis=1), axis=0))
    program, early = baton.compile(module, "cuda").program, emulation.variable("early_starts")
    launches = sum(len(step.launches) for step in program.segments[0].steps)
    for each, count in ((program, launches - 1), (without_early_starts(program), 0)):
        before = early.value
        assert np.allclose(NativeModel(each)(np.ones((4, 8), "f")), 0.25)
        assert early.value - before == count


def test_tensors_on_the_device_are_used_where_they_lie_at_any_alignment(gpu):
    x = graph.Var("x", type=graph.f32[8])
    model, whole = baton.compile(graph.Module.of([x], ops.negative(x)), "cuda"), np.arange(20, dtype="f")
    held = DeviceArray.of(whole)
    starts = (0, 4, 4, 1, 8, 3, 0)
    results = [model(replace(held, address=held.address + 4 * start, shape=(8,))) for start in starts]
    assert [y.numpy().tolist() for y in results] == [(-whole[start:][:8]).tolist() for start in starts]


def test_a_failed_check_is_reported_and_leaves_the_device_usable(gpu):
    model = lookup()
    for _ in range(2):
        with pytest.raises(baton.InputError, match=r"is 12, outside \[0, 10\)"):
            model(np.array([3, 12]))
    assert model(np.array([3, 4])) == expected([3, 4])


def test_threads_each_get_their_own_answer(gpu):
    model = lookup()
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda n: model(np.full(1 + n % 3, n % 10)), range(40)))
    assert all(answer == expected([n % 10] * (1 + n % 3)) for n, answer in enumerate(answers))


def test_a_saved_model_loads_and_is_profiled(gpu, tmp_path):
    lookup().save(tmp_path / "model.baton")
    model = baton.load(tmp_path / "model.baton")
    assert model(np.array([2])) == expected([2])
    assert [time.step.kernel for time in profile(model, {"rows": np.array([1])}, 0)] == ["take_exp"]


def test_control_flow_and_extents_from_data(gpu):
    text = """
    <ir_version: 9, opset_import: ["" : 20]>
    halve (float[n] x, bool wanted) => (int64[1, m] places) {
        y = If(wanted) <
            then_branch = yes () => (float[n] a) { a = Relu(x) },
            else_branch = no () => (float[n] b) { b = Identity(x) }>
        places = NonZero(y)
    }"""
    model, x = baton.compile(onnx.parser.parse_model(text), "cuda"), np.float32([0, -1, 2, 0, 3])
    assert model(x, np.array(True)).tolist() == [[2, 4]]
    assert model(DeviceArray.of(x), np.array(False)).numpy().tolist() == [[1, 2, 4]]


class Foreign:
    """Another library's tensor, as DLPack shows it."""

    def __init__(self, array):
        self.array, self.streams = DeviceArray.of(array), []
        self.__dlpack_device__ = self.array.__dlpack_device__

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


def test_tensors_on_the_device_go_in_and_come_out_by_dlpack(gpu):
    x = graph.Var("x", type=bf16["n", 3])
    model = baton.compile(graph.Module.of([x], ops.negative(x)), "cuda")
    given = Foreign(TABLE[:2, :3].astype(x.dtype.numpy))
    result = model(given)
    assert given.streams == [int(device().stream)]
    assert np.array_equal(result.numpy().astype("float32"), -TABLE[:2, :3])
    described = _tensor_in(capsule := result.__dlpack__())
    assert (described.device_type, described.code, described.bits, described.shape[:2]) == (2, 4, 16, [2, 3])
    assert described.data == result.address and capsule
    with pytest.raises(baton.InputError, match="must be bfloat16, but is float32"):
        model(Foreign(TABLE[:, :3]))


def test_dlpack_copies_when_asked_to_and_stays_on_the_device(gpu):
    array = DeviceArray.of(TABLE)
    copied = DeviceArray(
        _tensor_in(capsule := array.__dlpack__(copy=True)).data, (10, 4), TABLE.dtype, capsule
    )
    array.assign(0 * TABLE)
    assert np.array_equal(copied.numpy(), TABLE)
    with pytest.raises(BufferError, match="numpy"):
        array.__dlpack__(dl_device=(1, 0))


def test_a_warm_call_on_the_device_makes_three_calls_to_the_driver(emulator):
    x = graph.Var("x", type=f32[10, 4])
    model, given = baton.compile(graph.Module.of([x], ops.negative(x)), "cuda"), DeviceArray.of(TABLE)
    kept, _ = model(given), model(DeviceArray.of(2 * TABLE)).numpy()
    gc.collect()
    before = (calls := ctypes.c_longlong.in_dll(emulator, "calls")).value
    updated = (updates := emulation.variable("node_updates")).value
    for _ in range(10):
        model(given)
    # The context, the graph and the wait. The output may be at another address, which updates a node.
    assert calls.value - before - (updates.value - updated) == 30
    model(DeviceArray.of(3 * TABLE))
    assert np.array_equal(kept.numpy(), -TABLE)


def test_another_context_is_current_again_after_a_call(emulator):
    model, gpu = lookup(), device()
    gpu.call("cuCtxPushCurrent", 1234)
    answer, found = model(np.array([1])), int(gpu.call("cuCtxGetCurrent"))
    gpu.call("cuCtxPopCurrent")
    assert (answer, found) == (expected([1]), 1234)


def test_running_out_of_memory_says_so_and_harms_nothing(gpu):
    x = graph.Var("x", type=f32["n"])
    outer = ops.add(ops.reshape(x, shape=(x.shape[0], 1)), x)
    model = baton.compile(graph.Module.of([x], outer), "cuda")
    with pytest.raises(baton.DeviceError, match=r"out of memory(.|\n)*bytes were asked for"):
        model(np.zeros(400_000, "float32"))
    assert model(np.float32([1, 2])).tolist() == [[2, 3], [3, 4]]


def test_a_model_for_another_architecture_is_refused(gpu):
    program = lookup().program
    with pytest.raises(baton.DeviceError, match=r"is for sm_60, but this GPU.* is sm_"):
        NativeModel(replace(program, device=replace(program.device, architecture=60)))(np.array([1]))


def test_an_old_driver_is_refused(emulator, monkeypatch):
    device()  # cuda-bindings looks its functions up by the version that it first sees.
    monkeypatch.setattr(ctypes.c_int.in_dll(emulator, "driver_version"), "value", 12040)
    with pytest.raises(baton.DeviceError, match=r"is for CUDA 12\.4"):
        Device()


@pytest.mark.parametrize("target", ["cuda -arch=sm_61", "cuda -arch=hopper", "cuda sm_90"])
def test_an_unknown_architecture_is_refused(target):
    with pytest.raises(baton.UnsupportedError, match="sm_90"):
        lookup(target)


WITHOUT_A_GPU = """
import ctypes, sys, baton
[ctypes.CDLL(path) for path in sys.argv[2:]]
for attempt in (lambda: baton.load(sys.argv[1]), lambda: baton.compile("unread.onnx", "cuda")):
    try:
        attempt()
    except baton.DeviceError as error:
        print(error)
"""


@pytest.mark.parametrize("has_driver", [False, True])
def test_a_missing_driver_or_device_is_named(has_driver, gpu, tmp_path):
    lookup("cuda -arch=sm_90").save(path := tmp_path / "model.baton")
    driver = [emulation.driver_path()] if has_driver and not IS_REAL else []
    command, hidden = [sys.executable, "-c", WITHOUT_A_GPU, path, *driver], {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.run(command, capture_output=True, text=True, env=os.environ | hidden, check=True).stdout
    # A machine with a real driver has one even where the test gives it none.
    assert said.count("there is no CUDA device" if has_driver else "there is no CUDA d") == 2
    assert "target 'cpu'" in said and "-arch=sm_90" in said


def test_overlapping_launches_give_the_same_bits_as_launches_one_after_another(real_gpu):
    """Each kernel reads what other blocks have just written, to a place that held something else before."""
    y = x = graph.Var("x", type=f32[384, 384])
    for layer in range(200):
        y = ops.multiply(ops.softmax(ops.add(y, x), axis=layer % 2), 300)
    model, random = baton.compile(graph.Module.of([x], y), "cuda"), np.random.default_rng(0)
    in_order = NativeModel(without_early_starts(model.program))
    for given in random.uniform(-1, 1, (50, 384, 384)).astype("f"):
        assert np.array_equal(model(given), in_order(given))


def test_another_librarys_tensors_are_passed_by_address_from_the_host_or_at_any_alignment(gpu):
    x, y = (graph.Var(name, type=f32["n"]) for name in "xy")
    call = baton.compile(graph.Module.of([x, y], ops.subtract(x, y)), "cuda").at_addresses()
    held, on_host = DeviceArray.of(whole := np.arange(40, dtype="f")), np.ones(16, "f")

    def new_outputs(shapes):
        return (result := DeviceArray.empty(shapes[0], whole.dtype)), [result.address]

    for start, length in ((0, 16), (1, 16), (4, 16), (3, 5)):
        described = [
            SimpleNamespace(shape=(length,), ndim=1, dtype=whole.dtype, is_on_host=is_on_host)
            for is_on_host in (False, True)
        ]
        inputs = ForeignInputs([held.address + 4 * start, on_host.ctypes.data], [length], described.copy)
        assert call(inputs, new_outputs).numpy().tolist() == (whole[start:][:length] - 1).tolist()
