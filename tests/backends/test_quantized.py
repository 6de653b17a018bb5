"""Statically quantised products. With scales that are powers of two, every order of summing is exact."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import dtype_of, float32, int32
from baton.base.steps import CompilerPart, watching
from baton.graph import i8, u8
from tests.support import assert_same, runnable_targets

RANDOM = np.random.default_rng(0)
IS_X86 = CpuTarget.host(1).is_x86


def any_of(dtype, *shape):
    return RANDOM.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)


def dequantized(x, zero, scale):
    x, zero = (ops.cast(y, dtype=float32) for y in (x, graph.constant(zero, x.dtype)))
    return ops.multiply(ops.subtract(x, zero), graph.constant(scale, float32))


def check(build, *types, target="cpu"):
    """Gives the steps that the compiler took."""
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    module, inputs = graph.Module.of(params, build(*params)), [any_of(t.dtype, *t.shape) for t in types]
    with watching() as steps:
        model = baton.compile(module, target)
    assert_same(model(*inputs), baton.compile(module, "reference")(*inputs))
    return steps


@pytest.mark.sampled(every=2, per="kind")
@pytest.mark.parametrize("target", runnable_targets()[:2])
@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (24, 2)])
@pytest.mark.parametrize(("kind", "zero", "weight_zero"), [(u8, 131, 0), (i8, -7, 0), (u8, 0, 5)])
def test_a_convolution_between_quantised_tensors(kind, zero, weight_zero, channels, groups, target):
    def build(x):
        w = graph.constant(any_of(i8.dtype, 20, channels // groups, 3, 3))
        w = dequantized(w, weight_zero, 2.0 ** RANDOM.integers(-9, -6, (20, 1, 1, 1)))
        y = ops.conv(dequantized(x, zero, 0.25), w, padding=((1, 2), (1, 0)), groups=groups)
        y = ops.add(y, graph.constant(RANDOM.integers(-9, 9, (20, 1, 1)), float32))
        return ops.cast(ops.add(ops.rint(ops.divide(y, 8.0)), 3.0), dtype=kind.dtype)

    steps = check(build, kind[2, channels, 5, 6], target=target)
    assert (
        {CompilerPart("rule", "multiply_integers"), CompilerPart("rule", "divide_the_scale")} <= set(steps)
    ) == IS_X86


@pytest.mark.parametrize(("scale_shape", "is_integer"), [((), IS_X86), ((7, 1), IS_X86), ((1, 12), False)])
def test_a_scale_comes_out_of_a_sum_only_if_its_terms_share_it(scale_shape, is_integer):
    def build(x):
        scale = 2.0 ** RANDOM.integers(-3, 0, scale_shape)
        return ops.dense(
            dequantized(x, 9, 0.5), dequantized(graph.constant(any_of(u8.dtype, 7, 12)), 128, scale)
        )

    assert (CompilerPart("rule", "multiply_integers") in check(build, u8[2, 3, 12])) == is_integer


@pytest.mark.parametrize("scale", [np.inf, -0.5, 0.0])
def test_an_odd_scale_is_applied_as_written(scale):
    def build(x):
        return ops.matmul(
            dequantized(x, 9, scale), dequantized(graph.constant(any_of(i8.dtype, 8, 5)), 0, 0.5)
        )

    assert CompilerPart("rule", "multiply_integers") not in check(build, u8[3, 8])


@pytest.mark.parametrize("kind", [u8, i8])
def test_padding_stands_for_a_zero_point_that_comes_at_run_time(kind):
    def build(x, zero):
        centred = ops.subtract(*(ops.cast(y, dtype=int32) for y in (x, zero)))
        return ops.conv(centred, graph.constant(any_of(i8.dtype, 5, 8, 3), int32), padding=((2, 1),))

    check(build, kind[1, 8, 9], kind[()])


@pytest.mark.sampled(every=2, per="to")
@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("to", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_vector_of_floats_saturates(source, to, target):
    limits = np.iinfo(to)
    ends = np.array([limits.min, limits.max, 0, -1, 2**31, 2**63], source)
    near = [
        ends,
        np.nextafter(ends, ends * 2 + 1),
        np.nextafter(ends, ends / 2 - 1),
        [np.inf, -np.inf, np.nan],
    ]
    x = np.concatenate(near, dtype=source)
    clamped = [min(max(value, limits.min), limits.max) if value == value else 0 for value in x.tolist()]
    param = graph.Var("x", type=graph.TensorType(x.shape, dtype_of(source)))
    model = baton.compile(graph.Module.of([param], ops.cast(param, dtype=dtype_of(to))), target)
    assert model(x).tolist() == list(map(int, clamped))
