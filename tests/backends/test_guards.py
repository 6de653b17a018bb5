"""Winograd's algorithms round well on each output's own terms, whatever lies beside them."""

import numpy as np
import pytest

import baton
from baton import graph, ops, tensor
from baton.backends.cpu import target as targets
from baton.backends.cpu.evenness import cell_sizes, is_even, reliance_of
from baton.backends.cpu.pairing import Paired
from fuzz import terms


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def compiled(function, x, w, **options):
    """Return the model, and the names of its kernels."""
    param = graph.Var("x", type=graph.f32[*x.shape])
    model = baton.compile(graph.Module.of([param], function(param, graph.constant(w))), **options)
    return model, " ".join(step.kernel for step in model.program.segments[0].steps)


def check(function, x, w, kernel):
    assert kernel in compiled(function, x, w)[1]
    terms.Sum(kernel, function, [x, w]).check(terms.OF_OWN_TERMS)


def convolve(x, w):
    return ops.conv(x, w, padding=[(w.shape[-1] // 2,) * 2] * 2)


@pytest.fixture
def spare_adders(monkeypatch):
    monkeypatch.setattr(targets, "_has_spare_adders", lambda *_: True)


@pytest.mark.parametrize(("channels", "side", "size"), [(32, 27, 3), (256, 7, 3), (32, 13, 5)])
def test_each_image_of_a_convolution_has_another_kind_of_outlier(channels, side, size):
    x = normal(12, channels, side, side)
    x[0, 1, 5, 5], x[1, 2, 4, 3], x[2, 3, -1, -1], x[3, 4, 0, 0] = 1e9, np.inf, np.nan, 1e37
    x[4, :, 3, 4] *= 1e4
    x[5, :, :, 3:] = 0
    x[6, :, ::2] = 0
    x[7, 0], x[7, 9, 2, 2] = 1e4, 1e9
    x[8] *= 1e-28
    x[8, 1, 3, 3] = 1e-22
    x[9, 0, 2, 2], x[9, 0, 3, 4] = np.inf, -np.inf
    x[10] = 0
    check(convolve, x, normal(48, channels, size, size) / 20, "winograd_conv")


def test_large_channels_that_a_filter_ignores_do_not_hide_an_outlier():
    x, w = normal(1, 32, 20, 20), normal(32, 32, 3, 3)
    w[3, [0, 2, 10, 15]], x[:, [0, 2, 10, 15]], x[0, 4, 9, 9] = 0, 1e9, 1e8
    check(convolve, x, w, "winograd_conv")


@pytest.mark.parametrize(
    ("part", "value"),
    [
        (np.s_[8, 0, 1, 1], -np.inf),
        (np.s_[5, :, 2], 0),
        (np.s_[7, 1:], 0),
        (np.s_[:16, 8:], 0),
        (normal(32, 32, 3, 3) < 0, 0),
    ],
    ids=[
        "an infinite weight",
        "a masked tap",
        "a filter of one channel",
        "groups written densely",
        "pruning",
    ],
)
def test_uneven_filters_are_convolved_as_written(part, value):
    w = normal(32, 32, 3, 3)
    w[part] = value
    assert "winograd" not in compiled(convolve, normal(1, 32, 18, 18), w)[1]


def test_dead_filters_and_channels_keep_winograds_convolution():
    x, w = normal(1, 32, 18, 18), normal(32, 32, 3, 3)
    w[3], w[:, 5], x[0, 5, 4, 4], x[0, 5, 12, 12] = 0, 0, 1e38, np.inf
    check(convolve, x, w, "winograd_conv")


def test_windows_of_nothing_but_padding_give_zeros():
    x, w = normal(1, 32, 18, 18), normal(32, 32, 3, 3)
    check(lambda x, w: ops.conv(x, w, padding=((3, 3), (3, 3))), x, w, "blocked_conv")


def test_winograds_convolution_is_for_level_three():
    assert "winograd" not in compiled(convolve, normal(1, 32, 18, 18), normal(32, 32, 3, 3), opt_level=2)[1]


def test_only_the_tiles_with_outliers_fail_the_guard():
    @baton.operator()
    def passing_tiles(cells):
        return tensor.compute((4, 4), lambda i, j: is_even(cells, 0, [4 * i, 4 * j], 6, 64))

    x, (scales, spots) = np.maximum(normal(1, 4, 16, 16, 16), 0), reliance_of(normal(64, 64, 3, 3))
    x[0, 0, 5, 9, 0], x[0, 1, 3, 14, 2] = 1e5, np.nan

    def guard(x, scales):
        cells = cell_sizes(x, scales, graph.constant([spots], "float32"), before=(1, 1), cells=(9, 9))
        return passing_tiles(cells)

    passed = compiled(guard, x, scales.reshape(2, 4, 16))[0](x)
    del graph.OPERATORS["user.passing_tiles"]
    assert np.argwhere(~passed).tolist() == [[0, 3], [1, 2], [1, 3]]


def test_large_pixels_under_zero_weights_do_not_make_a_cell_look_full():
    x, w = normal(1, 32, 28, 28), normal(32, 32, 3, 3)
    w[5, [0, 15], 1, 1], x[:, [0, 15], ::2, ::2] = 0, 1e6
    check(convolve, x, w, "winograd_conv")


def test_an_outlier_counts_for_more_among_many_channels():
    x = np.ones((1, 512, 28, 28), "float32")
    x[0, 3, ::7, ::7] = 56 * 512
    check(convolve, x, normal(64, 512, 3, 3), "winograd_conv")


def rows_with_outliers(depth):
    x = normal(14, depth)
    x[0, 7], x[1, 40], x[2, -1], x[3, 7] = 1e9, np.inf, np.nan, 1e36
    x[3, 8:] *= 1e-12
    x[4], x[5] = 0, np.eye(depth)[7]
    x[6, 3], x[6, 4] = np.inf, -np.inf
    x[13, 7] = -1e6
    return x


@pytest.mark.usefixtures("spare_adders")
@pytest.mark.parametrize("depth", [512, 3073])
def test_each_row_of_a_paired_product_has_another_kind_of_outlier(depth):
    w = normal(depth, 500) / 20
    w[7, :250] = 0
    check(ops.matmul, rows_with_outliers(depth), w, "balanced_rows")


@pytest.mark.usefixtures("spare_adders")
def test_every_row_of_a_paired_product_may_have_an_outlier():
    x, w = normal(25, 512), normal(512, 500)
    x[:, 7], w[7, :250] = 1e9, 0
    check(ops.matmul, x, w, "balanced_rows")


@pytest.mark.usefixtures("spare_adders")
def test_each_pixel_of_a_paired_convolution_has_another_kind_of_outlier():
    w = normal(512, 512, 1, 1) / 20
    w[:250, 7] = 0
    check(ops.conv, rows_with_outliers(512).T.reshape(1, 512, 2, 7).copy(), w, "balanced_rows")


def test_only_rows_with_outliers_are_multiplied_as_written():
    x, w = rows_with_outliers(512), normal(512, 256)
    x[8] = np.maximum(x[8], 0)
    is_plain = compiled(lambda x, _: Paired.of(w).rows(x).is_plain, x, w)[0](x)
    assert np.flatnonzero(is_plain).tolist() == [0, 1, 2, 3, 5, 6, 13]


@pytest.mark.usefixtures("spare_adders")
def test_outliers_that_form_a_pair_and_tiny_elements_beside_a_huge_one():
    x, w = normal(16, 8000), normal(8000, 256)
    w[:2, :128], x[:8, :2] = 0, np.geomspace(100, 3000, 8)[:, None]
    x[8:] *= 1e-25
    x[8:, 0] = 2e37
    check(ops.matmul, x, w / 8, "balanced_rows")


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("seed", range(20))
def test_random_outliers(seed):
    terms.outliers(seed)
