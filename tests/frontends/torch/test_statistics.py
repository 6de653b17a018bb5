"""Scans, order statistics and scatters break ties and treat NaN as eager PyTorch does."""

import math

import torch
from torch.nn import functional

from tests.frontends.torch.comparing import assert_as_eager, compiled


def with_ties(*shape):
    return torch.randint(4, shape, generator=torch.Generator().manual_seed(0)).double()


def spoilt(x):
    x = x.clone()
    x.view(-1)[3::11], x.view(-1)[5::13], x.view(-1)[::7] = math.nan, math.inf, -math.inf
    return x


def scans(x):
    return x.cummax(1), x.cummin(0), (x * 400).logcumsumexp(-1)


def test_scans_of_a_known_length():
    assert_as_eager(scans, spoilt(with_ties(5, 9)))


def test_scans_of_any_length():
    run = compiled(scans, with_ties(3, 5), dynamic=[(0, 1)])
    for x in (with_ties(2, 64), with_ties(3, 65), spoilt(with_ties(6, 4))):
        assert_as_eager(scans, x, run=run)


def test_the_mode_is_the_least_of_the_commonest():
    assert_as_eager(lambda x: (x.mode(0), x.long().mode(1, keepdim=True)), with_ties(6, 9))


def test_a_median_skips_nans():
    x = spoilt(torch.randperm(30).double().view(6, 5))
    x[2] = math.nan
    assert_as_eager(
        lambda x: (x.nanmedian(1).values, x[3:].nanmedian(1), x.nanmedian(), x[:0].nanmedian()), x
    )


def test_adaptive_max_pools_give_the_first_maximum_or_the_last_nan():
    x = spoilt(with_ties(2, 2, 5, 7))
    assert_as_eager(lambda x: functional.adaptive_max_pool2d(x, (3, 4), return_indices=True), x)


def test_repeated_indices_are_reduced():
    def function(x, i):
        reduced = [
            x.index_reduce(1, i, x[:, :3] + 1, r, include_self=False) for r in ("mean", "prod", "amin")
        ]
        return reduced, x.put(i - 2, x[0, :3], accumulate=True)

    assert_as_eager(function, with_ties(2, 4), torch.tensor([3, 0, 3]))


def test_an_embedding_shortens_the_rows_that_it_reads():
    torch.compiler.reset()
    ours, theirs, ids = with_ties(5, 3), with_ties(5, 3), torch.tensor([[1, 4], [1, 0]])
    fast = torch.compile(functional.embedding, backend="baton", fullgraph=True)
    actual, expected = fast(ids, ours, max_norm=2.5), functional.embedding(ids, theirs, max_norm=2.5)
    torch.testing.assert_close([actual, ours], [expected, theirs])
