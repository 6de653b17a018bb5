"""An integer variable of TVM's may be negative, unless it is a size."""

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import te, tir, topi
from baton.tvm.arith import Analyzer, ConstIntBound


def test_only_a_size_is_proved_not_to_be_negative():
    x, n, k = te.var("x"), te.var("n"), te.reduce_axis((-2, 2))
    te.placeholder((n,))
    assert [Analyzer().can_prove(v >= 0) for v in (x, n, k, te.size_var("s"))] == [False, False, False, True]
    assert Analyzer().simplify(te.max(n, 0)).same_as(te.max(n, 0))
    assert topi.utils.simplify(te.abs(k)).same_as(te.abs(k))


def test_a_variable_has_the_range_that_it_is_given():
    x, analyzer = te.var("x"), Analyzer()
    assert analyzer.const_int_bound(x) == ConstIntBound(ConstIntBound.NEG_INF, ConstIntBound.POS_INF)
    analyzer.bind(x, tvm.ir.Range(-5, 5))
    assert analyzer.const_int_bound(x * 2 + 1) == ConstIntBound(-9, 9)
    with analyzer.constraint_scope(x >= 0):
        assert analyzer.simplify(x // 5).value == 0
    assert analyzer.const_int_bound(x // 5) == ConstIntBound(-1, 0)
    with pytest.raises(ValueError, match="already has another range"):
        analyzer.update(x, ConstIntBound(7, 9))
    analyzer.update(x, ConstIntBound(7, 9), override=True)
    assert analyzer.const_int_bound(x) == ConstIntBound(7, 9) and not analyzer.can_prove(x < 5)


def test_narrow_integers_are_bounded_by_their_type():
    x = te.var("x", "int8")
    assert Analyzer().const_int_bound(x) == Analyzer().const_int_bound(x * x) == ConstIntBound(-128, 127)


def shifted(schedule_it):
    x, shift = te.placeholder((4,)), te.var("shift")
    doubled = te.compute((4,), lambda i: x[i] * 2, name="doubled")
    y = te.compute((4,), lambda i: doubled[te.min(te.max(i + shift, 0), 3)], name="y")
    return schedule_it([x, shift, y], doubled)


def by_te(params, inner):
    s = te.create_schedule(params[-1].op)
    s[inner].compute_at(s[params[-1]], params[-1].op.axis[0])
    return tvm.build(s, params)


def by_tir(params, inner):
    s = tir.Schedule(te.create_prim_func(params))
    s.compute_at(inner.name, s.get_loops("y")[0])
    return tvm.build(s.mod)


@pytest.mark.parametrize("way", [by_te, by_tir])
def test_a_schedule_holds_for_a_negative_scalar(way):
    shifted(way)(tvm.nd.array(np.float32([1, 2, 3, 4])), -2, result := tvm.nd.empty((4,)))
    assert result.numpy().tolist() == [2, 2, 2, 4]


def test_a_hybrid_loop_may_start_at_a_negative_scalar():
    @te.hybrid.script
    def steps(start):
        count = output_tensor((1,), "int32")  # noqa: F821
        for _ in range(min(start, 0), 1):
            count[0] += 1
        return count

    y = steps(start := te.var("start"))
    tvm.build(te.create_schedule(y.op), [start, y])(-3, result := tvm.nd.empty((1,), "int32"))
    assert result.numpy().tolist() == [4]


def test_a_variable_that_is_in_a_shape_is_checked():
    n = te.var("n")
    y = te.compute((n + 5,), lambda i: te.max(n, 0))
    with pytest.raises(baton.InputError, match=r"n is -1, outside \[0"):
        tvm.build(te.create_schedule(y.op), [n, y])(-1, tvm.nd.empty((4,), "int32"))


def test_a_constant_of_te_is_an_int32_unless_it_says_otherwise():
    assert (te.const(2.0).dtype, tir.const(2.0).dtype) == ("int32", "float32")
    with pytest.raises(baton.ShapeError, match="not a whole number"):
        te.const(0.5)
