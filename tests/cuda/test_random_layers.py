"""Seeded random layers, each with a random plan, against the reference. Odd sizes leave tails."""

import random

import pytest

from baton import graph, ops
from baton.backends.cuda import costs
from tests.cuda.test_templates import check, weights

_SIZES = (1, 2, 5, 8, 16, 24, 33, 64, 72, 130)


def product(rng, dtype):
    m, n, k = (rng.choice([*_SIZES, "n"]) for _ in range(3))
    batch, flips = rng.choice([(), (), (2,)]), [rng.random() < 0.5 for _ in range(2)]
    shapes = [
        (*batch, *shape[:: -1 if flip else 1]) for shape, flip in zip([(m, k), (k, n)], flips, strict=True)
    ]

    def build(a, b, residual):
        axes = (*range(len(batch)), -1, -2)
        a, b = (ops.transpose(x, axes=axes) if flip else x for x, flip in zip((a, b), flips, strict=True))
        return ops.relu(ops.add(ops.matmul(a, b), residual))

    return build, [*shapes, (*batch, m, n)]


def convolution(rng, dtype):
    groups, size, stride = rng.choice([1, 1, 2, 8]), rng.choice([1, 3]), rng.choice([1, 2])
    inputs, filters = (groups * rng.choice([1, 3, 8, 20]) for _ in range(2))
    w = weights(filters, inputs // groups, size, size, dtype=dtype)

    def build(x):
        y = ops.conv(x, w, strides=(stride, stride), padding=((1, 1), (1, 0)), groups=groups)
        return ops.max_pool(
            ops.add(y, weights(filters, 1, 1, dtype=dtype)), size=(2, 2), padding=((1, 0), (0, 1))
        )

    return build, [(rng.choice([1, 2, "n"]), inputs, rng.choice([3, 7]), rng.choice([4, 9]))]


def attention(rng, dtype):
    rows, keys, depth, features = (rng.choice([*_SIZES[2:], "n"]) for _ in range(4))

    def build(q, k, v):
        scores = ops.multiply(ops.matmul(q, ops.transpose(k, axes=(0, 2, 1))), 0.01)
        return ops.matmul(ops.softmax(scores, axis=-1), v)

    return build, [(2, rows, depth), (2, keys, depth), (2, keys, features)]


def rows(rng, dtype):
    shape, axis = [rng.choice([*_SIZES[:-1], "n"]) for _ in range(3)], rng.randrange(3)
    work = rng.choice([ops.softmax, ops.argmax, ops.sort, ops.cumulative_sum, ops.log_softmax])
    order = rng.sample(range(3), 3)
    return lambda x: work(ops.transpose(x, axes=order), axis=axis), [shape]


@pytest.mark.sampled(every=20)
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("layer", [product, convolution, attention, rows])
def test_a_random_layer_gives_the_reference_answer(layer, seed, gpu, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(costs, "_cost", lambda *_: rng.random())
    costs.estimates.cache_clear()
    build, shapes = layer(rng, dtype := rng.choice(["float16", "float16", "bfloat16", "float32"]))
    try:
        check(build, *(graph.tensor_type(shape, dtype) for shape in shapes), sizes=(3, 40))
    finally:
        costs.estimates.cache_clear()
