"""Models with many symbolic extents get small types, right answers and work in proportion to their size."""

import functools
import itertools

import numpy as np
import onnxruntime
import pytest

import baton
from baton import graph, ops, scalar, tensor
from baton.compiler.broadcast_extents import name_broadcast_extents
from baton.frontends.onnx import import_model
from baton.graph import f32
from baton.scalar import Var
from baton.tensor.broadcast import broadcast_shapes
from benchmarks import scaling
from fuzz.growth import calls_made_by

N = graph.symbol("n")


def size_of_slices(*slices):
    return functools.reduce(lambda extent, bounds: ops.slice_bounds(extent, *bounds)[1], slices, N)


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([(1, -1)] * 2, "max(n - 4, 0)"),
        ([(1, -1)] * 100, "max(n - 200, 0)"),
        ([(2, None), (None, -3)], "max(n - 5, 0)"),
        ([(None, 100), (None, 50), (None, 70)], "min(n, 50)"),
        ([(-100, None), (-50, None)], "min(n, 50)"),
        ([(None, None, 2)] * 5, "(n + 31) // 32"),
        ([(1, -1, 2)] * 3, "max((n + 1) // 8 - 1, 0)"),
        ([(-2, 0, -1)] * 2, "max(n - 4, 0)"),
    ],
)
def test_slices_of_slices_have_a_flat_size(slices, expected):
    assert str(size_of_slices(*slices)) == expected


def test_a_slice_of_a_slice_has_the_size_that_python_gives():
    slices = list(itertools.product([None, 2, -3], [None, 4, -1], [1, 2, -1]))
    for first, second in itertools.product(slices, repeat=2):
        size = size_of_slices(first, second)
        for n in range(9):
            assert scalar.evaluate(size, {N: n}) == len(range(n)[slice(*first)][slice(*second)])


def test_cropped_residuals_keep_an_affine_length():
    assert str(import_model(scaling.cropped_blocks(30))["main"].body.type).count("f32[1, 8, t - 60]") == 1


def test_a_small_broadcast_does_not_depend_on_the_order_of_its_operands():
    shapes = [(N,), (graph.symbol("m"),), (scalar.maximum(N - 2, 0),)]
    assert len({broadcast_shapes(*order) for order in itertools.permutations(shapes)}) == 1


def test_each_operand_adds_one_link_to_a_long_broadcast():
    symbols = [Var("n") for _ in range(200)]
    (extent,) = broadcast_shapes(*[(n,) for n in reversed(symbols)])
    assert len(list(scalar.walk(extent))) == 2 * len(symbols) - 1
    assert broadcast_shapes((extent,), (symbols[77],)) == (extent,)


def nest(depth):
    return functools.reduce(lambda n, _: scalar.maximum(n * 2 // 3, 5) + 1, range(depth), N)


@pytest.mark.parametrize(
    "extent_of",
    [
        nest,
        lambda count: sum(Var("n") for _ in range(count)),
        lambda count: broadcast_shapes(*[(Var("n"),) for _ in range(count)])[0],
    ],
    ids=["nest", "sum", "broadcast"],
)
def test_a_kernel_is_the_same_wherever_it_is_in_the_model(extent_of):
    def named(count):
        x = tensor.placeholder([extent := extent_of(count)])
        kernel, values = name_broadcast_extents(tensor.lower([x, tensor.compute(x.shape, lambda i: -x[i])]))
        assert scalar.substitute(kernel.buffers[0].shape[0], values) is extent
        return kernel

    assert str(named(20)) == str(named(200)) and len(named(20).scalars) == 1


def lengths(name, count):
    """Input shapes for one of the benchmark's models."""
    match name:
        case "ragged_concat":
            return [(4, k * 5 % 23) for k in range(count)]
        case "unnamed_sums":
            return [(37 if k % 3 == 2 else 1,) for k in range(count + 1)]
        case "ragged_split":
            return [(1, 8, 100), *((1, 8, 1 + k * 3) for k in range(count))]
    return [(1, 8, 301)]


SIZES = {"ragged_concat": 18, "unnamed_sums": 3, "ragged_split": 5, "pools": 5, "slices": 8, "u_nets": 1}


@pytest.mark.parametrize("name", scaling.MODELS)
def test_the_models_of_the_benchmark_agree_with_onnx_runtime(name):
    model, rng = scaling.MODELS[name][0](count := SIZES.get(name, 2)), np.random.default_rng(0)
    inputs = {f"x{k}": rng.random(shape, np.float32) for k, shape in enumerate(lengths(name, count))}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(baton.compile(model)(*inputs.values()), expected, rtol=1e-4, atol=1e-5)


def test_extents_that_do_not_broadcast_are_refused_when_the_model_runs():
    model = baton.compile(scaling.unnamed_sums(3))
    assert model(*(np.ones(n, np.float32) for n in (1, 0, 1, 0))).shape == (0,)
    with pytest.raises(baton.BatonError, match=r"do not broadcast"):
        model(*(np.ones(n, np.float32) for n in (1, 3, 1, 2)))


def test_a_prologue_with_many_extents_computes_and_checks_each():
    """There are more than it keeps in registers."""
    xs = [graph.Var(f"x{k}", type=f32[f"n{k}"]) for k in range(100)]
    total = sum(x.shape[0] for x in xs)
    y = ops.broadcast_to(ops.reshape(xs[-1], shape=[1]), shape=[total // 3 + xs[70].shape[0]])
    model = baton.compile(graph.Module.of(xs, y))
    inputs = [np.full(n, 2, np.float32) for n in [*range(99), 1]]
    np.testing.assert_array_equal(model(*inputs), np.full((sum(range(99)) + 1) // 3 + 70, 2))
    with pytest.raises(baton.BatonError, match="elements"):
        model(*inputs[:-1], np.zeros(2, np.float32))


def test_a_wide_concatenation_is_cut_into_tiers():
    model = baton.compile(scaling.ragged_concat(18))
    assert [step.kernel for step in model.program.segments[0].steps] == ["concatenate"] * 3


@pytest.mark.parametrize("name", ["cropped_blocks", "ragged_concat", "unnamed_sums", "strided_slices"])
def test_the_work_of_typing_a_model_grows_in_proportion_to_its_size(name):
    models = [scaling.MODELS[name][0](count) for count in (1, 40, 200)]
    for number, model in enumerate(models):  # New symbols, or one model would find the types of another.
        for dim in (dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim if dim.dim_param):
            dim.dim_param += f"_{name}_{number}"
    _, few, many = (calls_made_by(functools.partial(import_model, model)) for model in models)
    assert many < few * 5 * 1.2
