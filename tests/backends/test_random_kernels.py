"""Random kernels under random schedules give the evaluator's answer as native code."""

import numpy as np
import pytest

from baton import loops
from baton.compiler.kernel import compile_kernel
from tests.loops.random_kernels import random_scheduled_kernel
from tests.support import runnable_targets


def check(seed):
    original, scheduled, arguments = random_scheduled_kernel(seed)
    expected, actual = ([array.copy() for array in arguments] for _ in range(2))
    loops.run(original, expected)
    targets = runnable_targets()
    compile_kernel(scheduled, targets[seed // 3 % len(targets)], threads=2)(*actual)
    np.testing.assert_equal(actual, expected, str(scheduled))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("seed", range(90))
def test_native_code_gives_the_evaluators_answer(seed):
    check(seed)
