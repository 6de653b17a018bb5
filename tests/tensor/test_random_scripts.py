"""Random kernel scripts give the same answer as plain Python and compiled."""

import pytest

from fuzz import trials


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(40))
def test_python_and_native_code_agree(seed):
    trials.kernel_script(seed)
