"""Values at the edges give eager PyTorch's answers, and what it refuses is refused."""

import math

import pytest
import torch
from torch import tensor
from torch.nn import functional

import baton


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def asserting(x):
    torch._assert_async(x.sum() > 0, "the sum is not positive")


ROWS = torch.arange(6.0).view(3, 2)
REFUSED = {
    "embedding": (lambda i: functional.embedding(i, ROWS), [1, 2], [1, -100], "is -100, outside"),
    "gather": (lambda i: ROWS[0].gather(0, i), [1, 0], [1, -1], "is -1, outside"),
    "scatter": (lambda i: ROWS[0].scatter(0, i, 5), [1], [-2], "is -2, outside"),
    "one_hot": (lambda i: functional.one_hot(i, 3), [2], [5], "the class is 5"),
    "index_add": (lambda i: ROWS.index_add(0, i, ROWS[:1]), [2], [-1], "index_add: an index is negative"),
    "index_copy": (lambda i: ROWS.index_copy(0, i, ROWS[:1]), [2], [-1], "an index is negative"),
    "index_fill": (lambda i: ROWS.index_fill(0, i, 9), [-1, 0], [-4, 0], "an index is negative"),
    "sorter": (lambda i: torch.searchsorted(ROWS[0], ROWS[1], sorter=i), [0, 1], [0, -1], "the sorter is -1"),
    "multilabel margin": (
        lambda labels: functional.multilabel_margin_loss(ROWS.t() / 4, labels),
        [[2, -1, 1], [-1, 0, 0]],
        [[2, -2, 1], [0, 0, 0]],
        "a target is out of range",
    ),
    "floor_divide": (lambda n: 7 // n, [2, -3], [2, 0], "ZeroDivisionError"),
    "remainder": (lambda n: torch.remainder(7, n), [2, -3], [0, 1], "ZeroDivisionError"),
    "truncating div": (lambda n: torch.div(n + 7, n, rounding_mode="trunc"), [-2], [0], "ZeroDivisionError"),
    "multinomial of NaN": (lambda p: torch.multinomial(p, 1), [0.0, 0.5], [math.nan, 0.5], "NaN"),
    "multinomial of zeros": (lambda p: torch.multinomial(p, 2, True), [0.0, 0.5], [0.0, 0.0], "all 0"),
    "bernoulli": (torch.bernoulli, [0.0, 1.0], [0.0, 1.5], r"outside \[0, 1\]"),
    "normal": (lambda s: torch.normal(1.0, s), [0.0], [-1.0], "standard deviation"),
    "quantile": (lambda q: ROWS.quantile(q), [0.3], [-0.01], "between 0 and 1"),
    "cross entropy": (
        lambda p: functional.binary_cross_entropy(p, ROWS[0]),
        [0.2, 0.7],
        [0.2, 1.5],
        "between",
    ),
    "repeats": (lambda n: ROWS.repeat_interleave(n, 0, output_size=3), [2, 0, 1], [2, 2, 1], "output_size"),
    "an assertion alone": (asserting, [1.0], [-1.0], "the sum is not positive"),
}


@pytest.mark.parametrize(("function", "good", "bad", "message"), REFUSED.values(), ids=REFUSED)
def test_what_eager_refuses_is_refused(function, good, bad, message):
    with pytest.raises((RuntimeError, IndexError)) as refusal:
        function(tensor(bad))
    fast = torch.compile(function, backend="baton", fullgraph=True)
    with pytest.raises(baton.InputError, match=message) as ours:
        fast(tensor(bad))
    assert "negative" in message or isinstance(ours.value, refusal.type)
    torch.testing.assert_close(fast(tensor(good)), function(tensor(good)))


UNUSED = {
    "dropped": lambda i: (ROWS[i] + 1, i)[1] + 1,
    "overwritten": lambda i: functional.one_hot(i, 3).fill_(2),
    "only in part": lambda i: ROWS.index_select(0, i)[0] + 1,
    "a write that is overwritten": lambda i: ROWS.clone().index_put_((i,), tensor(1.0)).zero_(),
    "a quotient": lambda i: (7 // (i - 3), i)[1] + 1,
    "no result at all": lambda i: (ROWS.take(i * 2), ())[1],
}


@pytest.mark.parametrize("call", [torch.sort, torch.argsort, torch.softmax], ids=lambda x: x.__name__)
def test_a_wrong_axis_that_tracing_lets_through_is_refused_even_if_the_result_is_not_used(call):
    def function(x):
        call(x, dim=1)
        return x + 1

    with pytest.raises(IndexError):
        function(torch.ones(3))
    with pytest.raises(baton.ShapeError, match="no axis 1"):
        torch.compile(function, backend="baton")(torch.ones(3))


@pytest.mark.parametrize("function", UNUSED.values(), ids=UNUSED)
def test_a_call_is_refused_even_if_its_result_is_not_used(function):
    fast = torch.compile(function, backend="baton", fullgraph=True)
    torch.testing.assert_close(fast(tensor([0, 2])), function(tensor([0, 2])))
    with pytest.raises((RuntimeError, IndexError)):
        function(tensor([0, 3]))
    with pytest.raises(baton.InputError):
        fast(tensor([0, 3]))


def test_an_index_that_moves_no_element_is_not_checked():
    def function(x, i):
        return x[i], x.clone().index_put_((i,), tensor(1.0))

    args = torch.empty(3, 0), tensor([9])
    torch.testing.assert_close(torch.compile(function, backend="baton")(*args), function(*args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_floor_division_of_floats_is_pythons(dtype):
    edges = [0.0, -0.0, 0.1, -0.1, 0.5, 1, -1, 20, 0.73, 3e6, 1e30, 1e-30, math.inf, -math.inf, math.nan]
    a, b = torch.cartesian_prod(*[tensor(edges, dtype=dtype)] * 2).t().contiguous()
    actual, expected = torch.compile(torch.floor_divide, backend="baton")(a, b), a // b
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.signbit()[actual == 0], expected.signbit()[actual == 0])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_a_float_wraps_into_a_short_integer(dtype):
    def convert(x):
        return x.to(dtype), torch.empty_like(x, dtype=dtype).copy_(x)

    x = tensor([-3.0, 255.9, 256.0, 300.0, -300.7, 70_000.0])
    torch.testing.assert_close(torch.compile(convert, backend="baton")(x), convert(x))


def test_ldexp_is_exact_over_the_whole_range():
    x = tensor([1.0, 3.0, 2.0**-1070, 2.0**1000, 1.0, 1.0, 0.0], dtype=torch.float64)
    exponents = tensor([11, 1000, 2000, -2050, 2**40, -(2**40), 5000])
    actual = torch.compile(torch.ldexp, backend="baton")(x, exponents)
    assert actual.tolist() == [2048, 3 * 2.0**1000, 2.0**930, 2.0**-1050, math.inf, 0, 0]


HALVES = {
    "addmm": lambda x: torch.addmm(x[:, :6], x, x.t(), alpha=1 / 16),
    "linear": lambda x: functional.linear(
        x[:, :8].abs() * 0 + 100, x[:, :8].abs() * 0 + 100, -x[:, 0].abs() - 6e4
    ),
    "convolution": lambda x: functional.conv1d(
        x[None, :, :2] * 0 + 80, x[None, :, :2] * 0 + 80, x[0, :1] * 0 - 6e4
    ),
    "average pool": lambda x: functional.avg_pool2d(x[None].abs() * 20, (6, 64), divisor_override=999),
}


@pytest.mark.parametrize("function", HALVES.values(), ids=HALVES)
def test_a_float16_sum_is_not_rounded_before_its_bias_or_its_scale(function):
    x = (torch.randn(6, 64, generator=torch.Generator().manual_seed(0)) * 50).half()
    expected = function(x.double()).half()
    assert expected.isfinite().all()
    torch.testing.assert_close(torch.compile(function, backend="baton")(x), expected, rtol=3e-3, atol=0.1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("mode", "align_corners"), [("bilinear", False), ("bilinear", True), ("bicubic", False)]
)
def test_a_resize_puts_nan_where_eager_does(mode, align_corners, dynamic):
    def resize(x, like):
        return functional.interpolate(x, like.shape, mode=mode, align_corners=align_corners)

    fast = torch.compile(resize, backend="baton", dynamic=dynamic, options={"target": "reference"})
    x = torch.ones(1, 20, 4, 5)
    x[0, range(20), torch.arange(20) // 5, torch.arange(20) % 5] = math.nan
    for size in [(12, 9), (7, 5), (2, 3), *[(4, 5)] * (mode == "bilinear")]:
        torch.testing.assert_close(fast(x, torch.empty(size)), resize(x, torch.empty(size)), equal_nan=True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("scale", [1.2, (1.2, 2.2)])
def test_a_scale_that_leaves_an_extent_as_it_was(scale, mode, dynamic):
    def resize(x):
        return functional.interpolate(x, scale_factor=scale, mode=mode)

    fast = torch.compile(resize, backend="baton", dynamic=dynamic, options={"target": "reference"})
    for size in [(9, 7), (4, 7), (4, 3), (7, 4)]:
        x = torch.randn(2, 2, *size, generator=torch.Generator().manual_seed(0))
        torch.testing.assert_close(fast(x), resize(x))


def test_a_fourier_transform_of_a_symbolic_length_needs_no_matrix_of_that_size():
    fast = torch.compile(lambda x: torch.fft.rfft(x), backend="baton", dynamic=True)
    for length in (6, 1 << 17, 200_003):  # The last would take 160 GB.
        x = torch.randn(length)
        torch.testing.assert_close(fast(x), torch.fft.rfft(x), rtol=0, atol=2e-5 * length**0.5)
