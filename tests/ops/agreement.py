"""An operator's definition against its reference, on operands that a sample does not have."""

import baton
from baton.graph.reference import apply_definition, apply_operator, type_of_value
from tests.support import assert_call_gives


def _outcome(apply, op, operands, attrs):
    try:
        op.typing(tuple(map(type_of_value, operands)), attrs)
        return apply(op, operands, attrs)
    except (baton.ShapeError, baton.InputError):
        return None


def assert_refused_or_alike(case, values):
    """`values` stand in for the inputs of `case`."""
    op, attrs = case.call.op, case.call.attrs.with_extents(case.extents)
    operands = [values[x] if x in values else tuple(map(values.get, x.operands)) for x in case.call.args]
    expected, actual = (_outcome(f, op, operands, attrs) for f in (apply_operator, apply_definition))
    assert (expected is None) == (actual is None), operands
    if expected is not None:
        assert_call_gives(case.call, actual, expected)
