"""State that a session keeps between calls, against NumPy and against feeding the outputs back by hand."""

import pickle
import runpy
import signal

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.backends.groups import IN_PLACE
from baton.compiler.options import Observer
from baton.graph import f32, i64, symbol
from baton.ops.creation import extent_as_value
from baton.runtime.model import native_of

LEVELS = [("cpu", 0), ("cpu", 3), ("reference", 3)]
CACHES = {"past_k": "k", "past_v": "v"}
TABLE = np.random.default_rng(0).standard_normal((10, 2, 8), np.float32)


def decoder():
    """Attention over a cache, and then a lookup that may fail."""
    batch, past, new = map(symbol, ["batch", "past", "new"])
    ids, pick = graph.Var("ids", type=i64[batch, new]), graph.Var("pick", type=i64[()])
    pasts = [graph.Var(name, type=f32[batch, 2, past, 8]) for name in CACHES]
    q = ops.take(graph.constant(TABLE), ids, axis=0)
    k, v = (ops.concatenate(x, ops.transpose(q, axes=(0, 2, 1, 3)), axis=2) for x in pasts)
    start, length = (ops.reshape(extent_as_value(n, ids.dtype), shape=(1,)) for n in (past, past + new))
    y = ops.take(ops.attention(q, k, v, start, length, scale=0.5, right=0), pick, axis=2)
    return graph.Module.of([ids, pick, *pasts], {"k": k, "y": y, "v": v})


def ring():
    """Two tables that are scattered into, a running sum, and a state that never changes."""
    at, x = graph.Var("at", type=i64[2, 1]), graph.Var("x", type=f32[2, 3])
    a, b, total, fixed = (graph.Var(name, type=f32[5, 3]) for name in ("a", "b", "total", "fixed"))
    new_a = ops.scatter_nd(a, at, x)
    new_b = ops.scatter_nd(b, ops.add(at, 1), ops.slice_(new_a, starts=(0, 0), sizes=(2, 3), steps=(1, 1)))
    outputs = {
        "A": new_a,
        "B": new_b,
        "TOTAL": ops.add(total, new_b),
        "FIXED": fixed,
        "y": ops.add(new_a, fixed),
    }
    return graph.Module.of([at, x, a, b, total, fixed], outputs), {x.lower(): x for x in list(outputs)[:4]}


def whole(ids):
    empty = np.zeros((len(ids), 2, 0, 8), np.float32)
    return baton.compile(decoder(), "reference")(ids, 1, empty, empty)


def steps_of(model):
    return [step.kernel for segment in native_of(model).program.segments for step in segment.steps]


IDS = np.random.default_rng(1).integers(0, 10, (3, 150))


@pytest.mark.parametrize(("target", "level"), LEVELS)
def test_a_sequence_in_pieces_gives_what_it_does_whole(target, level):
    session = baton.compile(decoder(), target, opt_level=level, state=CACHES).session()
    pieces = [session.run({"ids": x, "pick": 1}) for x in np.split(IDS, [5, 6, 6, 70, 71], axis=1)]
    k, y, v = whole(IDS)
    assert {tuple(x) for x in pieces} == {("y",)}
    np.testing.assert_allclose(np.concatenate([x["y"] for x in pieces], axis=1), y, atol=1e-5)
    np.testing.assert_equal(session.state, {"past_k": k, "past_v": v})


def test_appending_neither_copies_nor_moves_the_cache():
    model = baton.compile(decoder(), state=CACHES)
    assert len(native_of(model).program.segments[0].aliases) == 2
    assert not [name for name in steps_of(model) if "concatenate" in name or name.startswith("slice")]


def test_a_precision_keeps_the_cache_in_16_bits():
    model = baton.compile(decoder(), state=CACHES, precision="int8")
    assert [x.dtype for x in native_of(model).inputs[2:4]] == [np.float16] * 2
    np.testing.assert_allclose(
        (session := model.session()).run({"ids": IDS, "pick": 1})["y"], whole(IDS)[1], atol=5e-3
    )
    assert session.state["past_k"].dtype == np.float32


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_failed_call_and_a_truncation_leave_the_earlier_tokens(target):
    session = baton.compile(decoder(), target, state=CACHES).session()
    session.run({"ids": IDS[:, :40], "pick": 1})
    with pytest.raises(baton.BoundsError):
        session.run({"ids": IDS[:, ::-1], "pick": 2})
    with pytest.raises(baton.InputError, match="batch"):
        session.run({"ids": IDS[:2], "pick": 1})
    with pytest.raises(baton.InputError, match="has 40 entries"):
        session.truncate(41)
    session.truncate(30)
    np.testing.assert_allclose(
        session.run({"ids": IDS[:, 30:], "pick": 1})["y"], whole(IDS)[1][:, 30:], atol=1e-5
    )


def test_given_state_is_copied_and_sessions_are_apart():
    model, (k, _, v) = baton.compile(decoder(), state=CACHES), whole(IDS[:, :9])
    given = {"past_k": k.copy(), "past_v": v.copy()}
    first, second = model.session(given), model.session()
    given["past_k"][...] = np.nan
    second.run({"ids": IDS[:, :3], "pick": 0})
    for session, more in ((first, {}), (second, {"past_k": k, "past_v": v})):
        y = session.run({"ids": IDS[:, 9:], "pick": 1, **more})["y"]
        np.testing.assert_allclose(y, whole(IDS)[1][:, 9:], atol=1e-5)


def test_a_plain_call_a_saved_file_and_a_pickle_mean_what_was_written(tmp_path):
    (model := baton.compile(decoder(), state=CACHES)).save(tmp_path / "m.baton")
    k, _, v = whole(IDS[:, :9])
    for each in (model, baton.load(tmp_path / "m.baton"), pickle.loads(pickle.dumps(model))):
        assert ([x.name for x in each.inputs], each.state) == (["ids", "pick", *CACHES], CACHES)
        np.testing.assert_equal(each(IDS[:, 9:], 1, k, v)[0], whole(IDS)[0])
        np.testing.assert_allclose(each(IDS, 1)[1], whole(IDS)[1], atol=1e-5)


@pytest.mark.parametrize(("target", "level"), LEVELS)
def test_scattered_state_is_right_and_survives_a_bad_index(target, level):
    (module, state), random = ring(), np.random.default_rng(2)
    session = baton.compile(module, target, opt_level=level, state=state).session(
        {"fixed": np.ones((5, 3), "f")}
    )
    a, b, total = np.zeros((3, 5, 3), np.float32)
    for at in ([0, 3], [1, 0], [2, 4], [2, 1]):
        inputs = {"at": np.array(at)[:, None], "x": random.standard_normal((2, 3), np.float32)}
        if 4 in at:  # It suits the first scatter, and not the second.
            with pytest.raises(baton.BoundsError):
                session.run(inputs)
        else:
            a[at] = inputs["x"]
            b[np.add(at, 1)] = a[:2]
            total += b
            np.testing.assert_equal(session.run(inputs), {"y": a + 1})
        np.testing.assert_equal(session.state, {"a": a, "b": b, "total": total, "fixed": np.ones((5, 3))})


def test_scattered_state_is_changed_in_place_unless_a_later_step_may_fail():
    module, state = ring()
    assert len(native_of(baton.compile(module, state=state)).program.segments[0].aliases) == 2
    at, x, a, *_ = module.main.params
    new = ops.scatter_nd(a, at, x)
    risky = graph.Module.of([at, x, a], {"A": new, "y": ops.take(new, ops.multiply(at, 2), axis=0)})
    session = baton.compile(risky, state={"a": "A"}).session({"a": np.zeros((5, 3), "f")})
    with pytest.raises(baton.BoundsError):
        session.run({"at": [[0], [4]], "x": np.ones((2, 3), "f")})
    assert not session.state["a"].any()


@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_scatter_takes_over_only_a_dead_temporary(is_read_later):
    at, x, a, *_ = ring()[0].main.params
    new = ops.scatter_nd(ops.scatter_nd(doubled := ops.add(a, a), at, x), at, x, reduction="add")
    module = graph.Module.of([at, x, a], [new, ops.subtract(doubled if is_read_later else a, new)])
    in_place = []

    class Reader(Observer):
        def after_segment(self, plan):
            in_place.extend(step for step in plan.steps if IN_PLACE in step.function.attrs)

    model = baton.compile(module, observer=Reader())
    assert len(in_place) == 2 - is_read_later
    given = np.arange(15, dtype="f").reshape(5, 3)
    (expected := 2 * given)[[1, 3]] = 2
    np.testing.assert_equal(
        model([[1], [3]], np.ones((2, 3), "f"), given), (expected, (1 + is_read_later) * given - expected)
    )


def test_state_does_not_share_memory_with_the_caller():
    x, before = graph.Var("x", type=f32[2]), graph.Var("before", type=f32[2])
    session = baton.compile(
        graph.Module.of([x, before], {"now": x, "y": before}), state={"before": "now"}
    ).session()
    given = np.ones(2, "f")
    assert not session.run({"x": given})["y"].any()
    given[:] = 7
    assert session.run({"x": given})["y"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"past": "k"}, "'past', which is no input"),
        ({"past_k": "K"}, "'K', which is no output"),
        ({"ids": "k"}, "cannot take the value"),
        ({"past_k": "k", "past_v": "k"}, "only one input"),
        (["past_k"], "must map inputs to outputs"),
    ],
)
def test_state_that_makes_no_sense_is_refused(state, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.compile(decoder(), state=state)


@pytest.mark.parametrize("level", [0, 3])
def test_the_old_value_of_scattered_state_can_be_an_output(level):
    at, x, a, b, *_ = ring()[0].main.params
    module = graph.Module.of([at, x, a, b], {"A": ops.scatter_nd(a, at, x), "B": a, "y": a})
    session = baton.compile(module, opt_level=level, state={"a": "A", "b": "B"}).session()
    assert not session.run({"at": [[0], [4]], "x": np.ones((2, 3), "f")})["y"].any()
    assert (session.state["a"].sum(), session.state["b"].sum()) == (6, 0)


def test_a_scatter_that_only_the_passes_connect_to_the_state_fails_before_any_change():
    at, x, a, *_ = ring()[0].main.params
    new = ops.scatter_nd(ops.multiply(ops.scatter_nd(a, at, x), 1), ops.add(at, 1), x)
    session = baton.compile(graph.Module.of([at, x, a], {"A": new}), state={"a": "A"}).session()
    session.reset({"a": np.zeros((5, 3), "f")})
    with pytest.raises(baton.BoundsError):
        session.run({"at": [[0], [4]], "x": np.ones((2, 3), "f")})
    assert not session.state["a"].any()


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_check_allows_for_a_narrow_cache(precision):
    report = baton.check(decoder(), state=CACHES, precision=precision, typical={"past": 70}, script=False)
    assert report.ok, report


def test_check_blames_a_fault_that_needs_the_state_and_its_script_shows_it(monkeypatch, tmp_path):
    at, x, a, *_ = ring()[0].main.params
    module = graph.Module.of([at, x, a], {"A": ops.negative(ops.scatter_nd(a, at, x))})
    monkeypatch.setattr("baton.runtime.session._kept", lambda result, *_: result + 1)
    report = baton.check(module, state={"a": "A"}, script=tmp_path / "fault.py")
    assert (report.ok, report.culprit) == (False, "keeping state")
    with pytest.raises(SystemExit, match="True"):
        runpy.run_path(str(report.reproducer))


def test_check_makes_up_inputs_of_the_typical_sizes():
    x = graph.Var("x", type=f32[n := symbol("n")])
    module = graph.Module.of([x], ops.provided(ops.negative(x), condition=n > 300, complaint="too short"))
    assert baton.check(module, typical={"n": 301}).ok
    with pytest.raises(baton.InputError, match="too short"):
        baton.check(module)


def test_ctrl_c_during_a_scatter_in_place_leaves_no_state_behind_the_others(request):
    # A process that a shell starts in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    module, state = ring()
    model = baton.compile(module, state=state)
    inputs = {"at": np.array([[0], [2]]), "x": np.ones((2, 3), np.float32)}
    whole, interrupted = model.session(), model.session()
    for session in (whole, whole, interrupted):
        session.run(inputs)
    call = interrupted._held.binding.call

    def interrupting(*arguments):
        results = call(*arguments)
        signal.raise_signal(signal.SIGINT)
        return results

    interrupted._held.binding = interrupted._held.binding._replace(call=interrupting)
    with pytest.raises(KeyboardInterrupt):
        interrupted.run(inputs)
    np.testing.assert_equal(interrupted.state, whole.state)


def test_an_error_shows_the_state_and_not_its_buffer():
    (session := baton.compile(decoder(), state=CACHES).session()).run({"ids": IDS[:, :6], "pick": 1})
    with pytest.raises(baton.InputError, match=r"(?s)the state past_k.* is \[3, 2, 6, 8\].*reset") as raised:
        session.run({"ids": IDS[:1], "pick": 1})
    assert "room" not in str(raised.value)
