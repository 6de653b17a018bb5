"""A kernel script gives the same answer as Python on NumPy arrays, and as loops on tensors."""

import math

import numpy as np
import pytest

import baton
from baton import loops, tensor
from baton.base.dtype import dtype_of, int32
from baton.tensor.script import allocate, cast, const_range, output, parallel, script


def by_loops(function, *args):
    params = {
        id(x): tensor.placeholder(x.shape, dtype_of(x.dtype)) for x in args if isinstance(x, np.ndarray)
    }
    result = function(*(params.get(id(x), x) for x in args))
    outputs = list(result) if isinstance(result, tuple) else [result]
    kernel = tensor.lower([*params.values(), *outputs])
    loops.verify(kernel, accesses=False)
    arrays = [np.empty(y.shape, y.dtype.numpy) for y in outputs]
    loops.run(kernel, [*(x for x in args if id(x) in params), *arrays])
    return tuple(arrays) if isinstance(result, tuple) else arrays[0]


def both_ways(function, *args):
    return function(*args), by_loops(function, *args)


@script
def swap(row, i, j):
    row[i], row[j] = row[j], row[i]


@script
def insertion_sort(x):
    y = output(x.shape, x.dtype)
    for r in parallel(x.shape[0]):
        row = allocate(x.shape[1:], x.dtype)
        for i in range(x.shape[1]):
            row[i] = x[r, i]
            j = i
            while j > 0 and row[j - 1] > row[j]:
                swap(row, j, j - 1)
                j -= 1
        for i in range(x.shape[1] - 1, -1, -1):
            y[r, i] = row[i]
    return y


def test_while_loops_local_buffers_and_calls():
    x = np.random.default_rng(0).normal(size=(3, 9)).astype("float32")
    for result in both_ways(insertion_sort, x):
        np.testing.assert_array_equal(result, np.sort(x))


def test_a_variable_takes_the_type_that_it_needs():
    @script
    def total(x):
        y = output((1,), x.dtype)
        running = 0
        for i in range(len(x)):
            running += math.sqrt(x[i])
        y[0] = running
        return y

    x = np.array([1e20, 2.0, 3.0])
    for result in both_ways(total, x):
        assert result[0] == pytest.approx(np.sqrt(x).sum(), rel=1e-15)


def test_a_name_from_both_branches_lives_on():
    @script
    def classify(x):
        y, count = output(x.shape, int32), output((), int32)
        count[()] = 0
        for i in range(len(x)):
            if 0 < x[i] <= 1:
                kind = 1
            elif x[i] > 1 or x[-1] == x[i]:
                kind = 2
                count[()] += cast(1, int32)
            else:
                kind = 0
            y[i] = kind
        return y, count

    for kinds, count in both_ways(classify, np.array([0.5, 3, -1, -2], "float32")):
        assert (kinds.tolist(), count) == ([1, 2, 0, 2], 2)


def test_a_branch_that_assigns_twice_does_not_lose_an_earlier_branchs_value():
    @script
    def latest(x):
        y = output((), int32)
        if x[0] > 0:
            kind = 1
        if x[1] > 0:
            kind = 2
            kind += 1
        y[()] = kind
        return y

    assert [int(y) for y in both_ways(latest, np.array([1, 0]))] == [1, 1]
    assert [int(y) for y in both_ways(latest, np.array([1, 1]))] == [3, 3]


def test_a_known_branch_or_loop_runs_while_compiling():
    @script
    def weighted(x, weights):
        y = output(x.shape, x.dtype)
        for i in range(len(x)):
            for k in const_range(len(weights)):
                if k == 0:
                    y[i] = 0
                term = weights[k + 1] if k + 1 < len(weights) else 1 / 2
                y[i] += term * x[i]
        return y

    for result in both_ways(weighted, np.array([1, 2], "float32"), [9, 2, 3]):
        assert result.tolist() == [5.5, 11]


@script
def breaks(x):
    for _ in range(3):
        break


@script
def writes_input(x):
    x[0] = 1


@script
def leaks(x):
    for i in range(3):
        last = x[i]
    return last


@script
def misspelt(x):
    return x.shap


@pytest.mark.parametrize(
    ("function", "message", "marked"),
    [
        (breaks, "cannot contain Python's Break", "break"),
        (writes_input, "cannot write to the input", "x[0] = 1"),
        (leaks, "inside a loop that has ended", "last"),
        (misspelt, "no attribute 'shap'", "x.shap"),
    ],
)
def test_a_fault_has_a_caret_under_it(function, message, marked):
    with pytest.raises(baton.BatonError, match=message) as caught:
        function(tensor.placeholder([3]))
    _, text, carets = caught.value.span.excerpt()
    assert text[carets.index("^") : len(carets)] == marked
