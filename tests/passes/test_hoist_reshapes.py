"""`hoist_reshapes`, as text before and after."""

import pytest

from baton.passes.hoist_reshapes import hoist_reshapes
from tests.passes.graphs import assert_keeps, assert_rewrites

PARAMS = """
    %x: Tensor[(6, 4), float32], %w: Tensor[(4, 5), float32], %bias: Tensor[(5), float32],
    %rows: Tensor[(6, 5), float32]
"""


def test_the_reshape_moves_to_the_left_operand_and_the_steps_keep_their_order():
    assert_rewrites(
        hoist_reshapes,
        PARAMS,
        """
        %y = core.exp(core.subtract(%bias, core.matmul(%x, %w)));
        core.tanh(core.reshape(%y, shape=[2, 3, 5]))
        """,
        """
        %y = core.matmul(core.reshape(%x, shape=[2, 3, 4]), %w);
        core.tanh(core.exp(core.subtract(%bias, %y)))
        """,
    )


def test_a_product_that_is_also_returned_becomes_a_view_of_the_new_one():
    assert_rewrites(
        hoist_reshapes,
        PARAMS,
        "%y = core.matmul(%x, %w); (%y, core.tanh(core.reshape(%y, shape=[2, 3, 5])))",
        """
        %y = core.matmul(core.reshape(%x, shape=[2, 3, 4]), %w);
        (core.reshape(%y, shape=[6, 5]), core.tanh(%y))
        """,
    )


KEPT = {
    "no epilogue follows": "core.reshape(core.matmul(%x, %w), shape=[2, 3, 5])",
    "the columns are reshaped": "core.tanh(core.reshape(core.matmul(%x, %w), shape=[3, 10]))",
    "the product has another reader": (
        "%y = core.matmul(%x, %w); (core.exp(%y), core.tanh(core.reshape(%y, shape=[2, 3, 5])))"
    ),
    "an operand differs by row": (
        "core.tanh(core.reshape(core.add(core.matmul(%x, %w), %rows), shape=[2, 3, 5]))"
    ),
}


@pytest.mark.parametrize("body", KEPT.values(), ids=KEPT)
def test_the_reshape_stays_when(body):
    assert_keeps(hoist_reshapes, PARAMS, body)
