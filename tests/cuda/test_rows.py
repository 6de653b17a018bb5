"""Reductions, transposes, sorts and scans that are large enough to be shared out, against NumPy."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f16, f32, i32, i64, u8
from tests.cuda.test_templates import RANDOM, check, module_of


@pytest.mark.parametrize(
    ("op", "x", "attrs"),
    [
        (ops.reduce_sum, f32[512, 512], {"axes": (0, 1)}),
        (ops.reduce_max, f16[3, 70_001], {"axes": (1,)}),
        (ops.reduce_sum, i32[2_051, 65], {"axes": (0,)}),
        (ops.reduce_sum, f32[5, 2, 16_400], {"axes": (0, 2)}),
        (ops.argmax, u8[140_000], {"axis": 0}),
        (ops.argmax, f32[1_030, 130], {"axis": 0}),
        (ops.reduce_sum, f32["n"], {"axes": (0,)}),
    ],
)
def test_a_long_reduction_with_few_results_is_done_in_parts(op, x, attrs, gpu):
    (step,) = (
        check(lambda x: op(x, **attrs), x, sizes=(0, 5, 3_001) if not x.is_static else (0,)).segments[0].steps
    )
    assert len(step.launches) == 2


@pytest.mark.parametrize(
    ("x", "axes"), [(f32[37, 50], (1, 0)), (f16["n", 24, "m"], (0, 2, 1)), (u8[17, 3, 33], (2, 1, 0))]
)
def test_a_transpose_goes_in_tiles(x, axes, gpu):
    check(lambda x: ops.transpose(x, axes=axes), x, sizes=(1, 19))


@pytest.mark.parametrize("count", [None, 1, 5])
@pytest.mark.parametrize(("x", "axis"), [(f32[2, 1_100], 1), (u8["n", 2], 0), (i64[17], 0)])
def test_a_block_sorts_a_row_stably(x, axis, count, gpu):
    model = baton.compile(
        module_of(lambda x: ops.argsort(x, axis=axis, count=count, descending=True), x), "cuda"
    )
    assert "barrier<" in model.program.device.source
    for size in (5, 64, 300):
        given = RANDOM.integers(0, 40, [n if isinstance(n, int) else size for n in x.shape])
        expected = np.argsort(-given, axis, kind="stable").take(np.arange(count or given.shape[axis]), axis)
        assert np.array_equal(model(given.astype(x.dtype.numpy)), expected)


@pytest.mark.parametrize("attrs", [{}, {"exclusive": True, "reverse": True}], ids=str)
@pytest.mark.parametrize(("x", "axis"), [(f32[3, 1_000], 1), (i32["n", 2], 0), (f16[5, 300], 0)])
def test_a_cumulative_sum_is_shared_out(x, axis, attrs, gpu):
    check(lambda x: ops.cumulative_sum(x, axis=axis, **attrs), x, sizes=(0, 1, 700))


def test_a_widened_result_is_stored_narrow(gpu):
    def build(x):
        y = ops.cast(ops.matmul(x, graph.constant(np.eye(32), "float16")), dtype=graph.f32[1].dtype)
        return {"soft": ops.softmax(y, axis=1), "sum": ops.reduce_sum(y, axes=(0,))}

    assert check(build, f16[16, 32]).segments[0].steps[0].result == "f16[16, 32]"


def test_a_scan_of_one_constant(gpu):
    module = graph.Module.of([], ops.cumulative_sum(graph.constant([2.0], "float32"), axis=0))
    assert baton.compile(module, "cuda", opt_level=0)().tolist() == [2]
