"""Lanes that are masked off must neither be written nor read. LLVM has forgotten both."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base.dtype import dtype_of


@pytest.mark.parametrize(("wide", "narrow"), [("float32", "bfloat16"), ("int32", "int8"), ("int64", "int32")])
def test_groups_of_one_filter_keep_their_neighbours(wide, narrow):
    x, w = (
        graph.Var(name, type=graph.tensor_type(shape, wide))
        for name, shape in [("x", [1, 4, 2]), ("w", [2, 2, 1])]
    )
    module = graph.Module.of([x, w], ops.cast(ops.conv(x, w, groups=2), dtype=dtype_of(narrow)))
    result = baton.compile(module)(np.arange(1, 9, dtype=wide).reshape(1, 4, 2), np.ones((2, 2, 1), wide))
    assert result.ravel().tolist() == [4, 6, 12, 14]
    assert baton.compile(module, "llvm -mtriple=aarch64-linux-gnu").program.code.objects


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_tail_of_a_product_is_not_read_past_its_end(dtype):
    """`check` puts a guard page behind the input."""
    x = graph.Var("x", type=graph.tensor_type(["n", 1], dtype))
    module = graph.Module.of([x], ops.reduce_sum(ops.multiply(x, 0.3), axes=(1,)))
    assert baton.check(module, np.ones((3, 1), dtype), seconds=0, script=False).ok
