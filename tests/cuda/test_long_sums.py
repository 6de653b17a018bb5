"""A sum's error does not grow with its length. Terms that are nearly equal all round the same way."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f32
from tests.cuda.test_templates import attend, module_of

LONG = 1 << 20
BOUND = 2e-6
"""Of the relative error, where one running total in float32 is off by about 1e-2."""


def nearly_flat(*shape, dtype="float32"):
    return (0.7 + 1e-4 * np.random.default_rng(0).random(shape)).astype(dtype)


def run(build, *arrays, is_static=True, **options):
    """Unless `is_static`, the longest axis has a symbolic extent."""
    longest = max(n for x in arrays for n in x.shape)
    shapes = [[n if is_static or n < longest else "n" for n in x.shape] for x in arrays]
    types = [graph.tensor_type(shape, x.dtype.name) for shape, x in zip(shapes, arrays, strict=True)]
    return baton.compile(module_of(build, *types), "cuda", **options)(*arrays)


def assert_accurate(actual, expected, bound=BOUND):
    np.testing.assert_allclose(actual, expected, rtol=bound, atol=0)


@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, LONG), (1,)), ((LONG, 2), (0,)), ((LONG // 4, 2, 3), (0, 2))], ids=str
)
def test_sums_means_and_variances_along_each_axis(shape, axes, is_static, gpu):
    def build(x):
        mean = ops.reduce_mean(x, axes=axes, keepdims=True)
        distance = ops.subtract(x, 0.25)
        return [
            ops.reduce_sum(x, axes=axes),
            mean,
            ops.reduce_mean(ops.multiply(distance, distance), axes=axes),
        ]

    wide = (x := nearly_flat(*shape)).astype("float64")
    expected = wide.sum(axes), wide.mean(axes, keepdims=True), ((wide - 0.25) ** 2).mean(axes)
    for actual, exact in zip(run(build, x, is_static=is_static), expected, strict=True):
        assert_accurate(actual, exact)


def test_a_million_probabilities_add_up_to_one(gpu):
    probabilities = run(lambda x: ops.softmax(x, axis=1), nearly_flat(2, LONG), is_static=False)
    assert_accurate(probabilities.sum(1, dtype="float64"), 1)


@pytest.mark.parametrize("image", [(1024, 1024), (LONG // 2, 2)], ids=str)
def test_an_average_pool_of_a_flat_image(image, gpu):
    x = nearly_flat(1, 2, *image)
    assert_accurate(
        run(lambda x: ops.average_pool(x, size=image), x), x.mean((2, 3), "float64", keepdims=True)
    )


def test_a_depthwise_convolution_with_a_large_window(gpu):
    x, w = nearly_flat(2, 4, 256, 256), nearly_flat(4, 1, 256, 256)
    result = run(lambda x: ops.conv(x, graph.constant(w), groups=4), x)
    assert_accurate(result, (x.astype("float64") * w[:, 0]).sum((2, 3), keepdims=True))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_cumulative_sum(axis, gpu):
    x = np.moveaxis(nearly_flat(LONG, 2), 0, axis).copy()
    assert_accurate(run(lambda x: ops.cumulative_sum(x, axis=axis), x), x.cumsum(axis, "float64"))


@pytest.mark.parametrize(
    ("rows", "precision", "is_static"),
    [
        (1, None, False),
        (4, None, False),
        (4, "fp16", False),
        pytest.param(4, None, True, marks=pytest.mark.exhaustive),
        pytest.param(4, "tf32", True, marks=pytest.mark.exhaustive),
    ],
)
def test_a_product_with_a_long_inner_axis(rows, precision, is_static, gpu):
    # Every precision holds these operands exactly, so only the sum can be wrong.
    a, b = (
        nearly_flat(*shape, dtype="float16").astype("float32") for shape in ((rows, 1 << 15), (1 << 15, 4))
    )
    product = run(ops.matmul, a, b, is_static=is_static, precision=precision)
    assert_accurate(product, a.astype("float64") @ b, 1e-5)


def test_attention_over_many_keys(gpu):
    q, k, v = nearly_flat(1, 4, 8), nearly_flat(1, 30_000, 8), nearly_flat(1, 30_000, 8)
    mixed = run(lambda *x: attend(*x, graph.constant(0, "float32")), q, k, v, is_static=False)
    # The keys are so nearly equal that the weights are too.
    assert_accurate(mixed, np.broadcast_to(v.mean(1, "float64", keepdims=True), q.shape), 1e-5)


def test_infinities_and_nans_are_where_the_plain_sum_has_them(gpu):
    x = np.ones((4, 3000), "float32")
    x[0, 5], x[1, [5, 2900]], x[2, :], x[3, 700] = np.inf, [np.inf, -np.inf], -3e37, np.nan
    types = f32[4, "n"], f32["n", 4]
    module = module_of(lambda x, y: [ops.reduce_sum(x, axes=(1,)), ops.matmul(x, y)], *types)
    sums, products = baton.compile(module, "cuda")(x, np.ones((3000, 4), "float32"))
    for result in (sums, *products.T):
        np.testing.assert_array_equal(result, [np.inf, np.nan, -np.inf, np.nan])
