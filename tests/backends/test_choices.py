"""A choice between a float and a constant, of the result of another. LLVM would merge the two wrongly."""

import itertools

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base.dtype import dtype_of
from tests.emulation.emulator import CPUS, emulate

VALUES = [np.nan, -0.0, 0.0, -1, 1, 0.5, 2, np.inf, -np.inf]
CHOICES = {
    "maximum": (ops.maximum, lambda y, c: np.where(c > y, c, y)),
    "minimum": (ops.minimum, lambda y, c: np.where(c < y, c, y)),
    "maximum with": (lambda y, c: ops.maximum(c, y), lambda y, c: np.where(y <= c, c, y)),
    "if above": (lambda y, c: ops.where(ops.less(c, y), y, c), lambda y, c: np.where(c < y, y, c)),
    "if below": (lambda y, c: ops.where(ops.less(y, c), y, c), lambda y, c: np.where(y < c, y, c)),
}


@pytest.fixture(autouse=True, params=["host", "aarch64"])
def cpu(request, monkeypatch):
    if request.param in CPUS:
        emulate(CPUS[request.param], monkeypatch)


@pytest.mark.parametrize("length", [1, 37])
@pytest.mark.parametrize("bound", [0.0, 1.0])
def test_each_choice_keeps_its_own_way_with_nan_and_zero(bound, length):
    pairs = list(itertools.product(CHOICES, repeat=2))
    params = [graph.Var(f"x{i}", type=graph.f32[length]) for i in range(len(pairs))]
    outputs = [
        CHOICES[outer][0](CHOICES[inner][0](x, bound), bound)
        for x, (inner, outer) in zip(params, pairs, strict=True)
    ]
    model, c = baton.compile(graph.Module.of(params, outputs)), np.float32(bound)
    for first in range(len(VALUES)):
        x = np.resize(np.roll(np.float32(VALUES), first), length)
        for (inner, outer), actual in zip(pairs, model(*[x] * len(pairs)), strict=True):
            expected = CHOICES[outer][1](CHOICES[inner][1](x, c), c)
            assert repr(actual.tolist()) == repr(expected.tolist()), (inner, outer)


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64", "int32"])
def test_a_rectified_nan_is_cast_to_zero(dtype):
    x = graph.Var("x", type=graph.f32[2])
    model = baton.compile(graph.Module.of([x], ops.cast(ops.relu(x), dtype=dtype_of(dtype))))
    assert model(np.float32([np.nan, 3])).tolist() == [0, 3]


def test_a_signalling_nan_is_replaced_like_any_other():
    x = graph.Var("x", type=graph.f32[1])
    outputs = [CHOICES["if above"][0](x, 2.0), ops.cast(x, dtype=dtype_of("uint8"))]
    model = baton.compile(graph.Module.of([x], outputs))
    assert [y.item() for y in model(np.uint32([0x7FA00000]).view("float32"))] == [2, 0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_choice_in_another_float_passes_nan_on_to_a_cast(dtype):
    x = graph.Var("x", type=graph.TensorType((1,), dtype_of(dtype)))
    raised = [ops.where(ops.less(x, bound), bound, x) for bound in (0.0, 1.0, 255.0)]
    for y in raised:
        model = baton.compile(graph.Module.of([x], ops.cast(y, dtype=dtype_of("uint8"))))
        assert model(np.array([np.nan], x.dtype.numpy)).tolist() == [0]
