"""Which calls `attention_groups` claims for one kernel."""

import pytest

from baton import ops
from baton.graph import f32
from baton.passes.attention import attention_groups
from baton.passes.expand import expand_composites
from tests.passes.graphs import function_of, var

Q, K, V, MASK = var(f32[2, 8, 4], "q"), var(f32[2, 8, 4], "k"), var(f32[2, 8, 4], "v"), var(f32[8, 8], "mask")
SCORES = ops.add(ops.matmul(ops.exp(Q), ops.transpose(K, axes=[0, 2, 1])), MASK)


def claimed(*results):
    groups = attention_groups(expand_composites(function_of(*results)))
    return [" ".join(call.op.short_name for call in group) for group in groups]


def test_a_group_runs_from_the_views_of_the_keys_to_the_second_product():
    result = ops.tanh(ops.matmul(ops.softmax(SCORES, axis=-1), V))
    assert claimed(result) == ["transpose matmul add reduce_max subtract exp reduce_sum divide matmul"]


@pytest.mark.parametrize(
    "results",
    [
        pytest.param([ops.matmul(ops.softmax(SCORES, axis=1), V)], id="the softmax is over the queries"),
        pytest.param(
            [ops.matmul(ops.softmax(SCORES, axis=-1), V), SCORES], id="the scores are an output too"
        ),
    ],
)
def test_nothing_is_claimed_when(results):
    assert claimed(*results) == []
