"""A child works whatever the parent's other threads were doing inside Baton when it was forked."""

import gc
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import llvmlite.binding as llvm
import onnx
import pytest

import baton
from baton import kernels
from baton.compiler import pipeline
from baton.runtime import jit, pool
from tests.frontends.onnx.models import model_of
from tests.passes.graphs import weights
from tests.support import assert_same, in_a_child

X, W = weights(512, 64).value, weights(64, 64).value
PRODUCT = model_of("float[512, 64] x", "y = MatMul(x, w)", w=W)


def use_baton(path):
    baton.compile(PRODUCT, threads=2).save(path)
    assert_same(baton.load(path, threads=2)(X), X @ W)
    x = kernels.placeholder((64,), "float32", "x")
    twice = kernels.compute((64,), lambda i: 2 * x[i], "twice")
    kernels.compile(kernels.lower([x, twice], "double"))(X[0], result := X[1].copy())
    assert_same(result, 2 * X[0])


@contextmanager
def a_thread_stopped_in(owner, name, work, monkeypatch):
    """Gives the event that lets it go on."""
    real, arrived, released, parent = getattr(owner, name), threading.Event(), threading.Event(), os.getpid()

    def stop(*arguments, **keywords):
        if os.getpid() == parent:
            arrived.set()
            released.wait(60)
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, stop)
    (thread := threading.Thread(target=work)).start()
    try:
        assert arrived.wait(60)
        yield released
    finally:
        released.set()
        thread.join()


@pytest.mark.parametrize(
    ("owner", "name"),
    [(pipeline, "optimize"), (jit, "link"), (pool, "pool_object"), (kernels.CompiledKernel._run, "_compute")],
    ids=["compiling", "linking", "making the pool", "a kernel's first call"],
)
def test_a_fork_does_not_wait_for_work_that_the_child_can_do_again(owner, name, tmp_path, monkeypatch):
    def in_the_child():
        signal.alarm(30)
        assert gc.get_threshold() == thresholds
        use_baton(tmp_path / "child")

    thresholds = gc.get_threshold()
    if owner is pool:
        monkeypatch.setattr(pool, "_pool", None)
        monkeypatch.setattr(pool.Pool, "reserve", lambda *_: None)  # Workers would outlive this pool.
    with a_thread_stopped_in(owner, name, lambda: use_baton(tmp_path / "parent"), monkeypatch):
        assert in_a_child(in_the_child) == 0


def test_a_model_that_another_thread_is_linking_runs_in_the_child(monkeypatch):
    model = baton.compile(PRODUCT)
    with a_thread_stopped_in(jit, "link", lambda: model(X), monkeypatch):
        assert in_a_child(lambda: assert_same(model(X), X @ W)) == 0


def test_a_fork_waits_for_llvm(tmp_path, monkeypatch):
    def in_the_child():
        assert released.is_set()
        use_baton(tmp_path / "child")

    with a_thread_stopped_in(llvm, "set_option", lambda: baton.compile(PRODUCT), monkeypatch) as released:
        threading.Timer(0.1, released.set).start()
        assert in_a_child(in_the_child) == 0


FIRST_COMPILE = """
import os, signal, sys, threading, time
import baton

def linger(event, arguments):
    if event == "import" and arguments[0] == "onnx.helper" and not arrived.is_set():
        arrived.set()
        time.sleep(0.2)

arrived = threading.Event()
sys.addaudithook(linger)
threading.Thread(target=lambda: baton.compile(sys.argv[1])).start()
assert arrived.wait(60)
if not os.fork():
    signal.alarm(60)
    os._exit(int(baton.compile(sys.argv[1])([1, 2]).tolist() != [-1, -2]))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_fork_waits_for_what_the_first_compile_imports(tmp_path):
    onnx.save(model_of("float[2] x", "y = Neg(x)"), path := tmp_path / "m.onnx")
    assert subprocess.run([sys.executable, "-c", FIRST_COMPILE, path]).returncode == 0
