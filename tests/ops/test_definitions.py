"""Tests generated from the operators' samples: each definition against its NumPy reference."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph.reference import type_of_value
from baton.graph.types import admits, with_extents
from tests.support import Case, samples_of


def is_core(name):
    return name.startswith("core.")


COMPOSITES = {name for name, op in graph.OPERATORS.items() if is_core(name) and op.is_composite}
PRIMITIVES = set(filter(is_core, graph.OPERATORS)) - COMPOSITES - {"core.read_extents"}


# The quick run checks every sample of a primitive as native code, and every sample of a composite here.
@pytest.mark.parametrize(
    ("op", "sample"),
    samples_of(COMPOSITES.__contains__)
    + samples_of(PRIMITIVES.__contains__, marks=pytest.mark.sampled(every=4, per="op")),
)
def test_the_definition_gives_the_reference_answer(op, sample):
    case = Case.of(op, sample)
    assert admits(with_extents(case.call.type, case.extents), type_of_value(case.expected))
    case.assert_gives(case.by_definition)


@pytest.mark.parametrize(("op", "sample"), samples_of(is_core, rejected=True))
def test_a_wrong_call_is_refused_with_its_line(op, sample):
    with pytest.raises(baton.BatonError, match=sample.rejection) as caught:
        Case.of(op, sample)
    assert str(caught.value).startswith(op.short_name)
    assert "support.py" in str(caught.value)


@pytest.mark.parametrize("dtype", ["uint8", np.uint8, np.dtype("uint8")])
def test_a_dtype_may_be_given_by_its_name(dtype):
    x = graph.constant([1.5], "float32")
    assert ops.cast(x, dtype=dtype).type is graph.constant([1], "uint8").type
    with pytest.raises(baton.BatonError, match="cast: there is no dtype 'byte'") as refusal:
        ops.cast(x, dtype="byte")
    assert "test_definitions.py" in str(refusal.value)
