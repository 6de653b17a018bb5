"""With any axis of its operands emptied, an operator is refused, or its definition and reference agree."""

import numpy as np
import pytest

import baton
from baton.graph.reference import apply_definition, apply_operator, type_of_value
from fuzz.definitions import DEFINED
from tests.support import Case, assert_same, samples_of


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


def outcome(apply, op, operands, attrs):
    try:
        op.typing(tuple(map(type_of_value, operands)), attrs)
        return apply(op, operands, attrs)
    except (baton.ShapeError, baton.InputError):
        return None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.sampled(every=4, per="op")
@pytest.mark.parametrize(("op", "sample"), samples_of({op.name for op in DEFINED}.__contains__))
def test_an_empty_operand_is_ordinary(op, sample):
    case = Case.of(op, sample)
    attrs = case.call.attrs.with_extents(case.extents)
    for cut in cuts(case.inputs):
        values = emptied(case.inputs, cut)
        operands = [values[x] if x in values else tuple(map(values.get, x.operands)) for x in case.call.args]
        expected, actual = (outcome(f, op, operands, attrs) for f in (apply_operator, apply_definition))
        assert (expected is None) == (actual is None), [np.shape(x) for x in values.values()]
        if expected is not None:
            assert_same(actual, expected)
