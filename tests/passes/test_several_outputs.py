"""`join_shared_values`: which groups store a value on the way, and that each of their outputs is right."""

import random
from dataclasses import replace

import numpy as np
import pytest

import baton
from baton import ops
from baton.graph import Module, f32, i64, tensor_type
from baton.graph.module import OVERWRITES
from tests.passes.graphs import kernels, module_of, var, weights
from tests.support import assert_same


def assert_right(*results):
    module, rng = module_of(*results), np.random.default_rng(0)
    shapes = [[n if isinstance(n, int) else 9 for n in x.shape] for x in module.main.params]
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    assert_same(baton.compile(module)(*inputs), baton.compile(module, "reference")(*inputs))


def row_sum(x):
    return ops.reduce_sum(x, axes=(-1,), keepdims=True)


def saved_linear(x):
    y = ops.add(ops.matmul(x, var(f32[40, 24], "w")), var(f32[24], "bias"))
    return y, ops.tanh(y)


def saved_norm(x):
    centred = ops.subtract(x, ops.divide(row_sum(x), 40))
    scale = ops.sqrt(row_sum(ops.multiply(centred, centred)))
    return ops.divide(centred, scale), centred, scale


def moments(g):
    first, second = ops.add(var(g.type, "m"), g), ops.multiply(var(g.type, "v"), g)
    return ops.subtract(var(g.type, "p"), ops.multiply(first, second)), first, second


@pytest.mark.parametrize("rows", [33, "n"])
@pytest.mark.parametrize("build", [saved_linear, saved_norm, moments])
def test_values_that_are_saved_on_the_way_take_no_further_kernel(build, rows):
    results = build(var(f32[rows, 40]))
    assert len(kernels(*results)) == 1
    assert_right(*results)


def test_a_convolution_stores_its_result_before_and_after_the_activation():
    y = ops.conv(var(f32[1, 16, 6, 6]), weights(16, 16, 1, 1))
    results = ops.to_blocks(y, block=8), ops.to_blocks(ops.tanh(y), block=8)
    assert [x for x in kernels(*results) if "tanh" in x] == ["blocked_conv tanh"]
    assert_right(*results)


def read_by_a_product_first(x):
    y = ops.exp(x)
    return (ops.multiply(y, ops.matmul(y, weights(40, 40))),)


def read_through_a_transpose(x):
    y = ops.exp(x)
    return y, ops.tanh(ops.transpose(y, axes=(1, 0)))


def summed_down_its_columns(x):
    y = ops.exp(x)
    return y, ops.reduce_sum(y, axes=(0,), keepdims=True)


def a_sum_of_columns(x):
    y = ops.reduce_sum(ops.exp(x), axes=(0,), keepdims=False)
    return y, ops.tanh(y)


def read_under_a_broadcast(x):
    small = ops.exp(var(f32[40], "small"))
    y = ops.multiply(x, small)
    return y, ops.add(y, small)


def summed_after_a_product(x):
    y = ops.matmul(x, weights(40, 40))
    return y, row_sum(y)


@pytest.mark.parametrize(
    "build",
    [
        read_by_a_product_first,
        read_through_a_transpose,
        summed_down_its_columns,
        a_sum_of_columns,
        read_under_a_broadcast,
        summed_after_a_product,
    ],
)
def test_a_value_keeps_its_own_kernel_when_it_is(build):
    results = build(var(f32[40, 40]))
    assert len(kernels(*results)) == 2


def test_a_few_long_rows_are_left_to_loops_that_threads_can_share():
    assert len(kernels(*saved_norm(var(f32[1, 40000])))) == 3


@pytest.mark.parametrize("shape", [(), (0, 40), (9, 0)])
def test_a_sweep_over_one_element_or_none(shape):
    assert_right(*moments(var(tensor_type(shape, "float32"))))


def overwriting(inputs, *results):
    main = module_of(*results).main
    return baton.compile(Module({"main": replace(main, attrs=main.attrs | {OVERWRITES: inputs})}))


def test_one_kernel_overwrites_several_inputs():
    model = overwriting([(0, "p"), (1, "m"), (2, "v")], *moments(var(f32[50], "g")))
    given = {name: np.full(50, value, np.float32) for name, value in zip("pmvg", (30, 1, 2, 3), strict=True)}
    model.run(given)
    assert len(model.program.segments[0].steps) == 1
    assert [set(given[name]) for name in "pmvg"] == [{6}, {4}, {6}, {3}]


def test_an_input_is_left_alone_when_another_result_of_its_kernel_fails():
    following, positions = ops.add(var(i64[64], "p"), 1), np.arange(64)
    model = overwriting([(0, "p")], following, ops.in_bounds(following, limit=5, what="the position"))
    with pytest.raises(baton.InputError, match="the position"):
        model(positions)
    assert positions.tolist() == list(range(64))


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_that_return_most_of_their_values(seed):
    rng = random.Random(seed)
    values = [var(f32[rng.choice([9, "n"]), 24])]
    steps = [
        lambda x, _: ops.tanh(x),
        ops.add,
        lambda x, y: ops.multiply(x, ops.tanh(y)),
        lambda x, _: ops.divide(row_sum(x), 24),
        lambda x, y: ops.subtract(x, ops.reduce_max(y, axes=(rng.randrange(2),), keepdims=True)),
        lambda x, _: ops.divide(ops.matmul(ops.add(x, values[0]), weights(24, 24)), 24),
        lambda x, y: ops.where(ops.less(values[0], 0), x, y),
    ]
    for _ in range(12):
        values.append(rng.choice(steps)(rng.choice(values[-3:]), rng.choice(values)))
    assert_right(*rng.sample(values[1:], 8))
