"""Inverses, solves and factorisations pivot as LAPACK does, and refuse what eager PyTorch refuses."""

import pytest
import torch
from torch import linalg

import baton
from tests.frontends.torch.comparing import assert_as_eager, compiled


def matrices(*shape):
    """Each has a 0 where its first pivot would be."""
    a = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a[..., 0, 0] = 0
    return a


def test_small_systems_are_solved_from_either_side():
    def function(a, b):
        return linalg.inv(a), linalg.solve(a, b[0]), linalg.solve(a, b, left=False), linalg.slogdet(a)

    assert_as_eager(function, matrices(2, 3, 3), matrices(4, 3))


def test_the_size_may_be_symbolic():
    run = compiled(linalg.inv, matrices(2, 5, 5), dynamic=[(0, 1, 2)])
    for a in (matrices(3, 2, 2), matrices(2, 17, 17)):
        assert_as_eager(linalg.inv, a, run=run)


def test_factors_and_pivots_are_lapacks():
    assert_as_eager(lambda a: (linalg.lu_factor(a), linalg.lu(a.mT)), matrices(2, 7, 5))


def test_only_one_triangle_is_read():
    def function(a, b):
        return (
            linalg.solve_triangular(a, b, upper=True),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
            torch.cholesky_solve(b, linalg.cholesky(a, upper=True), upper=True),
        )

    assert_as_eager(function, matrices(3, 3) + 9 * torch.eye(3), matrices(2, 3, 2))


def test_info_says_which_pivot_failed():
    a = torch.tensor([[[3.0, 6], [6, 12]], [[0, 0], [0, 1]], [[2, 1], [1, 2]]], dtype=torch.float64)
    assert_as_eager(lambda a: (linalg.inv_ex(a).info, linalg.cholesky_ex(a - a.flip(0)).info, a.slogdet()), a)


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (linalg.inv, [[1.0, 2, 3], [4, 5, 6], [7, 8, 9]], "singular"),
        (lambda a: (linalg.solve(a, a[0]), a + 1)[1], [[3.0, 6], [1, 2]], "singular"),
        (linalg.cholesky, [[1.0, 2], [2, 1]], "not positive-definite"),
    ],
)
def test_a_matrix_that_eager_refuses_is_refused(function, bad, message):
    torch.compiler.reset()
    fast, good = torch.compile(function, backend="baton", fullgraph=True), 2 * torch.eye(len(bad))
    torch.testing.assert_close(fast(good), function(good), check_stride=True)
    with pytest.raises(baton.InputError, match=message):
        fast(torch.tensor(bad))


def test_a_solve_is_differentiated():
    torch.compiler.reset()
    a, b = matrices(3, 3).requires_grad_(), matrices(3, 2).requires_grad_()
    fast = torch.compile(linalg.solve, backend="baton")
    torch.testing.assert_close(*(torch.autograd.grad(f(a, b).sum(), (a, b)) for f in (fast, linalg.solve)))
