"""Lowered tensor expressions give NumPy's answers."""

import numpy as np
import pytest

from baton import loops, scalar, tensor
from baton.base.dtype import int32
from baton.base.errors import ShapeError
from baton.scalar import Var
from baton.tensor import compute, lower, max_over, placeholder, sum_over

n, m = Var("n"), Var("m")
x = placeholder([n, m], int32)
DATA = np.random.default_rng(0).permutation(12).astype(np.int32).reshape(3, 4) - 6


def assert_gives(y, expected, data=DATA, **options):
    kernel = lower([x, y], **options)
    loops.verify(kernel)
    result = np.full(np.shape(expected), 99, y.dtype.numpy)
    loops.run(kernel, [data, result])
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("in_place", [True, False])
def test_reductions_nest_and_feed_later_stages(in_place):
    peak = compute([n], lambda i: max_over(m, lambda r: x[i, r]))
    y = compute([m], lambda j: sum_over(n, lambda r: (x[r, j] - peak[r]) * sum_over(m, lambda k: x[r, k])))
    expected = ((DATA - DATA.max(1, keepdims=True)) * DATA.sum(1, keepdims=True)).sum(0)
    assert_gives(y, expected, in_place=in_place)


@pytest.mark.parametrize(
    ("fold", "identity"), [(sum_over, 0), (tensor.product_over, 1), (max_over, -(2**31))]
)
def test_an_empty_reduction_is_its_identity(fold, identity):
    assert_gives(compute([n], lambda i: fold(m, lambda r: x[i, r])), [identity] * 3, DATA[:, :0])


def test_a_reducer_folds_several_values_together():
    def larger(totals, items):
        return [scalar.select(items[0] > totals[0], new, old) for old, new in zip(totals, items, strict=True)]

    argmax = tensor.reducer("argmax", larger, [scalar.const(-99, int32), scalar.const(0, int32)])
    y = compute([n], lambda i: tensor.reduce_over(argmax, m, lambda r: (x[i, r], r.cast(int32)))[1])
    assert_gives(y, DATA.argmax(1))


def test_a_procedure_runs_between_its_sources_and_its_readers():
    squares, totals = compute(x.shape, lambda i, j: x[i, j] * x[i, j]), placeholder(x.shape, int32)

    def scan(b):
        with b.grid(x.shape) as (i, j):
            b.store(totals[i, j], squares[i, j] + scalar.select(j > 0, totals[i, j - 1], 0))

    tensor.procedure([totals], scan)
    assert_gives(compute([m, n], lambda j, i: totals[i, j]), (DATA**2).cumsum(1).T)


def test_a_long_chain_of_stages_needs_no_recursion():
    y = x
    for _ in range(1200):
        y = compute(x.shape, lambda i, j, y=y: y[i, j] + 1)
    assert_gives(y, [[1201]], np.ones((1, 1), np.int32))


def test_an_input_must_be_a_parameter():
    with pytest.raises(ShapeError, match=r"main needs x: i32\[n, m\], which is not among its parameters"):
        lower([compute([n], lambda i: x[i, 0])])
