"""Packed weights, attention and a whole decoder on the GPU, against float64."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from tests.backends import test_flash_attention as attention
from tests.backends.test_packed_weights import FORMATS, activations, dense, layer, random_matrix


def assert_product(model, weights, rows, tolerance=2e-6):
    x = activations(rows, weights.shape[1])
    assert (np.abs(model(x) + x @ weights.T) <= tolerance * np.abs(x) @ np.abs(weights).T).all()


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("name", FORMATS)
def test_a_product_is_that_of_the_decoded_weights(name, gpu):
    matrix, weights = random_matrix(name, 70, 300)
    model = layer(matrix, "cuda")
    assert [len(step.launches) for step in model.program.segments[0].steps] == [2]
    for rows in (1, 8, 9, 37, 0):
        assert_product(model, weights, rows)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("name", attention.CASES)
def test_any_number_of_queries_and_keys(name, gpu):
    model = attention.compiled(**(case := attention.CASES[name]), target="cuda")
    assert [len(step.launches) for step in model.program.segments[0].steps] == [3]
    for queries, keys in [(1, 1), (1, 1100), (4, 40), (5, 5), (37, 130), (2, 0), (9, 0), (0, 3)]:
        given = attention.operands(queries, keys, **case)
        np.testing.assert_allclose(model(*given), attention.by_pytorch(*given, **case), atol=3e-6)
