"""Random kernel scripts give the same answer as plain Python and compiled."""

import numpy as np
import pytest

from baton import scalar, tensor
from baton.base.dtype import float32, int64
from baton.compiler.kernel import compile_kernel
from tests.tensor.random_scripts import random_script


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(40))
def test_python_and_native_code_agree(seed):
    function, source, (x, w, items) = random_script(seed)
    rows, columns = (scalar.Var("rows"), scalar.Var("columns")) if seed % 2 else x.shape
    inputs = [tensor.placeholder([rows, columns], int64, "x"), tensor.placeholder([columns], float32, "w")]
    compiled = compile_kernel(tensor.lower([*inputs, *function(*inputs, items)]), threads=1)
    expected = function(x, w, items)
    actual = [np.full_like(array, 77) for array in expected]
    compiled(x, w, *actual)
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, e, err_msg=source)
