"""ONNX's node tests, the runner that `make conformance` uses, and the generated page."""

import copy
import os
import time
from contextlib import closing
from fnmatch import fnmatchcase

import pytest

from baton.base.isolation import Isolated
from conformance import page
from conformance.cases import Outcome, Verdict, is_in_scope, judge, load_cases
from conformance.isolation import outcome_in


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in load_cases()}


SHARES = 32

REFUSED = (
    "test_image_decoder_*",
    # A rank depends on data.
    "test_affine_grid_2d*_expanded",
    "test_affine_grid_3d_align_corners_expanded",
)
"""The tests that Baton refuses although it has their domain and their types."""


def is_as_it_should_be(case, verdict):
    if not is_in_scope(case):
        return verdict is not Verdict.FAILED
    if any(fnmatchcase(case.name, pattern) for pattern in REFUSED):
        return verdict is Verdict.REFUSED
    return verdict in (Verdict.PASSED, Verdict.DISAGREED)


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.sampled(every=4))])
def test_each_node_test_passes_unless_it_is_listed(cases, target, share):
    outcomes = [(case, judge(case, target=target)) for case in [*cases.values()][share::SHARES]]
    assert {case.name: x for case, x in outcomes if not is_as_it_should_be(case, x.verdict)} == {}


def test_each_kind_of_outcome_is_told_apart(cases):
    wrong = copy.copy(cases["test_abs"])
    wrong.model = cases["test_neg"].model
    verdicts = [
        judge(case, target="reference").verdict
        for case in (wrong, cases["test_string_concat"], cases["test_bernoulli"])
    ]
    assert verdicts == [Verdict.FAILED, Verdict.REFUSED, Verdict.DISAGREED]


def test_the_runner_outlives_a_crash():
    with closing(Isolated()) as process:
        for status in (3, 4):
            assert outcome_in(process, os._exit, status, 60) == Outcome(
                Verdict.CRASHED, f"exit status {status}"
            )


def test_the_runner_outlives_a_hang():
    with closing(Isolated()) as process:
        assert outcome_in(process, time.sleep, 600, 0.1).verdict is Verdict.CRASHED


def test_the_page_of_operators_is_current():
    assert page.PATH.read_text(encoding="utf-8") == page.page(), "run `python -m conformance.page`"
