"""`flex_attention` is compiled whole, with its score and mask functions."""

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

from tests.frontends.torch.comparing import assert_as_eager, compiled

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def operands(length, heads=4):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(2, n, length, 8, dtype=torch.float64, generator=generator) for n in (4, heads, heads)]


def test_scores_may_read_tensors_and_a_query_may_see_nothing():
    documents = torch.tensor([0, 0, 0, 1, 1, 1, 1])
    mask = create_block_mask(
        lambda b, h, i, j: (i > j) & (documents[i] == documents[j]), 2, None, 7, 7, "cpu"
    )

    def function(q, k, v, bias):
        def score_mod(score, b, h, i, j):
            return torch.tanh(score) + bias[h][i - j] * (b + 1)

        return flex_attention(q, k, v, score_mod, mask, scale=0.3, enable_gqa=True)

    torch.compiler.reset()
    fast = torch.compile(function, backend="baton", fullgraph=True)
    inputs = *operands(7, heads=2), torch.randn(4, 13, dtype=torch.float64)
    assert_as_eager(function, *inputs, run=lambda *inputs: [fast(*inputs)])


def test_the_length_may_be_symbolic():
    def function(q, k, v):
        return flex_attention(q, k, v, lambda score, b, h, i, j: score - (i - j).abs())

    run = compiled(function, *operands(5), dynamic=[[2]] * 3)
    assert_as_eager(function, *operands(11), run=run)


def test_the_log_sum_exp_is_given():
    def function(q, k, v):
        y, statistics = flex_attention(q, k, v, return_aux=AuxRequest(lse=True))
        return y, statistics.lse

    # PyTorch traces it as float32, whatever the operands are.
    assert_as_eager(function, *(x.float() for x in operands(3)), rtol=1e-5, atol=1e-5)
