"""TVMScript's meanings: scopes, nested blocks, and returned scalars."""

import ctypes

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import tir
from baton.tvm.script import from_source
from baton.tvm.script import tir as T
from fuzz import trials


def filled(body, **outer):
    """What a function with this body leaves in B, which starts as six zeros."""
    function = from_source(f'@T.prim_func\ndef main(B: T.Buffer(6, "int32")):\n{body}', outer)
    tvm.build(function)(result := tvm.nd.array(np.zeros(6, "int32")))
    return result.numpy().tolist()


@pytest.mark.parametrize(
    "scope",
    [
        "for x in range(2, 3):",
        "for i in range(1):\n        x = x + 1",
        "if B[5] == 0:\n        x = 2",
        "if True:\n        x: T.int32 = 2",
        "with T.block('b'):\n        x = T.axis.spatial(6, 2)",
        "with T.attr(0, 'pragma_unroll', 1):\n        x = B[5] + 2",
    ],
)
@pytest.mark.parametrize("outer", ["x = 1", "pass"], ids=["local", "global"])
def test_a_name_shadows_an_outer_one_only_until_its_scope_ends(scope, outer):
    assert filled(f"    {outer}\n    {scope}\n        B[0] = x\n    B[1] = x", x=1) == [2, 1, 0, 0, 0, 0]


def test_a_buffer_can_be_shadowed_too():
    body = """
    for i in range(2):
        B = T.alloc_buffer(6, "int32")
        B[i] = 7
    B[0] = 1"""
    assert filled(body) == [1, 0, 0, 0, 0, 0]


def test_an_axis_cannot_be_read_after_its_block():
    body = """
    for i in range(6):
        with T.block("first"):
            vi = T.axis.spatial(6, i)
        B[vi] = 1"""
    with pytest.raises(tvm.error.DiagnosticError, match="vi was defined inside a block that has ended"):
        filled(body)


def test_a_total_is_kept_by_an_update_but_not_by_a_new_binding():
    body = "    total = 0\n    for i in range(4):\n        {}\n    B[0] = total"
    assert filled(body.format("total += i"))[0] == 6
    with pytest.warns(baton.BatonWarning, match="leaves the outer total as it was"):
        assert filled(body.format("total = total + i"))[0] == 0


def test_the_predicate_and_the_init_of_a_block_come_first_wherever_they_are_written():
    body = """
    for i, k in T.grid(6, 3):
        with T.block("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            B[vi] = B[vi] + vk + 1
            with T.init():
                B[vi] = 10
            T.where(i < 2)"""
    assert filled(body) == [16, 16, 0, 0, 0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_shadowed_names_agree_with_python(seed):
    trials.tvm_scopes(seed)


@T.prim_func
def nested(A: T.Buffer((2, 4), "float32"), B: T.Buffer((2, 4), "float32")):
    for i in range(2):
        with T.block("outer"):
            vi = T.axis.spatial(2, i)
            for j in range(3):
                with T.block("clear"):
                    B[vi, j] = T.float32(0)
            for j in range(4):
                with T.block("copy"):
                    B[vi, j] = A[vi, j]


def test_get_loops_gives_the_loops_between_a_block_and_its_parent():
    def extents(sch):
        return [[int(sch.get(x).extent) for x in sch.get_loops(name)] for name in ("outer", "clear", "copy")]

    sch = tir.Schedule(nested)
    assert extents(sch) == [[2], [3], [4]]
    halves = sch.split(sch.get_loops("copy")[0], [2, 2])
    sch.split(sch.get_loops("outer")[0], [1, 2])
    assert extents(sch) == extents(tir.Schedule(sch.mod)) == [[1, 2], [3], [2, 2]]
    sch.fuse(*halves)
    assert extents(sch) == [[1, 2], [3], [4]]


def test_the_children_of_a_block_are_those_directly_inside_it():
    sch = tir.Schedule(nested)
    children = {x: [y.name for y in sch.get_child_blocks(x)] for x in ("root", "outer", "copy")}
    assert children == {"root": ["outer"], "outer": ["clear", "copy"], "copy": []}
    assert sch.get_child_blocks(sch.get_loops("outer")[0]) == [sch.get_block("outer")]
    assert sch.get_producers("copy") == sch.get_consumers("outer") == []


@T.prim_func  # noqa: RET503
def position(A: T.Buffer((4,), "float32"), wanted: T.float32) -> T.int32:
    for i in range(4):
        if A[i] == wanted:
            return i
        A[i] = T.float32(0)
    if wanted < 0:
        return -1


def test_a_function_returns_a_scalar_and_runs_no_further(tmp_path):
    parsed = from_source(position.script())
    tvm.ir.assert_structural_equal(parsed, position)
    assert len(parsed.params) == 2
    tvm.build(parsed).export_library(tmp_path / "position.so")
    for built in (tvm.build(position), tvm.runtime.load_module(tmp_path / "position.so")):
        values = tvm.nd.array(np.float32([5, 6, 6, 7]))
        assert built(values, 6) == 1
        assert values.numpy().tolist() == [0, 6, 6, 7]
        assert (built(values, -9), built(values, 9)) == (-1, None)
    with pytest.raises(baton.InputError, match=r"takes 2 arguments \(A, wanted\), but got 1"):
        built(values)


@pytest.mark.parametrize(
    ("result", "statement", "expected"),
    [
        ("", "return x / 2", 1.5),
        ("", "T.evaluate(T.ret(x > 2))", True),
        (" -> T.int8", "return 300", 44),
        (" -> T.float32", "while x > 0:\n        return x", 3.0),
    ],
)
def test_a_result_has_the_declared_type_or_else_its_own(result, statement, expected):
    actual = tvm.build(from_source(f"@T.prim_func\ndef main(x: T.float32){result}:\n    {statement}"))(3)
    assert (actual, type(actual)) == (expected, type(expected))


def test_a_c_function_is_called_once_for_each_time_that_it_is_written():
    body = """
    T.evaluate(T.call_extern("int32", "srand", 7))
    for i in range(3):
        drawn = T.call_extern("int32", "rand")
        B[i] = drawn
        B[i + 3] = drawn
    B[5] = T.if_then_else(B[0] < 0, T.call_extern("int32", "rand") + T.call_extern("int32", "rand"), B[5])
    B[0] = T.call_extern("int32", "rand") ^ T.call_extern("int32", "rand")"""
    actual = filled(body)
    (libc := ctypes.CDLL(None)).srand(7)
    a, b, c, d, e = (libc.rand() for _ in range(5))
    assert actual == [d ^ e, b, c, a, b, c]


def test_the_strides_in_a_signature_are_checked():
    function = from_source("@T.prim_func\ndef main(A: T.Buffer((2, 2), strides=(4, 1))):\n    A[1, 0] = 1")
    with pytest.raises(baton.InputError, match="the array is dense, so `4` must be 2"):
        tvm.build(function)(tvm.nd.empty((2, 2)))
