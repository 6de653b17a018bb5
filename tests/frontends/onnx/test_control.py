"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import pytest

import baton
from baton import FormatError, InputError, ShapeError, UnsupportedError
from tests.frontends.onnx.models import (
    assert_agrees,
    assert_agrees_at,
    at_every_level,
    model_of,
    random_inputs,
)
from tests.support import assert_same

CONSTANTS = {"zero": 0, "one": 1, "first": [0], "second": [1], "yes": True, "half": 0.5}


def model_with(inputs, body, outputs="y", opset=21):
    return model_of(inputs, body, outputs, opset, **CONSTANTS)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


@at_every_level
def test_branches_may_give_different_extents(level):
    body = """m = Mul(x, x)
    r, y = If(c) <then_branch = t () => (a, b) { a = Concat<axis=0>(m, x); b = Identity(m) },
                  else_branch = e () => (p, q) { p = Slice(x, first, second); q = Neg(x) }>
    s = Shape(r); z = Add(r, r)"""
    model = model_with("bool[1] c, float[n, 3] x", body, "y, z, s")
    feeds = [{"c": np.array([c]), "x": floats(n, 3)} for c in (True, False) for n in (0, 1, 4)]
    assert_agrees_at(level, model, *feeds)


def test_branch_may_read_a_value_that_is_listed_later():
    body = """y = If(c) <then_branch = t () => (a) { a = Neg(m) }, else_branch = e () => (b) { b = Abs(x) }>
    m = Exp(x)"""
    x = floats(3)
    assert_same(baton.compile(model_with("bool c, float[3] x", body))(True, x), -np.exp(x))


SQUEEZE_IF_ONE = """s = Shape(x); n = Gather(s, zero); c = Equal(n, one)
y = If(c) <then_branch = t () => (a) { a = Squeeze(x, first) },
           else_branch = e () => (b) { b = Identity(x) }>"""


@pytest.mark.parametrize("rows", [1, 2])
def test_known_condition_may_choose_between_ranks(rows):
    model, x = baton.compile(model_with(f"float[{rows}, m] x", SQUEEZE_IF_ONE)), floats(rows, 3)
    assert_same(model(x), x.squeeze())
    assert len(model.program.segments) <= 1


def test_rank_that_depends_on_the_input_is_refused():
    with pytest.raises(UnsupportedError, match=r"f32\[3\] in one branch and f32\[n, 3\] in the other"):
        baton.compile(model_with("float[n, 3] x", SQUEEZE_IF_ONE))


@at_every_level
def test_branch_that_is_not_taken_does_not_fail(level):
    body = """y = If(c) <then_branch = t () => (a) { a = Gather(x, i) },
                         else_branch = e () => (b) { b = ReduceSum<keepdims=0>(x) }>"""
    model = model_with("bool c, float[n] x, int64 i", body)
    assert_agrees_at(level, model, {"c": np.array(False), "x": floats(3), "i": np.array(9)})
    with pytest.raises(InputError, match="is 9"):
        baton.compile(model)(True, floats(3), 9)


def loop(body, carried="float[] s", results="t", given="m, yes, x", outputs="y"):
    return f"{outputs} = Loop({given}) <body = b (int64 i, bool c, {carried}) => (d, {results}) {{ {body} }}>"


LOOPS = {
    "captures": "w = Tanh(x);"
    + loop("d = Identity(c); t = Mul(s, w); u = Neg(t)", results="t, u", outputs="y, z"),
    "grows": loop("d = Identity(c); t = Concat<axis=0>(s, x); u = Shape(s)", results="t, u", outputs="y, z"),
    "stops": loop(
        "t = Add(s, half); a = ReduceMin<keepdims=0>(t); d = Less(a, half); u = Cast<to=1>(i)",
        results="t, u",
        outputs="y, z",
    ),
    "swaps": loop(
        "d = Identity(c); t = Identity(r); u = Add(s, r)",
        "float[] s, float[] r",
        "t, u",
        "m, yes, x, x",
        "y, z",
    ),
    "filters": loop(
        "d = Identity(c); a = Greater(s, half); k = Compress(s, a); t = Sub(k, half); u = Size(t)",
        results="t, u",
        outputs="y, z",
    ),
    "slices by the iteration": loop(
        "d = Identity(c); e = Unsqueeze(i, first); a = Slice(x, first, e); u = ReduceSum(a); t = Add(s, u)",
        results="t, u",
        outputs="y, z",
    ),
    "nests": loop(
        """d = Identity(c)
        t = Loop(i, yes, s) <body = inner (int64 j, bool f, float[] p) => (g, q) {
            g = Identity(f); h = Less(j, one)
            q = If(h) <then_branch = l () => (v) { v = Add(p, x) },
                       else_branch = r () => (w) { w = Mul(p, s) }>
        }>
        u = ReduceSum(t)""",
        results="t, u",
        outputs="y, z",
    ),
}


@at_every_level
@pytest.mark.parametrize("name", LOOPS)
def test_loop(name, level):
    model = model_with("int64 m, float[n] x", LOOPS[name], "y, z")
    assert_agrees_at(level, model, *({"m": np.array(m), "x": floats(n)} for m, n in [(1, 1), (5, 7), (2, 3)]))


@pytest.mark.parametrize("trips", [0, -3])
def test_loop_that_never_runs_gives_its_inputs_and_empty_scans(trips):
    model, x = baton.compile(model_with("int64 m, float[n] x", LOOPS["captures"], "y, z")), floats(3)
    y, z = model(trips, x)
    assert_same([y, z], [x, np.empty((0, 3), "float32")])
    assert not np.shares_memory(x, y)


def test_body_may_need_more_than_the_first_iteration_has():
    body = loop(
        """d = Identity(c); t = Concat<axis=0>(s, x); later = Greater(i, zero)
        u = If(later) <then_branch = l () => (a) { p, a = Split(s, sizes) },
                       else_branch = r () => (b) { b = Identity(x) }>""",
        "float[?] s",
        "t, u",
        outputs="z, y",
    )
    model, x = model_of("int64 m, float[2] x", body, sizes=[2, 2], **CONSTANTS), floats(2)
    assert_same(baton.compile(model)(2, x), np.stack([x, x]))


def test_iteration_number_may_be_declared_a_vector():
    body = loop("d = Identity(c); t = Concat<axis=0>(s, i)", "int64[?] s").replace("int64 i", "int64[1] i")
    assert_same(baton.compile(model_with("int64 m, int64[1] x", body))(3, [7]), np.array([7, 0, 1, 2]))


@at_every_level
def test_while_loop_tests_its_condition_first(level):
    body = loop("t = Mul(s, half); d = Greater(t, half)", "float s", given='"", go, x')
    feeds = [{"go": np.array(go), "x": np.array(40, "float32")} for go in (True, False)]
    assert_agrees_at(level, model_with("bool go, float x", body), *feeds)


def test_loop_over_an_extent_keeps_that_extent():
    body = "e = Shape(x); m = Gather(e, zero);" + LOOPS["captures"]
    model = model_with("float[n] x", body, "z")
    assert baton.compile(model).outputs[0].shape == ("n", "n")
    assert_agrees(model, n=4)


def test_captured_value_is_computed_once():
    program = baton.compile(model_with("int64 m, float[n] x", LOOPS["captures"], "y, z")).program
    kernels = [{step.kernel for step in segment.steps} for segment in program.segments]
    (outside,) = [names for names in kernels if any("tanh" in name for name in names)]
    assert not any("negative" in name for name in outside)


def test_long_loop_collects_every_iteration():
    body = loop("d = Identity(c); t = Add(s, i); u = Identity(t)", "int64 s", "t, u", "m, yes, zero", "z, y")
    assert_same(baton.compile(model_with("int64 m", body))(20_000), np.arange(20_000).cumsum())


def test_scan_output_that_changes_shape_is_an_error():
    body = loop("d = Identity(c); t = Concat<axis=0>(s, x); u = Neg(s)", results="t, u", outputs="z, y")
    with pytest.raises(InputError, match=r"(?s)shapes \[2\] and \[4\] cannot be joined.*'z'"):
        baton.compile(model_with("int64 m, float[2] x", body))(2, floats(2))


SCAN = """y, z, v = Scan({given}) <num_scan_inputs = 2, {attrs} body = b (s, p, q) => (t, u, w) {{
    a = Mul(p, q); t = Add(s, a); u = Tanh(t); w = Add(p, k) }}>"""


@at_every_level
@pytest.mark.parametrize(
    ("inputs", "attrs"),
    [
        ("float[n, 2] x, float[n, 2] r", ""),
        ("float[2, n] x, float[3, 2] r", "scan_input_axes = [-1, 0], scan_input_directions = [0, 1],"),
        ("float[3, 2] x, float[3, 2] r", "scan_output_axes = [1, -2], scan_output_directions = [1, 0],"),
    ],
)
def test_scan(inputs, attrs, level):
    body = SCAN.format(given="h, x, r", attrs=attrs)
    model = model_with(f"float[2] h, float[2] k, {inputs}", body, "y, z, v")
    assert_agrees_at(level, model, random_inputs(model, n=3))


@pytest.mark.parametrize("length", ["0", "n"])
def test_scan_of_nothing_keeps_the_state(length):
    body = SCAN.format(given="h, x, x", attrs="")
    model, h = model_with(f"float[2] h, float[2] k, float[{length}, 2] x", body, "y, z"), floats(2)
    assert_same(baton.compile(model)(h, h, floats(0, 2)), [h, floats(0, 2)])


@at_every_level
@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_8_has_a_batch_and_lengths(lengths, level):
    body = SCAN.format(given=f"{lengths}, h, x, x", attrs="directions = [0, 1],")
    model = model_of("float[b, 2] h, float[2] k, float[b, n, 2] x", body, "y, z, v", 8, lengths=[4, 1, 3])
    assert_agrees_at(level, model, random_inputs(model, b=3, n=4))


def test_scanned_inputs_must_have_one_length():
    body = SCAN.format(given="h, x, r", attrs="")
    with pytest.raises(ShapeError, match=r"one length, but have \[3, 4\]"):
        baton.compile(model_with("float[2] h, float[2] k, float[3, 2] x, float[4, 2] r", body))
    model = baton.compile(model_with("float[2] h, float[2] k, float[n, 2] x, float[m, 2] r", body))
    for n, m in [(3, 4), (4, 3)]:
        with pytest.raises(InputError, match="one length, but have n and m"):
            model(floats(2), floats(2), floats(n, 2), floats(m, 2))


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        (loop("d = Identity(c); t = Neg(missing)"), FormatError, "defines the value 'missing'"),
        (loop("d = Identity(c); t = Neg(s)", given="m, yes, x, x"), FormatError, "must have 4 inputs"),
        (loop("d = Identity(c); t = Neg(s)", outputs="y, z"), FormatError, "2 outputs, but gives only 1"),
        (loop("d = Neg(x); t = Neg(s)"), ShapeError, "must have one element"),
        (loop("d = Identity(c); t = Unsqueeze(s, first)"), UnsupportedError, r"f32\[1, 2\] after it"),
    ],
)
def test_bad_loop_is_explained(body, kind, message):
    with pytest.raises(kind, match=message) as raised:
        baton.compile(model_with("int64 m, float[2] x", body))
    assert raised.value.span.node == "y"
