import itertools

import numpy as np
import pytest

from baton import graph, ops, scalar
from baton.base.errors import InputError
from baton.graph.operator import requirements_of
from baton.graph.reference import apply_definition, apply_operator

N = graph.symbol("n")
BOUNDS = [None, -(2**63), -5, -2, -1, 0, 1, 3, 2**63 - 1]


def both_ways(op, *values, **attrs):
    """Functions that evaluate a call by its reference and by its definition."""
    bound = op.bind(len(values), attrs)
    return [lambda: apply_operator(op, values, bound), lambda: apply_definition(op, values, bound)]


@pytest.mark.parametrize("step", [1, 2, -1, -3, 2**63 - 1])
def test_slice_bounds_select_what_python_does(step):
    x = graph.Var("x", type=graph.i64[N])
    for start, stop in itertools.product(BOUNDS, BOUNDS):
        first, size = ops.slice_bounds(N, start, stop, step)
        call = ops.slice_(x, starts=[first], sizes=[size], steps=[step])
        for n in (0, 1, 4, 7):
            known = ops.slice_bounds(n, start, stop, step)
            assert known == (scalar.evaluate(first, {N: n}), scalar.evaluate(size, {N: n}))
            assert graph.evaluate(call, {x: np.arange(n), N: n}).tolist() == [*range(n)[start:stop:step]]


def test_slice_bounds_may_be_symbolic_and_negative():
    start, stop = scalar.Var("start", signed=True), scalar.Var("stop", signed=True)
    for step in (2, -2):
        bounds = ops.slice_bounds(N, start, stop, step)
        for a, b in itertools.product(range(-6, 7), repeat=2):
            expected = range(4)[a:b:step]
            found = [scalar.evaluate(e, {N: 4, start: a, stop: b}) for e in bounds]
            assert found == [expected.start, len(expected)]


def test_a_slice_to_the_end_keeps_the_plain_extent():
    assert ops.slice_bounds(N, 0, 2**63 - 1, 1) == (0, N)
    assert ops.slice_bounds(N, -1, -(2**63), -1) == (N - 1, N)
    assert not requirements_of(
        ops.slice_(graph.Var("x", type=graph.f32[N]), starts=[0], sizes=[N], steps=[1])
    )


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_of_any_width_agrees_with_numpy(mode):
    for n, before, after in itertools.product((1, 2, 4), (0, 1, 4, 11), (0, 3, 9)):
        x = np.arange(n)
        for run in both_ways(ops.pad, x, np.array(0), padding=[(before, after)], mode=mode):
            assert run().tolist() == np.pad(x, (before, after), mode).tolist()


def test_concatenating_many_operands_keeps_their_order():
    parts = [np.array([i]) for i in range(1000)]
    for run in both_ways(ops.concatenate, *parts, axis=0):
        assert run().tolist() == list(range(1000))


@pytest.mark.parametrize("index", [np.int64(3), np.int8(-4), np.int64(-(2**63)), np.uint64(2**64 - 1)])
@pytest.mark.parametrize(
    ("op", "attrs"), [(ops.take, {"axis": 0}), (ops.take_along, {"axis": -1}), (ops.gather_nd, {})]
)
def test_an_index_out_of_range_is_shown_as_given(op, attrs, index):
    for run in both_ways(op, np.zeros(3), np.array([index]), **attrs):
        with pytest.raises(InputError, match=f"the index on axis 0 is {index}, outside"):
            run()
