"""Sequences and optionals, inside models and as their inputs and outputs."""

import numpy as np
import pytest

import baton
from baton import InputError, ShapeError, UnsupportedError
from baton.frontends.onnx import import_model
from baton.graph.inference import infer_types
from tests.frontends.onnx.models import assert_agrees_at, at_every_level, model_of, random_inputs
from tests.support import assert_same

ROWS = [np.arange(n * 2, dtype="float32").reshape(n, 2) for n in (1, 3, 0, 2)]

EDITS = """s = SplitToSequence<axis=1>(x, sizes); t = SequenceInsert(s, x, i); u = SequenceErase(t, j)
v = SequenceErase(u); n = SequenceLength(v); a = SequenceAt(t, j); y = ConcatFromSequence<axis=-1>(t)"""


@at_every_level
def test_sequence_that_is_known_stays_in_one_native_call(level):
    model = model_of("float[b, 6] x", EDITS, "y, a, n", sizes=[1, 2, 3], i=-1, j=1)
    assert len(baton.compile(model).program.segments) == 1
    assert_agrees_at(level, model, random_inputs(model, b=2))


@at_every_level
@pytest.mark.parametrize("sizes", [np.array(4), np.array([2, 0, 4])])
def test_sizes_and_positions_may_be_inputs(sizes, level):
    model = model_of(f"float[b, w] x, int64{'[k]' * sizes.ndim} sizes, int64 i, int32 j", EDITS, "y, a, n, t")
    x = np.arange(12, dtype="float32").reshape(2, 6)
    feeds = [
        {"x": x, "sizes": sizes, "i": np.array(i), "j": np.array(j, "int32")} for i, j in [(0, -1), (2, 0)]
    ]
    assert_agrees_at(level, model, *feeds)


@at_every_level
@pytest.mark.parametrize("rows", ["3", "n"])
def test_rows_are_unstacked_and_stacked(rows, level):
    body = "s = SplitToSequence<keepdims=0>(x); y = ConcatFromSequence<axis=1, new_axis=1>(s)"
    model = model_of(f"float[{rows}, 2] x", body, "y, s")
    assert_agrees_at(level, model, {"x": ROWS[1]})


@at_every_level
@pytest.mark.parametrize(
    "split",
    [
        "s = SplitToSequence<keepdims=0>(x, one)",
        "e = Shape<end=1>(x); o = Expand(one, e); s = SplitToSequence(x, o)",
    ],
)
def test_rows_are_read_from_their_tensor_as_pytorch_splits_them(split, level):
    body = f"{split}; y = SequenceAt(s, i); k = SequenceLength(s)"
    model = model_of("float[n, m] x, int64 i", body, "y, k", one=1)
    assert_agrees_at(level, model, *({"x": ROWS[1], "i": np.array(i)} for i in (1, -1)))
    assert baton.compile(model).outputs[0].shape[-1] == "m"


@at_every_level
def test_two_sequences_may_grow_from_one(level):
    body = "a = SequenceInsert(s, x); n = Neg(x); b = SequenceInsert(s, n); c = SequenceInsert(a, n)"
    model = model_of("seq(float[?, 2]) s, float[1, 2] x", body, "a, b, c")
    assert_agrees_at(level, model, {"s": ROWS, "x": ROWS[0] + 1})


GROWN = """e = SequenceEmpty()
s = Loop(m, "", e) <body = b (int64 i, bool c, seq(float[]) p) => (d, q) {
    d = Identity(c); f = Cast<to=1>(i); t = Mul(x, f); q = SequenceInsert(p, t) }>
y = ConcatFromSequence<axis=0>(s)"""


@at_every_level
def test_loop_grows_a_sequence(level):
    feeds = [{"m": np.array(m), "x": x} for m, x in [(1, ROWS[0]), (4, ROWS[1])]]
    assert_agrees_at(level, model_of("int64 m, float[n, 2] x", GROWN, "y, s"), *feeds)


def test_loop_reads_the_sequence_that_it_started_empty():
    body = """e = SequenceEmpty()
    y = Loop(m, "", e) <body = b (int64 i, bool c, seq(float[1, 2]) p) => (d, q) {
        d = Identity(c); later = Cast<to=9>(i)
        t = If(later) <then_branch = l () => (a) { v = SequenceAt(p, last); a = Add(v, x) },
                       else_branch = r () => (b) { b = Identity(x) }>
        q = SequenceInsert(p, t) }>"""
    x = ROWS[0]
    assert_same(baton.compile(model_of("int64 m, float[1, 2] x", body, last=-1))(3, x), [x, 2 * x, 3 * x])


def test_users_passes_see_a_well_typed_module():
    model = model_of("int64 m, float[n, 2] x", GROWN)
    assert infer_types(module := import_model(model)).main.body.type is module.main.body.type
    assert_same(baton.compile(model, passes=[lambda m: m])(2, ROWS[0]), np.float32([[0, 0], [0, 1]]))


MAP = """y, z = SequenceMap(s, t, k) <body = b (float[] p, float[] q, float[] r) => (float[] u, int64[] v) {
    a = Add(p, q); u = Mul(a, r); v = Shape(p) }>"""


@at_every_level
def test_map_over_lists(level):
    model = model_of("seq(float[?, 2]) s, seq(float[?, 2]) t, float[2] k", MAP, "y, z")
    assert_agrees_at(level, model, {"s": ROWS, "t": ROWS, "k": np.float32([2, 3])})
    assert baton.compile(model)([], [], [2, 3]) == ([], [])
    with pytest.raises(InputError, match="outside a sequence of 3"):
        baton.compile(model)(ROWS[:3], ROWS, [2, 3])


def test_map_over_known_sequences_of_mixed_ranks():
    model = model_of("float[3, 2] x, float[2] k", "s = SequenceConstruct(x, k); t = Identity(s);" + MAP, "y")
    x, k = ROWS[1], np.float32([2, 3])
    assert_same(baton.compile(model)(x, k), [2 * x * k, 2 * k * k])


OR_ELSE = """h = OptionalHasElement(o)
y = If(h) <then_branch = t () => (a) { v = OptionalGetElement(o); a = Add(v, x) },
           else_branch = e () => (b) { b = Identity(x) }>
z = Identity(o)"""


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_optional_is_none_or_its_value(target):
    model, x = (
        baton.compile(model_of("optional(float[n, 2]) o, float[n, 2] x", OR_ELSE, "y, z"), target),
        ROWS[1],
    )
    assert_same(model(x, x), [2 * x, x])
    y, z = model(None, x)
    assert_same(y, x)
    assert z is None


def test_branches_may_give_something_or_nothing():
    body = """y = If(c) <then_branch = t () => (a) { s = SequenceConstruct(x); a = Optional(s) },
                         else_branch = e () => (b) { b = Optional<type = seq(float[2])>() }>"""
    model = baton.compile(model_of("bool c, float[2] x", body))
    assert_same(model(True, [1, 2]), [np.float32([1, 2])])
    assert model(False, [1, 2]) is None


def test_lists_survive_saving_and_belong_to_the_caller(tmp_path):
    baton.compile(model_of("seq(float[?, 2]) s", "y = SequenceInsert(s, w)", w=ROWS[0])).save(
        tmp_path / "m.baton"
    )
    model = baton.load(tmp_path / "m.baton")
    assert str(model.inputs[0]) == "s: sequence of float32[?, 2]"
    for array in model(given := [ROWS[1].copy()]):
        array[...] = -1
    assert_same(model(given), [ROWS[1], ROWS[0]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (ROWS[0], "must be a list of arrays"),
        (None, "must be a list of arrays"),
        ([ROWS[0], ROWS[1].T], r"'s\[1\]' must have shape \[\?, 2\]"),
        ([ROWS[0].astype("int8")], r"'s\[0\]' must be float32"),
        ([ROWS[0]], "(?s)position 1 is outside a sequence of 1.*'y'"),
    ],
)
def test_bad_list_is_explained(given, message):
    with pytest.raises(InputError, match=message):
        baton.compile(model_of("seq(float[?, 2]) s", "y = SequenceAt(s, i)", i=1))(given)


def test_empty_optional_cannot_be_read():
    with pytest.raises(InputError, match="has no value"):
        baton.compile(model_of("optional(float[2]) o", "y = OptionalGetElement(o)"))(None)


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("y = Neg(s)", ShapeError, "must be a tensor, not sequence"),
        ("y = SequenceLength(i)", ShapeError, "must be a sequence"),
        ("y = SequenceInsert(s, i)", ShapeError, r"cannot hold a i64\[\]"),
        ("y = SequenceAt(s, i)", UnsupportedError, "one rank"),
    ],
)
def test_bad_use_is_explained(body, kind, message):
    with pytest.raises(kind, match=message):
        baton.compile(model_of("seq(float[]) s, int64 i", body))
