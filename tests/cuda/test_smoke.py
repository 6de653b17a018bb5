"""The first tests on a GPU. Each adds one mechanism to those before it, so a failure names its cause."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f16, f32
from baton.runtime.cuda.arrays import DeviceArray

# Sums of products of small whole numbers are exact in every type and in every order.
X, Y = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype("float32")


def compiled(build, *types):
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    return baton.compile(graph.Module.of(params, build(*params)), "cuda")


def test_an_array_goes_to_the_device_and_back(gpu):
    assert np.array_equal(DeviceArray.of(X).numpy(), X)


def test_a_kernel_is_launched_and_then_replayed_as_a_graph(gpu):
    model = compiled(ops.add, f32[64, 64], f32[64, 64])
    for x in (X, 2 * X, 3 * X):
        assert np.array_equal(model(x, Y), x + Y)


def test_a_warp_sums_a_row_by_shuffles(gpu):
    model = compiled(lambda x: ops.reduce_sum(x, axes=(1,)), f32[64, 64])
    assert "shuffle(" in model.program.device.source
    assert np.array_equal(model(X), X.sum(1))


@pytest.mark.parametrize(("type", "instruction"), [(f32, "copy_async("), (f16, "multiply_")])
def test_a_block_multiplies_tiles(type, instruction, gpu):
    model = compiled(ops.matmul, type[64, 64], type[64, 64])
    assert instruction in model.program.device.source
    dtype = model.inputs[0].dtype
    assert np.array_equal(model(X.astype(dtype), Y.astype(dtype)), X @ Y)
