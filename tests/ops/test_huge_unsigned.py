"""With a uint64 that no int64 holds, an operator is refused, or its definition and reference agree."""

import itertools

import numpy as np
import pytest

from fuzz.definitions import DEFINED
from tests.ops.agreement import assert_refused_or_alike
from tests.support import cases_of


def small_integers(case):
    return [x for x, value in case.inputs.items() if x.dtype.is_integer and 0 < np.size(value) <= 300]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "op", [op for op in DEFINED if any(map(small_integers, cases_of(op)[:2]))], ids=lambda op: op.name
)
def test_a_huge_unsigned_operand_means_one_thing(op):
    for case in cases_of(op)[:2]:
        for changed, huge in itertools.product(small_integers(case), [2**63, 2**64 - 1]):
            values = {**case.inputs, changed: np.array(case.inputs[changed]).astype("uint64")}
            values[changed].flat[0] = huge
            assert_refused_or_alike(case, values)
