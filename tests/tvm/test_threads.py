"""Threads that share memory, run on the CPU. tests/cuda runs the same programs on the device."""

import numpy as np
import pytest

import baton
from baton import tvm
from baton.loops import ir
from baton.tvm.script import from_source
from fuzz import trials
from tests.tvm.threaded import PROGRAMS, X, tiled_product


@pytest.mark.parametrize("program", PROGRAMS)
def test_threads_get_what_the_others_wrote(program):
    function, expected = program()
    for each in (function, from_source(function.script())):
        tvm.build(each, target="llvm")(tvm.nd.array(X), result := tvm.nd.empty(X.shape))
        np.testing.assert_array_equal(result.numpy(), expected)


def test_a_tiled_product_keeps_its_blocks_and_threads_and_stores_only_tiles():
    body = tiled_product()[0].native.body
    loops = [(x.var.name, x.kind.value) for x in ir.walk(body) if isinstance(x, ir.For)]
    assert {name for name, kind in loops if kind == "range"} == {"tile", "k"}
    assert {x.name: np.prod(x.shape) for x in ir.allocated(body)} == {"left": 16, "right": 16, "total": 16}


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(12))
def test_random_threaded_programs_agree_with_numpy(seed):
    trials.tvm_threads(seed)


@pytest.mark.parametrize(
    ("inside", "after", "complaint"),
    [
        ("L[0] = A[t]", "A[0] = L[0]", "each thread has its own L, but it is read outside"),
        ('T.tvm_storage_sync("global")', "pass", "no barrier for all the blocks"),
        ("return 0", "pass", "one thread cannot return"),
    ],
)
def test_what_has_no_meaning_for_threads_is_refused(inside, after, complaint):
    text = f"""
    @T.prim_func
    def main(A: T.Buffer(8)):
        L = T.alloc_buffer(1, scope="local")
        for t in T.thread_binding(8, "threadIdx.x"):
            {inside}
        {after}"""
    with pytest.raises(baton.BatonError, match=rf"(?s){complaint}.*TVMScript \d+>"):
        from_source(text)
