"""With a uint64 that no int64 holds, an operator is refused, or its definition and reference agree."""

import itertools

import numpy as np
import pytest

from baton.graph.reference import apply_definition, apply_operator
from fuzz.definitions import DEFINED
from tests.ops.test_empty import outcome
from tests.support import assert_same, cases_of


def small_integers(case):
    return [x for x, value in case.inputs.items() if x.dtype.is_integer and 0 < np.size(value) <= 300]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "op", [op for op in DEFINED if any(map(small_integers, cases_of(op)[:2]))], ids=lambda op: op.name
)
def test_a_huge_unsigned_operand_means_one_thing(op):
    for case in cases_of(op)[:2]:
        attrs = case.call.attrs.with_extents(case.extents)
        for changed, huge in itertools.product(small_integers(case), [2**63, 2**64 - 1]):
            values = {**case.inputs, changed: np.array(case.inputs[changed]).astype("uint64")}
            values[changed].flat[0] = huge
            given = [values[x] if x in values else tuple(map(values.get, x.operands)) for x in case.call.args]
            expected, actual = (outcome(f, op, given, attrs) for f in (apply_operator, apply_definition))
            assert (expected is None) == (actual is None), (changed.name, huge)
            if expected is not None:
                assert_same(actual, expected)
