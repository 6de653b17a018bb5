import gc

import pytest

from baton.base.collector import deferring_full_collections


def test_full_collections_wait_until_the_outermost_block_ends():
    before, count = gc.get_threshold(), gc.get_stats()[2]["collections"]
    with pytest.raises(KeyError), deferring_full_collections():
        with deferring_full_collections():
            kept = [[] for _ in range(len(gc.get_objects()))]
        kept += [[] for _ in range(100_000)]
        assert gc.get_stats()[2]["collections"] == count
        raise KeyError
    assert gc.get_threshold() == before


def test_a_threshold_that_the_user_sets_meanwhile_is_kept():
    before = gc.get_threshold()
    try:
        with deferring_full_collections():
            gc.set_threshold(123)
        assert gc.get_threshold() == (123, *before[1:])
    finally:
        gc.set_threshold(*before)
