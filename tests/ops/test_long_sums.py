"""The error of a sum does not grow with its length, along any axis and by any template."""

import math

import numpy as np
import pytest

import baton
from baton import graph, ops
from fuzz.terms import LONG_SUMS, OF_LONG_SUMS, long_sum_of


@pytest.mark.parametrize("kind", LONG_SUMS)
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sampled(every=4, per="kind")
def test_a_long_sum_of_nearly_equal_terms(kind, seed):
    long_sum_of(kind, seed, 200_000).check(OF_LONG_SUMS, opt_level=[3, 3, 3, 0][seed % 4], threads=2)


@pytest.mark.parametrize("kind", LONG_SUMS)
def test_the_references_that_fold_constants_are_as_accurate(kind):
    long_sum_of(kind, 1, 100_000).check(OF_LONG_SUMS, target="reference")


def totals_of(x):
    var = graph.Var("x", type=graph.tensor_type(x.shape, x.dtype))
    results = [
        ops.reduce_sum(var, axes=[0]),
        ops.reduce_sum(var, axes=[0, 1]),
        ops.cumulative_sum(var, axis=0),
    ]
    columns, whole, running = baton.compile(graph.Module.of([var], results))(x)
    return columns[0], whole / x.shape[1], running[-1, 0]


def test_float64_is_compensated_too():
    np.testing.assert_allclose(totals_of(np.full((300_000, 8), 0.1)), math.fsum([0.1] * 300_000), rtol=4e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_infinite_term_stays_infinite(dtype):
    x = np.ones((5000, 8), dtype)
    x[7, 0] = np.inf
    assert totals_of(x) == (np.inf,) * 3
