"""The only run-time index checks in Baton's operators are those on indices that come from data."""

import pytest

import baton.ops  # noqa: F401
from baton import graph, loops, tensor
from baton.graph.operator import requirements_of
from baton.loops.simplify import simplify
from tests.support import Case, samples_of


def is_core_primitive(name):
    return name.startswith("core.") and not graph.OPERATORS[name].is_composite and name != "core.read_extents"


@pytest.mark.sampled(every=3, per="op")
@pytest.mark.parametrize(("op", "sample"), samples_of(is_core_primitive))
def test_every_access_is_proved_in_bounds(op, sample):
    call = Case.of(op, sample).call
    operands = op.placeholders([x.type for x in call.args])
    result = op.compute(operands, call.attrs)
    outputs = result if isinstance(result, tuple) else [result]
    assumes = [requirement.condition for requirement in requirements_of(call)]
    loops.verify(simplify(tensor.lower([*operands, *outputs], assumes=assumes)))
