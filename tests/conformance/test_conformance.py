"""A share of ONNX's node tests, the runner that `make conformance` uses, and the generated page."""

import copy
import os
import time
from contextlib import closing

import pytest

from conformance import page
from conformance.cases import Outcome, Verdict, is_plain, judge, load_cases
from conformance.isolation import Isolated


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in load_cases()}


@pytest.mark.parametrize(
    ("target", "stride"),
    [("reference", 17), ("cpu", 67), pytest.param("reference", 3, marks=pytest.mark.exhaustive)],
)
def test_a_share_of_the_node_tests_pass(cases, target, stride):
    outcomes = {
        case.name: judge(case, target=target) for case in [*filter(is_plain, cases.values())][::stride]
    }
    assert {name: x.detail for name, x in outcomes.items() if x.verdict is Verdict.FAILED} == {}
    assert sum(x.verdict is Verdict.PASSED for x in outcomes.values()) > 0.9 * len(outcomes)


def test_each_kind_of_outcome_is_told_apart(cases):
    wrong = copy.copy(cases["test_abs"])
    wrong.model = cases["test_neg"].model
    verdicts = [
        judge(case, target="reference").verdict
        for case in (wrong, cases["test_string_concat"], cases["test_bernoulli"])
    ]
    assert verdicts == [Verdict.FAILED, Verdict.REFUSED, Verdict.DISAGREED]


def test_the_runner_outlives_a_crash():
    with closing(Isolated(os._exit, seconds=60)) as isolated:
        for status in (3, 4):
            assert isolated(status) == Outcome(Verdict.CRASHED, f"the process ended with status {status}")


def test_the_runner_outlives_a_hang():
    with closing(Isolated(time.sleep, seconds=0.1)) as isolated:
        assert isolated(600).verdict is Verdict.CRASHED


def test_the_page_of_operators_is_current():
    assert page.PATH.read_text(encoding="utf-8") == page.page(), "run `python -m conformance.page`"
