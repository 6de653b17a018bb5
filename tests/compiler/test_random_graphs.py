"""Random graphs give the reference's answer at every level. `tests/random_graphs.py` runs more seeds."""

import pytest

from tests.random_graphs import check


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(24))
def test_native_code_gives_the_reference_answer(seed):
    check(seed)
