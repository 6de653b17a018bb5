"""Tests generated from the samples of Relay's and Relax's operators, which are all composites."""

import pytest

import baton
import baton.frontends.relax.ops
from baton import graph
from tests.support import Case, assert_compiled_alike, cases_of, sample_count, samples_of

NAMES = {
    name
    for name, op in graph.OPERATORS.items()
    if op.samples and op.definition.__module__.startswith(("baton.frontends.relay", "baton.frontends.relax"))
}


@pytest.mark.parametrize(("op", "sample"), samples_of(NAMES.__contains__))
def test_the_expansion_gives_the_reference_answer(op, sample):
    case = Case.of(op, sample)
    case.assert_gives(case.by_definition)


@pytest.mark.sampled(every=8, per="op")
@pytest.mark.parametrize(("op", "sample"), samples_of(NAMES.__contains__))
def test_extents_may_be_unknown(op, sample):
    case = Case.of(op, sample).with_unknown_extents()
    case.assert_gives(graph.evaluate(case.expansion, case.inputs | case.extents))


@pytest.mark.parametrize("name", sorted(NAMES))
def test_native_code_gives_the_reference_answer(name):
    assert_compiled_alike(cases_of(graph.OPERATORS[name])[:1])


@pytest.mark.sampled(every=8)
@pytest.mark.parametrize("name", [name for name in sorted(NAMES) if sample_count(graph.OPERATORS[name]) > 1])
def test_native_code_is_right_on_the_other_samples(name):
    assert_compiled_alike(cases_of(graph.OPERATORS[name])[1:])


@pytest.mark.sampled(every=40)
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.exhaustive] if "3d" in name else []) for name in sorted(NAMES)],
)
def test_native_code_may_have_unknown_extents(name):
    # Samples that differ only in their dtypes and extents give the same loops.
    distinct = {
        (case.call.attrs, *(x.ndim for x in case.inputs.values())): case
        for case in reversed(cases_of(graph.OPERATORS[name]))
    }
    # Proving that loops over many symbols do not race takes far longer than compiling them.
    assert_compiled_alike([case.with_unknown_extents() for case in distinct.values()], verify=False)


@pytest.mark.parametrize(("op", "sample"), samples_of(NAMES.__contains__, rejected=True))
def test_a_wrong_call_is_refused_with_its_line(op, sample):
    with pytest.raises(baton.BatonError, match=sample.rejection) as caught:
        Case.of(op, sample)
    assert "support.py" in str(caught.value)
