"""With one hard value in a small operand, an operator is refused, or its definition and reference agree."""

import itertools

import numpy as np
import pytest

from baton import graph
from fuzz.definitions import DEFINED
from tests.ops.agreement import assert_refused_or_alike
from tests.support import cases_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def is_small_integer(x, value):
    return x.dtype.is_integer and 0 < np.size(value) <= 300


def is_float_setting(x, value):
    """Such as a scale, a bound or a length."""
    return x.dtype.is_float and 0 < np.size(value) <= 5


def operands_that(is_wanted, operators=DEFINED):
    """Parameters `places`: for each operator, its cases with the inputs of theirs that are wanted."""
    for op in operators:
        cases = cases_of(op)[:3]
        if places := [(c, x) for c in cases for x, value in c.inputs.items() if is_wanted(x, value)]:
            yield pytest.param(places, id=op.name)


def assert_agreed_on(places, hard_values, dtype=None):
    for (case, changed), hard in itertools.product(places, hard_values):
        for position in {0, np.size(case.inputs[changed]) // 2}:
            array = np.array(case.inputs[changed], order="C").astype(dtype or changed.dtype.numpy)
            array.flat[position] = hard
            assert_refused_or_alike(case, {**case.inputs, changed: array})


@pytest.mark.parametrize("places", list(operands_that(is_small_integer)))
def test_an_unsigned_that_no_int64_holds_means_one_thing(places):
    assert_agreed_on(places, [2**63, 2**64 - 1], "uint64")


@pytest.mark.parametrize("places", list(operands_that(is_small_integer)))
def test_a_very_negative_integer_means_one_thing(places):
    assert_agreed_on(places, [-128], "int8")


_WITH_SETTINGS = [op for op in DEFINED if op.fusion is not graph.Fusion.ELEMENTWISE]


@pytest.mark.parametrize("places", list(operands_that(is_float_setting, _WITH_SETTINGS)))
def test_a_setting_that_is_not_a_positive_number_means_one_thing(places):
    assert_agreed_on(places, [0, -3, np.nan, np.inf])


@pytest.mark.parametrize("name", ["vision.roi_align", "vision.roi_pool"])
def test_a_region_whose_image_is_nan_means_one_thing(name):
    case = cases_of(graph.OPERATORS[name])[0]
    rois = np.array(case.inputs[changed := case.call.args[1]])
    rois[0, 0] = np.nan
    assert_refused_or_alike(case, {**case.inputs, changed: rois})


def test_a_range_whose_operands_contradict_its_attributes_means_one_thing():
    case = next(c for c in cases_of(graph.OPERATORS["arange"]) if c.call.attrs["stop"] is not None)
    assert_agreed_on([(case, x) for x in case.inputs], [-3, 7])
