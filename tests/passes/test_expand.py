"""`expand_composites` and `own_results`, which run at every level, as text before and after."""

import numpy as np

from baton.compiler.results import own_results
from baton.passes.expand import expand_composites
from tests.passes.graphs import assert_keeps, assert_rewrites

X = "%x: Tensor[(2, 4), float32]"


def test_composites_inside_composites_become_primitives():
    assert_rewrites(
        expand_composites, X, "nn.relu(core.reciprocal(%x))", "core.maximum(core.divide(1f, %x), 0f)"
    )


def test_a_field_of_an_expanded_tuple_is_taken_at_once():
    assert_rewrites(
        expand_composites,
        X,
        "%parts = core.split(%x, sizes=[1, 3], axis=1); %parts.1",
        "core.slice(%x, starts=[0, 1], sizes=[2, 3], steps=[1, 1])",
    )


def test_a_shared_composite_is_expanded_once():
    assert_rewrites(
        expand_composites,
        X,
        "%y = core.relu(%x); core.add(%y, %y)",
        "%y = core.maximum(%x, 0f); core.add(%y, %y)",
    )


def test_an_output_that_is_an_input_a_constant_or_a_repeat_is_copied():
    assert_rewrites(
        own_results,
        X,
        "%y = core.exp(%x); (%x, ($c, %y), core.reshape(%y, shape=[8]))",
        """
        %y = core.exp(%x);
        (core.broadcast_to(%x, shape=[2, 4]), core.broadcast_to($c, shape=[2]), %y,
         core.broadcast_to(core.reshape(%y, shape=[8]), shape=[8]))
        """,
        c=np.float32([1, 2]),
    )


def test_a_reshape_of_a_value_that_is_no_other_output_needs_no_copy():
    assert_keeps(own_results, X, "(core.reshape(core.exp(%x), shape=[8]), core.sin(%x))")
