"""Every operator's samples as native code, against the reference."""

import pytest

import baton.ops  # noqa: F401
from baton import graph
from tests.support import assert_compiled_alike, cases_of, sample_count

CORE = {name: op for name, op in sorted(graph.OPERATORS.items()) if name.startswith("core.")}

pytestmark = pytest.mark.filterwarnings("ignore:.*division by zero")


@pytest.mark.parametrize("name", CORE)
def test_native_code_gives_the_reference_answer(name):
    cases = cases_of(CORE[name])
    assert_compiled_alike(cases[:1] if CORE[name].is_composite else cases)


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    "name", [name for name, op in CORE.items() if op.is_composite and sample_count(op) > 1]
)
def test_a_composite_is_right_on_its_other_samples(name):
    assert_compiled_alike(cases_of(CORE[name])[1:])


@pytest.mark.sampled(every=8)
@pytest.mark.parametrize(
    "name", [name for name, op in CORE.items() if op.fusion is not graph.Fusion.ELEMENTWISE]
)
def test_unoptimised_code_gives_the_reference_answer(name):
    assert_compiled_alike(cases_of(CORE[name]), level=0)
