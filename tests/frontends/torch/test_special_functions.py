"""Special functions give eager PyTorch's float64 answers, at poles, infinities and NaN too."""

import math
from functools import partial

import pytest
import torch
from torch import special

from tests.frontends.torch.comparing import assert_as_eager, compiled

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, math.inf, -math.inf, math.nan]
_sizes = torch.logspace(-30, 4, 70, dtype=torch.float64)
POINTS = torch.cat(
    [torch.tensor(EDGES), torch.linspace(-24.9, 25.3, 157), _sizes, -_sizes[:-1], 1 - _sizes[30:62]]
)

# The relative and absolute tolerances are those of PyTorch's own approximations.
FUNCTIONS = {
    "gamma": (
        [torch.lgamma, torch.digamma, partial(torch.polygamma, 2), partial(torch.polygamma, 5)],
        1e-11,
        0,
    ),
    "trigamma": ([partial(torch.polygamma, 1)], 1e-8, 0),
    "normal": ([torch.erfc, special.erfcx, special.log_ndtr, torch.erfinv, special.ndtri], 1e-12, 1e-300),
    "modified bessel": (
        [
            torch.i0,
            special.i0e,
            special.i1,
            special.i1e,
            special.modified_bessel_k0,
            special.modified_bessel_k1,
            special.scaled_modified_bessel_k0,
            special.spherical_bessel_j0,
        ],
        1e-13,
        1e-300,
    ),
    "bessel": ([special.bessel_j0, special.bessel_j1, special.bessel_y0, special.bessel_y1], 1e-6, 1e-6),
}


@pytest.mark.parametrize(("functions", "rtol", "atol"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_of_one_number_is_accurate_everywhere(functions, rtol, atol):
    assert_as_eager(lambda x: [f(x) for f in functions], POINTS, rtol=rtol, atol=atol)


def test_bessel_functions_satisfy_their_wronskian_to_the_last_digits():
    def wronskian(x):
        return special.bessel_j1(x) * special.bessel_y0(x) - special.bessel_j0(x) * special.bessel_y1(x)

    x = torch.logspace(-3, 5, 200, dtype=torch.float64)
    torch.testing.assert_close(compiled(wronskian, x)(x)[0], 2 / (math.pi * x), rtol=2e-14, atol=0)


def test_float32_and_integers_get_the_rounded_float64_answer():
    def function(x, n):
        return torch.lgamma(x), torch.erfinv(x), torch.mvlgamma(n, 3), torch.digamma(n)

    x, n = POINTS.float(), torch.arange(2, 30)
    expected = [y.float() for y in function(x.double(), n.double())]
    torch.testing.assert_close(compiled(function, x, n)(x, n), expected, rtol=3e-7, atol=0, equal_nan=True)


def pairs(*values):
    return torch.cartesian_prod(*[torch.tensor([*EDGES, *values], dtype=torch.float64)] * 2).t().clone()


def test_zeta_is_accurate_for_negative_offsets_too():
    assert_as_eager(special.zeta, *pairs(1.001, 3, 4, 7.5, 40, 1e-3, -2.25, -30.1, 1e4), rtol=1e-13, atol=0)


def test_both_tails_of_the_incomplete_gamma_function_are_accurate():
    arguments = pairs(1e-4, 0.99, 3, 9.9, 12, 40, 1000, 1030)
    assert_as_eager(
        lambda a, x: (torch.igamma(a, x), torch.igammac(a, x)), *arguments, rtol=1e-8, atol=1e-300
    )


def test_the_degree_of_a_polynomial_may_be_a_number_or_a_tensor():
    families = [special.hermite_polynomial_h, special.laguerre_polynomial_l, special.legendre_polynomial_p]
    families += [special.chebyshev_polynomial_u, special.shifted_chebyshev_polynomial_w]
    x, n = torch.linspace(-2, 2, 9, dtype=torch.float64), torch.tensor([[-1], [0], [1], [2], [11]])
    assert_as_eager(lambda x, n: [f(x, degree) for f in families for degree in (n, 0, 3)], x, n)


def test_a_likelihood_that_needs_lgamma_is_differentiated():
    torch.compiler.reset()
    x = torch.linspace(0.3, 12, 7, dtype=torch.float64, requires_grad=True)
    torch.compile(torch.lgamma, backend="baton")(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.digamma(x), rtol=1e-13, atol=0)
