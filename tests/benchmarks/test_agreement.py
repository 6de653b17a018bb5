import numpy as np
import pytest

from benchmarks.agreement import Check, relative_error

EXPECTED = [np.array([1000.0, 0.0]), np.array([-4.0, 1.0])]


def test_each_output_is_measured_against_its_own_largest_value():
    assert relative_error([np.array([1000.0, 10.0]), np.array([-4.0, 2.0])], EXPECTED) == 0.25


@pytest.mark.parametrize(
    "rest",
    [[np.array([-4.0, np.nan])], [np.array([[-4.0, 1.0]])], [np.float32([-4.0, 1.0])], []],
    ids=["nan", "shape", "dtype", "missing"],
)
def test_a_malformed_output_never_passes(rest):
    assert not Check(relative_error([EXPECTED[0], *rest], EXPECTED), cold_seconds=0).passed
