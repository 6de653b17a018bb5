import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base import numerics
from tests.support import runnable_targets

# The bounds, in units in the last place, that docs/semantics.md states.
FUNCTIONS = {
    ops.exp: (np.exp, 2),
    ops.expm1: (np.expm1, 4),
    ops.tanh: (np.tanh, 3),
    ops.sigmoid: (lambda x: 1 / (1 + np.exp(-np.maximum(x, -87))), 3),
    ops.erf: (numerics.erf, 3),
    ops.log: (np.log, 2),
    ops.log2: (np.log2, 2),
    ops.log1p: (np.log1p, 2),
    ops.sin: (np.sin, 2),
    ops.cos: (np.cos, 2),
}
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 3e38, -3e38, 8, 2.0**-140], "float32")


def arguments():
    """Floats of every exponent, the range where the functions bend, and multiples of a right angle."""
    random = np.random.default_rng(0)
    anything = random.integers(0, 1 << 32, 100_000, dtype="uint32").view("float32")
    parts = [
        SPECIAL,
        anything[~np.isnan(anything)],
        random.normal(0, 3, 200_000),
        np.arange(50_000) * np.pi / 2,
    ]
    return np.concatenate([part.astype("float32") for part in parts])


@pytest.mark.parametrize("target", runnable_targets())
def test_each_function_is_within_its_bound_and_right_at_special_values(target):
    x, values = graph.Var("x", type=graph.f32["n"]), arguments()
    model = baton.compile(graph.Module.of([x], [op(x) for op in FUNCTIONS]), target)
    for (op, (in_numpy, bound)), actual in zip(FUNCTIONS.items(), model(values), strict=True):
        with np.errstate(all="ignore"):
            exact = in_numpy(values.astype("float64"))
            expected = exact.astype("float32")
            errors = np.abs(actual - exact) / np.spacing(np.abs(expected))
        is_special = ~np.isfinite(expected) | (exact == 0)
        np.testing.assert_array_equal(actual[is_special], expected[is_special], op.name)
        assert (np.signbit(actual) == np.signbit(expected))[exact == 0].all(), op
        measured = ~is_special & ((values > -87) | (op is not ops.sigmoid))
        assert errors[measured].max() <= bound, (op, errors[measured].max())


def test_results_that_programs_rely_on_are_exact():
    x = graph.Var("x", type=graph.f32["n"])
    powers = np.arange(-149, 128)
    assert (baton.compile(graph.Module.of([x], ops.log2(x)))((2.0**powers).astype("float32")) == powers).all()
    large = np.array([4.5, 5, 1e9, -4.5, -1e30], "float32")
    assert (baton.compile(graph.Module.of([x], ops.erf(x)))(large) == np.sign(large)).all()


def test_erf_is_all_but_correctly_rounded_where_gelu_cancels_it():
    x, points = graph.Var("x", type=graph.f32["n"]), np.linspace(-6, -2, 10_001, dtype="float32")
    error = baton.compile(graph.Module.of([x], ops.erf(x)))(points) - numerics.erf(points.astype("float64"))
    assert np.abs(error).max() < 0.75 * 2.0**-24
