"""Kernels that are compiled in several processes."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import baton
from baton import graph, ops
from baton.backends.cpu.backend import CpuBackend
from baton.base import children
from baton.graph import f32
from tests.passes.graphs import module_of, var
from tests.support import assert_same
from tests.tuning.cases import wait_until

FACTORS = range(2, 14)
X = np.arange(37, dtype="float32")


def many_kernels():
    params = [var(f32["n"], f"x{factor}") for factor in FACTORS]
    return graph.Module.of(params, list(map(ops.multiply, params, FACTORS)))


def assert_right(model):
    assert_same(list(model(*[X] * len(FACTORS))), [X * factor for factor in FACTORS])


@pytest.fixture
def in_workers(monkeypatch, tmp_path):
    """Has each worker call a function before it compiles a source. This process waits until one has begun."""
    parent, begun, compile_sources = os.getpid(), tmp_path / "begun", CpuBackend.compile

    def arrange(jobs, in_worker, in_parent=lambda source: None):
        def compile_after(backend, sources):
            if os.getpid() == parent:
                wait_until(begun.exists)
                in_parent(*sources)
            else:
                begun.touch()
                in_worker(*sources)
            return compile_sources(backend, sources)

        monkeypatch.setenv("BATON_COMPILE_JOBS", str(jobs))
        monkeypatch.setattr(CpuBackend, "compile", compile_after)

    before = set(psutil.Process().children())
    yield arrange
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("jobs", [2, 4, 100])
def test_workers_give_the_same_answers_and_bytes_as_one_process(in_workers, tmp_path, jobs):
    module = many_kernels()

    def saved():
        assert_right(model := baton.compile(module))
        model.save(path := tmp_path / "m.baton")
        return path.read_bytes()

    alone = saved()
    in_workers(jobs, lambda source: None)
    assert saved() == alone


def test_what_workers_compile_is_cached(in_workers, monkeypatch, tmp_path):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path / "cache"))
    in_workers(3, lambda source: None)
    baton.compile(many_kernels())
    monkeypatch.setattr(CpuBackend, "compile", lambda *_: pytest.fail("a kernel was compiled again"))
    assert_right(baton.compile(many_kernels()))


@pytest.mark.parametrize("jobs", [2, 4])
def test_a_worker_that_is_killed_is_an_error(in_workers, jobs):
    in_workers(jobs, lambda source: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(baton.BatonError, match=r"(?s)compiled kernels died \(Killed.*BATON_COMPILE_JOBS=1"):
        baton.compile(many_kernels())


def test_an_error_in_a_worker_surfaces_as_itself(in_workers, tmp_path):
    class Peculiar(Exception):
        """Being local, it cannot be pickled."""

    def fail(source):
        (tmp_path / "failed").write_text(source)
        raise Peculiar("no such tile")

    def fail_on_the_same(source):
        if wait_until(lambda: "".join(x.read_text() for x in tmp_path.glob("failed"))) == source:
            raise Peculiar("no such tile")

    in_workers(2, fail, fail_on_the_same)
    with pytest.raises(Peculiar, match="no such tile"):
        baton.compile(many_kernels())


def test_an_interrupt_leaves_no_worker_behind(in_workers):
    def interrupt(source):
        raise KeyboardInterrupt

    in_workers(4, lambda source: signal.pause(), interrupt)
    with pytest.raises(KeyboardInterrupt):
        baton.compile(many_kernels())


def test_a_process_that_cannot_fork_compiles_alone(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setenv("BATON_COMPILE_JOBS", "4")
    monkeypatch.setattr(children.os, "fork", refuse)
    assert_right(baton.compile(many_kernels()))


SCRIPT = """
import atexit, os
import baton
from baton import graph, ops

print("start")  # It is still in the buffer when the workers are made.
atexit.register(print, "exit")
forks = []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
x = [graph.Var(f"x{i}", type=graph.f32[1]) for i in range(9)]
model = baton.compile(graph.Module.of(x, [ops.multiply(x[i], i + 2) for i in range(9)]))
print(len(forks), sum(model(*[[1]] * 9)))
"""


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    settings = {"BATON_COMPILE_JOBS": "3", "BATON_CACHE_DIR": os.devnull, "PYTHONUNBUFFERED": ""}
    done = subprocess.run([sys.executable, script], env=os.environ | settings, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("start\n2 [54.]\nexit\n", "", 0)


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", " ", "\N{SUPERSCRIPT TWO}"])
def test_a_bad_number_of_jobs_is_refused(monkeypatch, setting):
    monkeypatch.setenv("BATON_COMPILE_JOBS", setting)
    with pytest.raises(baton.BatonError, match=f"BATON_COMPILE_JOBS must be a whole number.*'{setting}'"):
        baton.compile(module_of(ops.negative(var(f32[3]))))
