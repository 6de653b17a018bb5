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
