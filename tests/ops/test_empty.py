"""With any axis of its operands emptied, an operator is refused, or its definition and reference agree."""

import numpy as np
import pytest

from fuzz.definitions import DEFINED
from tests.ops.agreement import assert_refused_or_alike
from tests.support import Case, samples_of


def cuts(inputs):
    """Each axis alone, and all that have one extent together."""
    extents = {(x, axis): n for x, value in inputs.items() for axis, n in enumerate(np.shape(value))}
    alike = [frozenset(place for place in extents if extents[place] == n) for n in extents.values()]
    return dict.fromkeys([*alike, *(frozenset([place]) for place in extents)])


def emptied(inputs, cut):
    return {
        x: np.asarray(value)[*(slice(0 if (x, axis) in cut else None) for axis in range(x.rank)), ...]
        for x, value in inputs.items()
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.sampled(every=4, per="op")
@pytest.mark.parametrize(("op", "sample"), samples_of({op.name for op in DEFINED}.__contains__))
def test_an_empty_operand_is_ordinary(op, sample):
    case = Case.of(op, sample)
    for cut in cuts(case.inputs):
        assert_refused_or_alike(case, emptied(case.inputs, cut))
