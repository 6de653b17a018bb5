"""`merge_projections`, as text before and after."""

import numpy as np
import pytest

from baton.passes.merge_projections import merge_projections
from tests.passes.graphs import assert_keeps, assert_rewrites, weights

PARAMS = "%x: Tensor[(3, 5), float32], %other: Tensor[(3, 5), float32], %w: Tensor[(5, 2), float32]"
WQ, WK, BQ, BK = (weights(*shape).value for shape in [(5, 4), (5, 2), (4,), (2,)])
CONSTANTS = {"wq": WQ, "wk": WK, "bq": BQ, "bk": BK, "wqk": np.hstack([WQ, WK]), "bqk": np.hstack([BQ, BK])}

AS_HEADS = "(core.reshape(%q, shape=[3, 2, 2]), core.reshape(%k, shape=[3, 1, 2]))"
SLICES = """
    %q = core.slice(%qk, starts=[0, 0], sizes=[3, 4], steps=[1, 1]);
    %k = core.slice(%qk, starts=[0, 4], sizes=[3, 2], steps=[1, 1]);
"""


def test_products_of_one_operand_become_slices_of_one_product():
    assert_rewrites(
        merge_projections,
        PARAMS,
        f"%q = core.matmul(%x, $wq); %k = core.matmul(%x, $wk); {AS_HEADS}",
        f"%qk = core.matmul(%x, $wqk); {SLICES} {AS_HEADS}",
        **CONSTANTS,
    )


def test_their_biases_are_merged_in_the_same_order():
    assert_rewrites(
        merge_projections,
        PARAMS,
        f"%q = core.add(core.matmul(%x, $wq), $bq); %k = core.add(core.matmul(%x, $wk), $bk); {AS_HEADS}",
        f"%qk = core.add(core.matmul(%x, $wqk), $bqk); {SLICES} {AS_HEADS}",
        **CONSTANTS,
    )


KEYS_THAT_STAY_APART = {
    "of another operand": "core.matmul(%other, $wk)",
    "by a weight that is no constant": "core.matmul(%x, %w)",
    "with a bias that the other lacks": "core.add(core.matmul(%x, $wk), $bk)",
    "with an epilogue to lose": "core.tanh(core.matmul(%x, $wk))",
}


@pytest.mark.parametrize("keys", KEYS_THAT_STAY_APART.values(), ids=KEYS_THAT_STAY_APART)
def test_a_product_is_not_merged_if_it_is(keys):
    assert_keeps(
        merge_projections, PARAMS, f"%q = core.matmul(%x, $wq); %k = {keys}; {AS_HEADS}", **CONSTANTS
    )
