import numpy as np

import baton
from baton import graph, ops


def test_tanh_is_within_a_few_units_in_the_last_place():
    x = graph.Var("x", type=graph.f32["n"])
    magnitudes = np.concatenate([np.geomspace(1e-40, 1e38, 5000), np.linspace(0, 10, 50_000), [np.inf]])
    values = np.concatenate([magnitudes, -magnitudes]).astype("float32")
    actual = baton.compile(graph.Module.of([x], ops.tanh(x)))(values)
    np.testing.assert_array_max_ulp(actual, np.tanh(values.astype("float64")).astype("float32"), 3)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(values))
