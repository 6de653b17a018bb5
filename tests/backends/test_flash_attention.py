"""The attention operator's kernels, against PyTorch in float64 with a mask that is spelled out."""

import numpy as np
import pytest
import torch

import baton
from baton import graph, ops
from tests.support import runnable_targets

CASES = {
    "causal, grouped": {"heads": (6, 2), "depth": 64, "right": 0},
    "a window": {"heads": (2, 2), "depth": 24, "left": 70, "right": 3},
    "a 16-bit cache": {"heads": (7, 1), "depth": 80, "cache": "float16", "right": 0},
    "capped and biased": {"heads": (2, 1), "depth": 5, "softcap": 3.0, "has_bias": True},
}


def compiled(heads, depth, cache="float32", has_bias=False, target="cpu", **attrs):
    batch, queries, keys = map(graph.symbol, ["batch", "queries", "keys"])
    kept = graph.tensor_type([batch, heads[1], keys, depth], cache)
    types = [graph.f32[batch, queries, heads[0], depth], kept, kept, graph.i64[batch], graph.i64[batch]]
    types += [graph.f32[1, heads[0], queries, keys]] * has_bias
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    return baton.compile(graph.Module.of(params, ops.attention(*params, scale=0.2, **attrs)), target)


def operands(queries, keys, heads, depth, cache="float32", has_bias=False, **_):
    random, lengths = np.random.default_rng(keys), np.array([keys, keys // 2])
    q = random.standard_normal((2, queries, heads[0], depth), np.float32)
    k, v = random.standard_normal((2, 2, heads[1], keys, depth)).astype(cache)
    bias = [random.standard_normal((1, heads[0], queries, keys), np.float32)] * has_bias
    return [q, k, v, lengths - queries, lengths, *bias]


def by_pytorch(q, k, v, starts, lengths, bias=0.0, left=-1, right=-1, softcap=0.0, **_):
    q, k, v, bias = (torch.tensor(x).double() for x in (q, k, v, bias))
    k, v = (x.repeat_interleave(q.shape[2] // k.shape[1], 1) for x in (k, v))
    scores = q.transpose(1, 2) @ k.transpose(2, 3) * 0.2
    scores = (torch.tanh(scores / softcap) * softcap if softcap else scores) + bias
    key = np.arange(k.shape[2])
    ahead = key - (starts[:, None] + np.arange(q.shape[1]))[:, None, :, None]
    seen = (
        (key < lengths[:, None, None, None])
        & ((ahead <= right) | (right < 0))
        & ((-ahead <= left) | (left < 0))
    )
    weights = scores.masked_fill(~torch.tensor(seen), -np.inf).softmax(-1).nan_to_num()
    return (weights @ v).transpose(1, 2).numpy()


@pytest.mark.sampled(every=3, per="name")
@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("name", CASES)
def test_any_number_of_queries_and_keys(name, target):
    model = compiled(**CASES[name], target=target)
    for queries, keys in [(1, 1), (1, 700), (3, 40), (37, 37), (150, 200), (40, 2300), (2, 0), (0, 3)]:
        given = operands(queries, keys, **CASES[name])
        np.testing.assert_allclose(model(*given), by_pytorch(*given, **CASES[name]), atol=3e-6)


@pytest.mark.parametrize("queries", [2, 90])
@pytest.mark.parametrize("spoiled", [1, 2], ids=["key", "value"])
def test_a_nan_reaches_only_the_queries_that_see_it(queries, spoiled):
    case = CASES["causal, grouped"]
    model, given = compiled(**case), operands(queries, 200, **case)
    expected = model(*given)
    given[spoiled][0, 0, 199], given[spoiled][1, :, 100:] = np.nan, np.nan
    expected[0, -1, :3] = np.nan
    np.testing.assert_allclose(model(*given), expected, atol=1e-6)


@pytest.mark.parametrize("queries", [1, 40])
def test_a_million_equal_weights_add_up(queries):
    k, v = np.zeros((1, 1, 1 << 20, 2), np.float32), np.full((1, 1, 1 << 20, 2), 0.1, np.float32)
    y = compiled((1, 1), 2)(np.ones((1, queries, 1, 2), np.float32), k, v, [0], [1 << 20])
    np.testing.assert_allclose(y, 0.1, rtol=1e-5)


def test_positions_and_lengths_far_out_of_range_are_harmless():
    case = CASES["a window"]
    model, (q, k, v, *_) = compiled(**case), operands(50, 9, **case)
    for queries in (1, 50):
        assert not model(q[:, :queries], k, v, [-(2**63), 2**63 - 1], [2**63 - 1, 2**63 - 1]).any()
        assert not model(q[:, :queries], k, v, [0, 0], [-(2**63), -1]).any()
