import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f32, i32
from baton.passes.common_subexpressions import eliminate_common_subexpressions
from baton.passes.simplify import simplify
from tests.passes.graphs import assert_rewrites, calls, function_of, module_of, var, weights

x, image = var(f32[2, 3, 4]), var(f32[1, 2, 5, 5])
BORDER = [(0, 0), (0, 0), (1, 2), (0, 1)]


@pytest.mark.parametrize(
    "y",
    [
        ops.multiply(1, ops.divide(x, 1)),
        ops.add(ops.subtract(x, 0.0), -0.0),
        ops.reshape(ops.reshape(x, shape=[24]), shape=[2, 3, 4]),
        ops.transpose(ops.transpose(x, axes=[1, 2, 0]), axes=[-1, 0, 1]),
        ops.cast(x, dtype=x.dtype),
        ops.pad(x, 7, padding=[(0, 0)] * 3),
        ops.slice_(x, starts=[0, 0, 0], sizes=[2, 3, 4], steps=[1, 1, 1]),
        ops.concatenate(x, var(f32[2, 0, 4]), axis=1),
        ops.where(graph.constant(True), x, ops.exp(x)),
    ],
)
def test_an_identity_is_dropped(y):
    assert simplify(function_of(y)).body is x


def test_what_only_looks_like_an_identity_stays():
    backwards = ops.slice_(x, starts=[1, 0, 0], sizes=[2, 3, 4], steps=[-1, 1, 1])
    assert calls(simplify(function_of(backwards))) == "slice"
    assert (
        calls(simplify(function_of(ops.multiply(x, graph.constant(np.ones((5, 1, 1, 1), "f"))))))
        == "multiply"
    )
    assert calls(simplify(function_of(ops.add(x, 0)))) == "add"
    assert calls(simplify(function_of(ops.add(var(i32[2]), 0)))) == ""


def test_a_window_absorbs_only_the_padding_that_it_would_use():
    def left_of(window, value):
        return calls(simplify(function_of(window(ops.pad(image, value, padding=BORDER)))))

    conv, pool = lambda y: ops.conv(y, weights(3, 2, 3, 3)), lambda y: ops.max_pool(y, size=[2, 2])
    assert (left_of(conv, 0), left_of(conv, 1)) == ("conv", "pad conv")
    assert (left_of(pool, -np.inf), left_of(pool, 0)) == ("max_pool", "pad max_pool")


@pytest.mark.parametrize("level", range(4))
def test_nan_and_signed_zeros_survive(level):
    v, given = var(f32[6]), np.array([-0.0, 0.0, np.nan, np.inf, -np.inf, -2], "float32")
    pairs = [(op, constant) for op in ("add", "subtract", "multiply") for constant in (0.0, -0.0)]
    results = [getattr(ops, op)(v, constant) for op, constant in pairs]
    results += [ops.subtract(v, v), ops.divide(v, v), ops.subtract(0.0, v)]
    with np.errstate(invalid="ignore"):
        expected = [getattr(np, op)(given, np.float32(constant)) for op, constant in pairs]
        expected += [given - given, given / given, 0 - given]
    # As text, since -0.0 equals 0.0 and NaN equals nothing.
    assert str(list(baton.compile(module_of(*results), opt_level=level)(given))) == str(expected)


def test_equal_calls_are_computed_once():
    a, b = (ops.exp(ops.add(x, 1)) for _ in range(2))
    assert calls(eliminate_common_subexpressions(function_of(ops.multiply(a, b)))) == "add exp multiply"


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (lambda c: ops.add(x, c), (0.0, -0.0)),
        (lambda alpha: ops.leaky_relu(x, alpha=alpha), (0.0, -0.0)),
        (lambda axis: ops.reduce_sum(x, axes=[axis]), (0, 1)),
    ],
)
def test_calls_that_differ_in_one_bit_stay_apart(make, values):
    a, b = eliminate_common_subexpressions(function_of(*map(make, values))).body.fields
    assert a is not b


PARAMS = (
    "%x: Tensor[(2, 3, 4), float32], %image: Tensor[(1, 2, 6, 6), float32], %w: Tensor[(3, 2, 3, 3), float32]"
)
REWRITES = {
    "transposes compose": (
        "core.transpose(core.transpose(%x, axes=[1, 0, 2]), axes=[0, 2, 1])",
        "core.transpose(%x, axes=[1, 2, 0])",
    ),
    "only the last reshape counts": (
        "core.reshape(core.reshape(%x, shape=[24]), shape=[6, 4])",
        "core.reshape(%x, shape=[6, 4])",
    ),
    "a transpose that moves only an axis of 1 is a reshape": (
        "core.transpose(%image, axes=[1, 2, 0, 3])",
        "core.reshape(%image, shape=[2, 6, 1, 6])",
    ),
    "a known choice still broadcasts": (
        "core.where(False, %x, 2f)",
        "core.broadcast_to(2f, shape=[2, 3, 4])",
    ),
    "padding adds to a window's own, side by side": (
        """
        %padded = core.pad(%image, 0f, padding=[[0, 0], [0, 0], [1, 2], [0, 1]]);
        core.conv(%padded, %w, strides=[2, 1], padding=[[1, 0], [0, 3]])
        """,
        "core.conv(%image, %w, strides=[2, 1], padding=[[2, 2], [0, 4]])",
    ),
    "a large window is pooled an axis at a time": (
        "core.max_pool(%image, size=[5, 4], padding=[[1, 0], [0, 2]])",
        """
        %rows = core.max_pool(%image, size=[1, 4], padding=[[0, 0], [0, 2]], dilation=[1, 1]);
        core.max_pool(%rows, size=[5, 1], padding=[[1, 0], [0, 0]], dilation=[1, 1])
        """,
    ),
}


@pytest.mark.parametrize(("before", "after"), REWRITES.values(), ids=REWRITES)
def test_a_rule_gives_the_right_operands_and_attributes(before, after):
    assert_rewrites(simplify, PARAMS, before, after)


def test_common_subexpressions_merge_and_swapped_operands_do_not():
    assert_rewrites(
        eliminate_common_subexpressions,
        PARAMS,
        "(core.subtract(core.exp(%x), %x), core.subtract(%x, core.exp(%x)), core.subtract(core.exp(%x), %x))",
        "%e = core.exp(%x); %d = core.subtract(%e, %x); (%d, core.subtract(%x, %e), %d)",
    )
