"""Powers, roots and logarithms are exact wherever their results can be represented, which CUDA's are not."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx.parser
import pytest

import baton
from baton import graph, kernels, ops, scalar

FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])


def compiled(op, dtype, operands=1, target="cuda"):
    params = [graph.Var(f"x{i}", type=graph.tensor_type(["n"], dtype)) for i in range(operands)]
    model = baton.compile(graph.Module.of(params, op(*params)), target)
    return lambda *values: model(*(np.array(x, dtype) for x in values))


def can_hold(dtype, value):
    limits = np.finfo(dtype)
    return abs(value) <= float(limits.max) and float(np.array(float(value), dtype)) == value


def assert_within_ulps(actual, expected, ulps):
    """`expected` is more precise. Zeros, their signs, infinities and NaNs must be the same."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        errors = np.abs(actual - expected) / np.spacing(np.abs(rounded))
    is_special = ~np.isfinite(rounded) | (expected == 0)
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    assert (np.signbit(actual) == np.signbit(rounded))[expected == 0].all()
    assert errors[~is_special].max() <= ulps


def test_onnx_raises_an_integer_to_a_whole_float_exactly(gpu):
    pairs = [(x, n) for x in range(-20, 21) for n in range(53) if abs(x) ** n <= 2**53]
    bases, exponents = np.array(pairs).T
    text = '<ir_version: 9, opset_import: ["" : 20]> g (int64[n] x, float[n] e) => (y) { y = Pow(x, e) }'
    model = baton.compile(onnx.parser.parse_model(text), "cuda")
    assert model(bases.copy(), exponents.astype("float32")).tolist() == [x**n for x, n in pairs]


@FLOATS
def test_a_power_that_can_be_represented_is_exact(dtype, gpu):
    roots = [Fraction(x) for x in (2, 3, 5, 7, 10, 19, 255, 1.5, 0.5, 0.375, -2, -3, 2**-12, 3 * 2**15)]
    cases = [
        (root**degree, n / degree, root**n)
        for root, degree, n in itertools.product(roots, (1, 2, 4, 8), range(-60, 61))
        if root > 0 or degree == 1
    ]
    cases += [(2, n, Fraction(2) ** n) for n in range(-1074, 1024)]
    cases = [case for case in cases if all(can_hold(dtype, x) for x in case)]
    bases, exponents, expected = np.array(cases, float).T
    np.testing.assert_array_equal(compiled(ops.power, dtype, 2)(bases, exponents), expected)


@FLOATS
def test_a_power_of_ten_is_the_number_that_is_written_so(dtype, gpu):
    exponents = range(-(most := 37 if dtype == "float32" else 290), most + 1)
    exponents = [n for n in exponents if n != 23]  # That one lies half way between two float64s.
    actual = compiled(ops.power, dtype, 2)([10] * len(exponents), exponents)
    np.testing.assert_array_equal(actual, np.array([float(f"1e{n}") for n in exponents], dtype))


@FLOATS
def test_other_powers_are_as_in_c(dtype, gpu):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    edges = [0, 1, 2, 3, 4, 0.5, 0.25, 1.5, 1e-3, 127, 1025, 2047, 1e9, np.inf, np.nan]
    edges += [
        limits.max,
        limits.tiny,
        limits.smallest_subnormal,
        3 * limits.smallest_subnormal,
        1 + limits.eps,
    ]
    pairs = [*itertools.product([*edges, *(-float(x) for x in edges)], repeat=2)]
    pairs += zip(random.uniform(0, 3, 2000), random.integers(-2100, 2100, 2000) / 4, strict=True)
    x, y = np.array(pairs, dtype).T.copy()
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within_ulps(compiled(ops.power, dtype, 2)(x, y), expected, 4)


@FLOATS
@pytest.mark.parametrize(("op", "in_numpy", "base"), [(ops.log2, np.log2, 2), (ops.log10, np.log10, 10)])
def test_a_logarithm_is_whole_at_a_power_of_its_base(op, in_numpy, base, dtype, gpu):
    limits, logarithm = np.finfo(dtype), compiled(op, dtype)
    least = limits.smallest_subnormal if base == 2 else limits.tiny
    exponents = [n for n in range(-1074, 1024) if float(least) <= Fraction(base) ** n <= float(limits.max)]
    powers = np.array([float(Fraction(base) ** n) for n in exponents], dtype)
    assert logarithm(powers).tolist() == exponents
    # Or a number just above a power would seem to have a digit too few.
    above = np.nextafter(powers, np.inf)
    assert (logarithm(above) >= exponents).all()
    edges = np.array([0, -0.0, -1, np.inf, np.nan, limits.max, 2024 * limits.smallest_subnormal], dtype)
    others = np.concatenate([above, np.nextafter(powers, 0), powers / 3, edges])
    with np.errstate(all="ignore"):
        assert_within_ulps(logarithm(others), in_numpy(others.astype(np.longdouble)), 2)


def calling_c(dtype):
    """A kernel with a row for each function. It calls hypot(3x, 4x)."""
    x, suffix = kernels.placeholder([kernels.Var("n")], dtype), "f" * (dtype == "float32")

    def row(name, *factors):
        def element(i):
            return scalar.Foreign(name + suffix, tuple(x[i] * factor for factor in factors), x.dtype)

        return kernels.compute(x.shape, element, name=name)

    schedule = kernels.Schedule(
        kernels.lower([x, *(rows := [row("exp2", 1), row("cbrt", 1), row("hypot", 3, 4), row("tgamma", 1)])])
    )
    for result in rows:
        schedule.parallel(schedule.loops(result)[0])
    return schedule


@FLOATS
def test_c_functions_in_a_hand_written_kernel_are_exact_too(dtype, gpu):
    x = np.concatenate([np.arange(1, 14), np.arange(-250, 250) ** 3, [0.5, 2.5]]).astype(dtype)
    exp2, cbrt, hypot, gamma = results = [np.empty_like(x) for _ in range(4)]
    kernels.compile(calling_c(dtype), "cuda")(x, *results)
    assert exp2[:13].tolist() == [2**n for n in range(1, 14)]
    assert gamma[:13].tolist() == [math.factorial(n) for n in range(13)]
    assert cbrt[13:-2].tolist() == list(range(-250, 250))
    assert np.array_equal(hypot[:13], 5 * x[:13])
    expected = [
        [function(y) for y in (0.5, 2.5)] for function in (math.exp2, math.cbrt, (5.0).__mul__, math.gamma)
    ]
    assert_within_ulps(np.array(results)[:, -2:], np.array(expected), 10)


@FLOATS
def test_nvrtc_compiles_the_exact_functions(dtype):
    assert "exact_cbrt" in kernels.compile(calling_c(dtype), "cuda -arch=sm_75").cuda_source()
    compiled(lambda x, y: ops.power(ops.log2(x), ops.log10(y)), dtype, 2, "cuda -arch=sm_90")
