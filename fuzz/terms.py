"""Sums that are long, or have outliers among their operands, judged against each output's own terms.

The oracle is the same operator on float64, and on the operands' magnitudes for the size of the terms. NaNs
and infinities must be exactly where it has them.
"""

import math
import random
from dataclasses import dataclass
from unittest import mock

import numpy as np

import baton
from baton import graph, ops
from fuzz.targets import runnable_targets

OF_OWN_TERMS = 1e-4
"""What docs/semantics.md promises of any algorithm."""

OF_LONG_SUMS = 2e-5
"""Adding a thousand equal float32s one after another can lose about this much, and no sum may lose more."""


@dataclass
class Sum:
    """A function of graph values whose results are sums. All but its first operand may be constants."""

    name: str
    function: object
    operands: list
    are_constants: bool = True
    is_symbolic: bool = False

    def _module(self, operands, are_constants):
        x = operands[0]
        shape = [graph.symbol(f"n{i}") if self.is_symbolic and n > 100 else n for i, n in enumerate(x.shape)]
        params = [graph.Var("x", type=graph.tensor_type(shape, x.dtype))]
        if are_constants:
            return graph.Module.of(params, self.function(*params, *map(graph.constant, operands[1:])))
        params += [
            graph.Var(f"w{i}", type=graph.tensor_type(w.shape, w.dtype)) for i, w in enumerate(operands[1:])
        ]
        return graph.Module.of(params, self.function(*params))

    def _in_float64(self, change):
        operands = [change(x.astype(np.float64)) for x in self.operands]
        return baton.compile(self._module(operands, False), "reference")(*operands)

    def check(self, tolerance, **options):
        model = baton.compile(self._module(self.operands, self.are_constants), **options)
        actual = model(*self.operands[: 1 if self.are_constants else None]).astype(np.float64)
        expected, terms = self._in_float64(np.positive), self._in_float64(np.abs)
        what = f"{self.name} of {[x.shape for x in self.operands]} with {options}"
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite], what)
        errors, terms = np.abs(actual[is_finite] - expected[is_finite]), terms[is_finite]
        wrong = ~(errors <= tolerance * terms)
        assert not wrong.any(), f"{what}: an error of {errors[wrong][0]} in terms of {terms[wrong][0]}"


def flat(rng, *shape):
    """Nearly equal values, whose roundings all go the same way."""
    return (rng.choice([0.7, 0.1, 3.3]) + rng.choice([0, 0.02]) * rng.random(shape)).astype(np.float32)


def _reduction(rng, n):
    shape, axes = (
        [(n,), (n, 3), (3, n), (n // 16, 40), (n // 9, 3, 3), (2, n // 70, 2, 70)][rng.integers(6)],
        [],
    )
    for axis, extent in enumerate(shape):
        axes += [axis] * bool(extent > 100 or rng.integers(2))
    op = [ops.reduce_sum, ops.reduce_mean][rng.integers(2)]
    return lambda x: op(x, axes=axes), [flat(rng, *shape)]


def _pool(rng, n):
    side = math.isqrt(n)
    x = flat(rng, 1, rng.choice([1, 16]), side, side)
    if rng.integers(2):
        return lambda x: ops.adaptive_average_pool(x, sizes=(1, 1 + side % 3)), [x]
    return lambda x: ops.average_pool(x, size=(side // 2, side), strides=(side // 2, 1)), [x]


def _scan(rng, n):
    axis, reverse = int(rng.integers(2)), bool(rng.integers(2))
    return lambda x: ops.cumulative_sum(x, axis=axis, reverse=reverse), [flat(rng, *[(n, 2), (2, n)][axis])]


def _scatter(rng, n):
    places, empty = graph.constant(rng.integers(0, 2, n)), np.zeros(2)

    def histogram(x):
        return ops.scatter_elements(graph.constant(empty, x.dtype), places, x, axis=0, reduction="add")

    return histogram, [flat(rng, n)]


def _product(rng, n):
    return ops.matmul, [flat(rng, rng.choice([1, 5]), n), flat(rng, n, rng.choice([1, 3, 20]))]


def _convolution(rng, n):
    channels, groups = [(1, 1), (4, 1), (n // 9, 1), (16, 16)][rng.integers(4)]
    side = 3 if channels > 16 else math.isqrt(min(n, 40_000) // channels * groups)
    x, w = flat(rng, 1, channels, side + 1, side + 2), flat(rng, 16, channels // groups, side, side)
    return lambda x, w: ops.conv(x, w, groups=groups), [x, w]


def _attention(rng, n):
    queries, keys = flat(rng, 1, rng.choice([1, 7]), 4), np.zeros((1, 4, n // 4), np.float32)

    def attend(values, queries, keys):
        return ops.matmul(ops.softmax(ops.matmul(queries, keys), axis=-1), values)

    return attend, [flat(rng, 1, n // 4, 16), queries, keys]


LONG_SUMS = {
    f.__name__[1:]: f for f in (_reduction, _pool, _scan, _scatter, _product, _convolution, _attention)
}


def long_sum_of(kind, seed, length):
    rng = np.random.default_rng(seed)
    return Sum(
        kind, *LONG_SUMS[kind](rng, length), bool(rng.integers(2)), kind != "convolution" and seed % 3 == 0
    )


def long_sum(seed, script=False):
    rng = random.Random(seed)
    case = long_sum_of(rng.choice([*LONG_SUMS]), seed, int(2 ** rng.uniform(12, 19)))
    target = rng.choice([*runnable_targets(), "cpu", "reference"])
    case.check(OF_LONG_SUMS, target=target, opt_level=rng.choice([0, 2, 3, 3]), threads=2)


def _activations(rng, *shape):
    """As a norm, a ReLU or a sigmoid gives them; or sparse, heavy-tailed, or one-hot with a little noise."""
    x = rng.standard_normal(shape)
    one_hot = (x == x.max(axis=1, keepdims=True)) + rng.choice([0, 1e-6]) * x
    kinds = [x, np.maximum(x, 0), 1 / (1 + np.exp(-x)), np.maximum(x - 1.6, 0), np.exp(2.5 * x), one_hot]
    return kinds[rng.integers(len(kinds))]


def _some(rng, shape, whole=0.3):
    """Index one element, a line, a plane, a run or a lattice: each axis is narrowed or left whole."""

    def along(n):
        start = int(rng.integers(n))
        narrowed = [slice(start, start + 1)] * 3 + [slice(start, None), slice(start % 2, None, 2)]
        return slice(None) if rng.random() < whole else narrowed[rng.integers(5)]

    return tuple(map(along, shape))


def _spoiled(rng, x):
    """Most outliers are of the sizes at which a guard has to decide."""
    for _ in range(rng.integers(1, 4)):
        part, kind = _some(rng, x.shape), rng.integers(8)
        if kind < 6:
            x[part] *= 10 ** rng.uniform(*[(0.5, 4), (0.5, 4), (0.5, 2), (-4, 0), (4, 10), (-9, -4)][kind])
        else:
            x[part] = rng.choice([0, 0, np.inf, -np.inf, np.nan, 1e30])
    return np.clip(x, -1e32, 1e32, where=np.isfinite(x), out=x).astype(np.float32)


def _weights(rng, *shape):
    w = [rng.standard_normal(shape), rng.uniform(0.2, 1, shape), rng.standard_t(3, shape)][rng.integers(3)]
    for _ in range(rng.choice([0, 0, 1, 3])):
        w[_some(rng, shape)] *= rng.choice([0, 1e-3, 0.05, 20])
    w[rng.random(shape) < rng.choice([0, 0, 0, 0.002, 0.02, 0.5])] = 0
    return (w / 20).astype(np.float32)


def _outliers_in_convolution(rng):
    size, channels = rng.choice([3, 3, 3, 5]), rng.choice([16, 32, 64, 128, 512])
    x = _activations(rng, rng.integers(1, 3), channels, *rng.integers(6, 26, 2))
    padding = rng.choice([0, size // 2, size - 1], (2, 2), p=[0.2, 0.77, 0.03]).tolist()
    w = _weights(rng, rng.choice([32, 80]), channels, size, size)
    return lambda x, w: ops.conv(x, w, padding=padding), [_spoiled(rng, x), w]


def _outliers_in_product(rng):
    depth = rng.choice([320, 512, 1001, 3072])
    x = _activations(rng, rng.integers(9, 40), depth)
    return ops.matmul, [_spoiled(rng, x), _weights(rng, depth, rng.choice([420, 512]))]


def _outliers_in_pointwise_convolution(rng):
    x = _activations(rng, rng.integers(1, 3), 256, *rng.integers(4, 9, 2))
    return ops.conv, [_spoiled(rng, x), _weights(rng, 512, 256, 1, 1)]


OUTLIERS = [_outliers_in_convolution] * 3 + [_outliers_in_product, _outliers_in_pointwise_convolution]


def outliers(seed, script=False):
    rng, kind = np.random.default_rng(seed), OUTLIERS[seed % len(OUTLIERS)]
    # Winograd's inner product is right on any CPU, though it is chosen on few.
    with mock.patch("baton.backends.cpu.target._has_spare_adders", return_value=True):
        target = str(rng.choice([*runnable_targets(), "cpu"]))
        Sum(kind.__name__[1:], *kind(rng)).check(OF_OWN_TERMS, target=target, threads=2)
