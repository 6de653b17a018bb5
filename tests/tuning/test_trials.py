from dataclasses import replace

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.api.compile import checked_module, tunable_for
from baton.backends.cpu.dot_products import narrowed
from baton.base.dtype import int32
from baton.graph import constant
from baton.tuning import trials
from baton.tuning.cutouts import Cutter
from baton.tuning.records import Outcome
from baton.tuning.trials import KernelTrial, ModelTrial, difference
from tests.tuning.cases import BACKEND, W1, X, one_product, weights


def cut_out(module, backend=BACKEND, **extents):
    found = []

    def note(function):
        calls = backend.planned_calls(function)
        found.extend((call, Cutter(function, calls, extents).cut(call)) for call in calls)
        return {}

    backend.compile(checked_module(module, None, ()), note)
    return found


def operators(cutout):
    return [n.op.short_name for n in graph.walk(cutout.function().body) if isinstance(n, graph.Call)]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (lambda y: ops.multiply(ops.tanh(y), y), ["matmul", "tanh", "multiply"]),
        (lambda y: ops.floor(ops.tanh(y)), ["matmul", "tanh"]),
        (lambda y: [ops.tanh(y), ops.exp(y)], ["matmul"]),
        (lambda y: [ops.tanh(y), y], ["matmul"]),
    ],
)
def test_a_cutout_has_the_epilogue_up_to_one_smooth_result(after, expected):
    x = graph.Var("x", type=graph.f32[12, 16])
    ((_, cutout),) = cut_out(graph.Module.of([x], after(ops.matmul(x, constant(W1)))))
    assert operators(cutout) == expected


def test_a_convolution_is_measured_in_blocks_at_the_given_size():
    x = graph.Var("x", type=graph.f32[1, 16, graph.symbol("height"), 6])
    halved = ops.max_pool(x, size=(2, 1), strides=(2, 1))
    y = ops.add(ops.conv(halved, constant(weights(16, 16, 1, 1))), halved)
    ((call, cutout),) = cut_out(graph.Module.of([x], y), height=10)
    bench = trials._bench(BACKEND, cutout)
    lanes = BACKEND.backend.target.lanes(call.dtype)
    assert [step.kernel for step in bench.default.segments[0].steps] == ["blocked_conv_add"]
    assert bench.expected[0].shape == (1, 16 // lanes, 5, 6, lanes)
    assert KernelTrial(BACKEND, cutout, None, None, 1 << 16, patience=0)().outcome is Outcome.DEFAULT


def test_quantised_operands_are_multiplied_as_in_the_model():
    backend = tunable_for("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", 1, 3, None)
    x = graph.Var("x", type=graph.u8[1, 8, 4, 4])
    w = constant(np.arange(-64, 64).reshape(16, 8, 1, 1), "int32")
    y = ops.conv(ops.subtract(ops.cast(x, dtype=int32), 3), w)
    ((call, cutout),) = cut_out(graph.Module.of([x], y), backend)
    (alone,) = backend.planned_calls(cutout.function())
    target = backend.backend.target
    assert narrowed(alone, target, None).dot == narrowed(call, target, None).dot == 2


@pytest.mark.parametrize(
    ("times", "outcome"),
    [
        ([(0.8, 1, 0.9)] * 3, Outcome.FASTER),
        ([(0.8, 1, 0.7)] * 3, Outcome.NO_FASTER),
        ([(0.8, 1, 0.9), (0.8, 1, 0.9), (1, 1, 1)], Outcome.NO_FASTER),
    ],
)
def test_a_plan_must_beat_the_default_and_the_best_in_a_fresh_timing(monkeypatch, times, outcome):
    ((call, cutout),), looks = cut_out(one_product()), iter(times)
    monkeypatch.setattr(trials, "play", lambda _, rounds, seconds: [[x] * rounds for x in next(looks)])
    plan, best = (replace(BACKEND.default_plan(call), height=height) for height in (2, 3))
    assert KernelTrial(BACKEND, cutout, plan, best, 0)().outcome is outcome


def test_the_whole_model_must_give_the_same_answer():
    default = baton.compile(one_product(), threads=1).program
    damaged = replace(default, weights=np.roll(default.weights, 4))
    assert ModelTrial(default, damaged, {"x": X}, 1)().outcome is Outcome.WRONG
    assert ModelTrial(default, default, {"x": X}, 1)().ratio > 0


def test_what_counts_as_another_answer():
    expected = np.array([100, 0, np.nan, np.inf], "float32")
    assert not difference([expected + np.float32(0.005)], [expected])
    for position, value in [(1, 0.02), (1, np.nan), (2, 0), (3, -np.inf)]:
        assert difference([np.where(np.arange(4) == position, np.float32(value), expected)], [expected])
    assert difference([np.array([10**9])], [np.array([10**9 + 1])])
    assert difference([[expected]], [[expected, expected]])
