"""Random kernels under random schedules give the evaluator's answer as native code."""

import pytest

from fuzz import trials


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("seed", range(90))
def test_native_code_gives_the_evaluators_answer(seed):
    trials.schedule(seed)
