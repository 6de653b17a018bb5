"""What a process that serves for months depends on. `make soak` has the long runs."""

import gc
import math
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import baton
from baton import ops
from baton.backends.cpu.codegen import machine_code
from baton.base.interrupts import is_work_abandoned
from baton.graph import f32
from baton.runtime import cores
from baton.runtime.segment import NativeSegment
from tests.frontends.onnx.models import model_of
from tests.passes.graphs import module_of, var, weights
from tests.support import assert_same, in_a_child

X, W = weights(512, 64).value, weights(64, 64)
PRODUCT = module_of(ops.matmul(var(f32[512, 64]), W))


@pytest.fixture
def ctrl_c():
    """Presses it. A shell starts a background job with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads threads' states as Linux gives them")
def test_idle_threads_sleep():
    def call_and_rest():
        model(X)
        workers = [psutil.Process(x.id) for x in psutil.Process().threads()[1:]]
        assert len(workers) == 2
        while any(worker.status() != psutil.STATUS_SLEEPING for worker in workers):
            threading.Event().wait(0.01)
        switches = [worker.num_ctx_switches() for worker in workers]
        threading.Event().wait(0.1)
        assert [worker.num_ctx_switches() for worker in workers] == switches

    model = baton.compile(PRODUCT, threads=3)
    assert in_a_child(call_and_rest) == 0


def test_a_dropped_model_frees_its_code_and_memory_without_the_collector(tmp_path):
    baton.compile(PRODUCT).save(path := tmp_path / "m.baton")
    gc.disable()
    try:
        (model := baton.load(path))(X)
        (segment,) = model.machine.segments
        held = list(map(weakref.ref, [model.program.weights, segment._library, segment._idle[0].arena]))
        del model, segment
        assert [ref() for ref in held] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("from_file", [False, True])
def test_compiling_leaves_no_ir_for_the_collector(from_file, monkeypatch, tmp_path):
    """IR in a cycle would keep its weights until a full collection, which may be hundreds of models away."""
    body = "p = MatMul(x, w) \n s = Softmax(p) \n y = Concat<axis=1>(s, p)"
    model = model_of("float[n, 64] x", body, w=weights(64, 512).value)  # It is large enough to be deferred.
    onnx.save(model, path := tmp_path / "m.onnx")
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for _ in ("cold", "warm"):
            baton.compile(path if from_file else model)
        gc.collect()
        left = {type(x) for x in gc.garbage if type(x).__module__.startswith("baton")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not left


def test_ctrl_c_stops_an_endless_loop(ctrl_c, monkeypatch):
    body = """y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] s) => (d, t) {
        d = Identity(c); t = Neg(s) }>"""
    model, real = baton.compile(model_of("float[2] x", body, yes=True)), NativeSegment.__call__
    presser = threading.Thread(target=ctrl_c)

    def press_once_it_runs(*arguments):
        monkeypatch.undo()
        presser.start()
        return real(*arguments)

    monkeypatch.setattr(NativeSegment, "__call__", press_once_it_runs)
    with pytest.raises(KeyboardInterrupt):
        model([1, 2])


def test_ctrl_c_does_not_wait_for_llvm(ctrl_c, monkeypatch, tmp_path):
    released, workers = threading.Event(), []

    def deaf_to_signals(*_):
        assert threading.current_thread() is not threading.main_thread()
        workers.append(threading.current_thread())
        ctrl_c()
        released.wait(60)

    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine_code, "object_code", deaf_to_signals)
    with pytest.raises(KeyboardInterrupt):
        baton.compile(PRODUCT)
    assert is_work_abandoned()
    released.set()
    workers[0].join()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        (None, {}, math.inf),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/app", {"pod/app/cpu.max": "400000 100000", "pod/cpu.max": "50000 100000"}, 0.5),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/1a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, quota):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if text:
            (tmp_path / name).write_text(f"{text}\n")
    assert cores.cpu_quota(tmp_path) == quota


def test_the_quota_limits_the_default_threads(monkeypatch):
    monkeypatch.setattr(cores, "cpu_quota", lambda _: 0.5)
    assert baton.compile(PRODUCT).threads == 1


def test_a_fresh_process_runs_a_pickled_model():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(baton.compile(PRODUCT), [X]), X @ W.value)


def test_the_reference_target_refuses_to_be_pickled():
    with pytest.raises(baton.UnsupportedError, match="cannot be pickled"):
        pickle.dumps(baton.compile(PRODUCT, "reference"))


def test_the_cluster_example(tmp_path):
    onnx.save(model_of("float[n, 64] x", "y = MatMul(x, w)", w=W.value), path := tmp_path / "m.onnx")
    example = Path(__file__).parents[2] / "examples" / "cluster.py"
    lines = subprocess.check_output([sys.executable, example, path, "--batches", "5"], text=True).splitlines()
    means = [(np.random.default_rng(n).uniform(0, 2, (8, 64)) @ W.value).mean() for n in range(5)]
    np.testing.assert_allclose([float(line.split()[-1]) for line in lines], means, rtol=1e-5)
