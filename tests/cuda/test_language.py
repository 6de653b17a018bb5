"""Products by packed weights and the attention operator on the GPU, against float64."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from tests.backends import test_flash_attention as attention
from tests.backends.test_packed_weights import FORMATS, activations, dense, layer, random_matrix


def launches_of(model):
    return [len(step.launches) for step in model.program.segments[0].steps]


def assert_product(model, weights, rows, tolerance=2e-6):
    x = activations(rows, weights.shape[1])
    assert (np.abs(model(x) + x @ weights.T) <= tolerance * np.abs(x) @ np.abs(weights).T).all()


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("name", FORMATS)
def test_a_product_is_that_of_the_decoded_weights(name, gpu):
    matrix, weights = random_matrix(name, 70, 300)
    model = layer(matrix, "cuda")
    assert launches_of(model) == [2]
    for rows in (1, 8, 9, 37, 0):
        assert_product(model, weights, rows)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    ("rows", "shape", "level"),
    [(1, (4300, 33), 3), (2, (9, 140_000), 3), (20, (3, 64), 3), (20, (40, 1024), 3), (3, (70, 70), 1)],
    ids=["wide", "long", "too thin for tiles", "split-K", "not in panels"],
)
def test_a_product_of_a_known_shape(rows, shape, level, gpu):
    (matrix, weights), x = random_matrix("q5_1", *shape), graph.Var("x", type=graph.f32[rows, shape[1]])
    model = baton.compile(graph.Module.of([x], ops.negative(dense(x, matrix))), "cuda", opt_level=level)
    assert_product(model, weights, rows)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("precision", "instruction"), [("fp16", "_f16"), ("int8", "multiply_tf32")])
def test_a_precision_puts_many_rows_on_tensor_cores(precision, instruction, gpu):
    matrix, weights = random_matrix("q4_k", 70, 300)
    model = layer(matrix, "cuda", precision=precision)
    assert instruction in model.program.device.source
    assert_product(model, weights, 1)
    assert_product(model, weights, 37, tolerance=2**-10)  # Each operand is rounded to 11 bits.


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("name", attention.CASES)
def test_any_number_of_queries_and_keys(name, gpu):
    model = attention.compiled(**(case := attention.CASES[name]), target="cuda")
    assert launches_of(model) == [3]
    for queries, keys in [(1, 1), (1, 1100), (4, 40), (5, 5), (37, 130), (2, 0), (9, 0), (0, 3)]:
        given = attention.operands(queries, keys, **case)
        np.testing.assert_allclose(model(*given), attention.by_pytorch(*given, **case), atol=3e-6)


@pytest.mark.parametrize("queries", [2, 40])
def test_a_nan_reaches_only_the_queries_that_see_it(queries, gpu):
    model = attention.compiled(**(case := attention.CASES["causal, grouped"]), target="cuda")
    for spoiled in (1, 2):
        expected = model(*(given := attention.operands(queries, 50, **case)))
        given[spoiled][0, 0, 49], given[spoiled][1, :, 25:], expected[0, -1, :3] = np.nan, np.nan, np.nan
        np.testing.assert_array_equal(model(*given), expected)


def test_positions_and_lengths_far_out_of_range_are_harmless(gpu):
    case = attention.CASES["a window"]
    model, (q, k, v, *_) = attention.compiled(**case, target="cuda"), attention.operands(9, 9, **case)
    for queries in (1, 9):
        assert not model(q[:, :queries], k, v, [-(2**63), 2**63 - 1], [2**63 - 1, 2**63 - 1]).any()
        assert not model(q[:, :queries], k, v, [0, 0], [-(2**63), -1]).any()
        assert not model(
            q[:, :queries], k, v, [79, 200], [2, 0]
        ).any()  # The window starts after the last key.


def test_many_equal_weights_add_up_and_need_no_memory_for_scores(gpu):
    model, keys = attention.compiled((1, 1), 2, target="cuda"), 1 << 14
    k, v = np.zeros((1, 1, keys, 2), np.float32), np.full((1, 1, keys, 2), 0.1, np.float32)
    np.testing.assert_allclose(model(np.ones((1, 5, 1, 2), np.float32), k, v, [0], [keys]), 0.1, rtol=1e-6)
    assert model.machine.segments[0]._memory.size < k.nbytes + v.nbytes + 8192
