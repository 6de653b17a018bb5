"""Arenas follow what recent calls have needed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import baton
from baton.runtime import workspaces
from baton.runtime.memory import aligned_bytes, return_to_system
from baton.runtime.profile import profile
from baton.runtime.workspaces import CALLS_PER_PERIOD
from tests.frontends.onnx.models import model_of

SUMS = "a = CumSum(x, one); b = CumSum(a, one); y = ReduceMax<keepdims=0>(b)"
ANSWER = 16 * 17 / 2
SMALL, LARGE = np.ones((1, 16), "float32"), np.ones((4096, 16), "float32")


@pytest.fixture
def model():
    return baton.compile(model_of("float[n, 16] x", SUMS, one=1))


def kept(model):
    return sum(len(x.arena) for segment in model.machine.segments for x in segment._idle)


@pytest.mark.parametrize("out", [None, {"y": np.empty((), "float32")}])
def test_an_arena_shrinks_after_a_large_call(model, out):
    model(LARGE)
    assert kept(model) > LARGE.nbytes
    for _ in range(2 * CALLS_PER_PERIOD):
        assert model.run({"x": SMALL}, out)["y"] == ANSWER
    assert kept(model) < 1024
    assert model(LARGE) == ANSWER


@pytest.mark.parametrize("every", [1, 2, CALLS_PER_PERIOD])
def test_sizes_that_alternate_allocate_once(model, every):
    (segment,), sizes = model.machine.segments, []
    segment.new_arena = lambda count: sizes.append(count) or aligned_bytes(count)
    for call in range(4 * CALLS_PER_PERIOD):
        model(SMALL if call % every else LARGE)
    assert len(sizes) == 1


def test_the_arenas_of_a_burst_are_freed(model):
    (segment,), together = model.machine.segments, threading.Barrier(4)
    segment.new_arena = lambda count: [together.wait(), aligned_bytes(count)][1]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(model, [LARGE] * 4))
    assert len(segment._idle) == 4
    for _ in range(2 * CALLS_PER_PERIOD):
        model(LARGE)
    assert len(segment._idle) == 1


def test_the_arena_of_a_branch_that_is_no_longer_taken_is_freed():
    taken, other = SUMS.replace("y =", "u ="), "v = ReduceMin<keepdims=0>(x)"
    body = f"y = If(c) <then_branch = t () => (u) {{ {taken} }}, else_branch = e () => (v) {{ {other} }}>"
    model = baton.compile(model_of("bool c, float[n, 16] x", body, one=1))
    assert model(True, LARGE) == ANSWER
    assert kept(model) > LARGE.nbytes
    for _ in range(2 * CALLS_PER_PERIOD):
        model(False, SMALL)
    assert kept(model) < 1024


def test_arenas_are_freed_safely_while_other_threads_call(monkeypatch):
    monkeypatch.setattr(workspaces, "CALLS_PER_PERIOD", 2)
    model = baton.compile(model_of("float[n, 16] x", SUMS, one=1))
    sizes = np.random.default_rng(0).choice([1, 300, 4096], 1000)
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda n: float(model(LARGE[:n])), sizes)) == {ANSWER}
    assert profile(model, {"x": SMALL}, seconds=0)


def test_pages_go_back_to_the_system_and_their_neighbours_stay():
    data = np.ones(16 << 20, np.uint8)
    before = psutil.Process().memory_info().rss
    return_to_system(data[100:-100])
    assert psutil.Process().memory_info().rss < before - len(data) / 2
    assert data[:100].all() and data[-100:].all()
