"""The results that Baton defines where C or NumPy leaves them open."""

import pickle

import numpy as np
import pytest

from baton.base import numerics
from baton.base.dtype import ELEMENT_TYPES, FLOATS, INTEGERS, dtype_of
from baton.base.errors import UnsupportedError


@pytest.mark.parametrize("source", FLOATS, ids=str)
@pytest.mark.parametrize("target", INTEGERS, ids=str)
def test_a_float_saturates_as_an_integer(source, target):
    limits = np.iinfo(target.numpy)
    x = np.array([np.nan, np.inf, -np.inf, 2.75, -2.75], source.numpy)
    assert numerics.convert(x, target).tolist() == [0, limits.max, limits.min, 2, max(-2, limits.min)]


def test_saturation_is_exact_at_the_edge_of_int64():
    x = np.array([2.0**63, 2.0**63 - 1024, -(2.0**63)])
    assert numerics.convert(x, dtype_of("int64")).tolist() == [2**63 - 1, 2**63 - 1024, -(2**63)]


@pytest.mark.parametrize(("extreme", "last"), [(numerics.maximum, 2), (numerics.minimum, 1)])
def test_extremes_pass_nan_on_and_keep_the_first_zero(extreme, last):
    result = extreme(np.array([np.nan, 1, -0.0, 0.0, 1]), np.array([1, np.nan, 0.0, -0.0, 2]))
    np.testing.assert_array_equal(result, [np.nan, np.nan, 0, 0, last])
    assert np.signbit(result[2:4]).tolist() == [True, False]


def test_integer_division_by_zero_is_zero_and_overflow_wraps():
    a, b = np.array([[7, -7, 7, 7, -128], [2, 2, -2, 0, -1]], np.int8)
    with np.errstate(all="ignore"):
        assert numerics.truncating_divide(a, b).tolist() == [3, -3, -3, 0, -128]
        assert numerics.floor_divide(a, b).tolist() == [3, -4, -4, 0, -128]


def test_a_negative_integer_power_rounds_towards_zero():
    base, exponent = np.array([[2, 2, 1, -1, -1, 0], [3, -1, -5, -3, -2, -1]], np.int32)
    assert numerics.power(base, exponent).tolist() == [8, 0, 1, -1, 1, 0]


def test_a_power_of_one_half_is_not_a_square_root():
    result = numerics.power(np.array([-np.inf, -0.0, 4]), np.array(0.5))
    assert result.tolist() == [np.inf, 0, 2]
    assert not np.signbit(result[1])


def test_there_is_one_object_for_each_dtype():
    for dtype in ELEMENT_TYPES:
        assert dtype_of(dtype.name) is dtype_of(dtype.numpy) is pickle.loads(pickle.dumps(dtype)) is dtype
    with pytest.raises(UnsupportedError, match="no dtype 'complex64'"):
        dtype_of(np.dtype(np.complex64))
