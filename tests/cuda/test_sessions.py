"""State that stays on the GPU between the calls of a session."""

import ctypes
import gc

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph import f32, i64
from baton.runtime.cuda import arrays, segment
from baton.runtime.model import native_of
from tests.runtime import test_sessions as on_cpu
from tests.runtime.test_sessions import CACHES, IDS, decoder, whole


def test_a_sequence_in_pieces_outgrows_its_room_and_gives_what_it_does_whole(gpu):
    on_cpu.test_a_sequence_in_pieces_gives_what_it_does_whole("cuda", 3)


@pytest.mark.parametrize("level", [pytest.param(0, marks=pytest.mark.exhaustive), 3])
def test_scattered_state_is_right_and_survives_a_bad_index(level, gpu):
    on_cpu.test_scattered_state_is_right_and_survives_a_bad_index("cuda", level)


def test_sessions_take_turns_through_failures_and_truncations(gpu):
    model, (k, y, v) = baton.compile(decoder(), "cuda", state=CACHES), whole(IDS[:1, :12])
    sessions = model.session({"past_k": k[:, :, :9], "past_v": v[:, :, :9]}), model.session()
    sessions[1].run({"ids": IDS[1:2, :9], "pick": 0})
    for _ in range(3):  # The same shapes come again, so a graph is replayed.
        sessions[1].run({"ids": IDS[1:2, 9:12], "pick": 0})
        with pytest.raises(baton.BoundsError):
            sessions[0].run({"ids": IDS[2:, 9:12], "pick": 2})
        np.testing.assert_allclose(
            sessions[0].run({"ids": IDS[:1, 9:12], "pick": 1})["y"], y[:, 9:], atol=1e-5
        )
        np.testing.assert_equal(sessions[0].state, {"past_k": k, "past_v": v})
        for session in sessions:
            session.truncate(9)


def test_a_token_copies_only_its_own_inputs_and_outputs(gpu, monkeypatch):
    session, copied, copy = baton.compile(decoder(), "cuda", state=CACHES).session(), [], arrays.copy
    session.run({"ids": IDS[:1, :40], "pick": 1})
    for module in (arrays, segment):
        monkeypatch.setattr(module, "copy", lambda to, x: (copied.append(x.nbytes), copy(to, x)))
    y = session.run({"ids": IDS[:1, 40:41], "pick": 1})["y"]
    assert sum(copied) == 8 + 8 + y.nbytes


def test_an_update_is_not_made_after_an_earlier_kernel_has_failed(gpu):
    """Every kernel is launched whatever happens, and this scatter has no index of its own to check."""
    ids, a = graph.Var("ids", type=i64[1]), graph.Var("a", type=f32[5, 3])
    row = ops.take(graph.constant(np.arange(12, dtype="f").reshape(4, 3)), ids, axis=0)
    module = graph.Module.of([ids, a], {"A": ops.scatter_nd(a, graph.constant(np.array([[2]])), row)})
    model = baton.compile(module, "cuda", state={"a": "A"})
    assert native_of(model).program.segments[0].aliases
    before = (session := model.session({"a": np.ones((5, 3), "f")})).state
    with pytest.raises(baton.BoundsError):
        session.run({"ids": [4]})
    np.testing.assert_equal(session.state, before)
    session.run({"ids": [1]})
    assert session.state["a"][2].tolist() == [3, 4, 5]


def test_state_that_is_computed_afresh_stays_on_the_device_until_its_session_is_dropped(emulator):
    x, total = graph.Var("x", type=f32[1]), graph.Var("total", type=f32[1 << 19])
    outputs = {"sum": (new := ops.add(total, x)), "y": ops.reduce_max(new, axes=(0,))}
    session = (
        model := baton.compile(graph.Module.of([x, total], outputs), "cuda", state={"total": "sum"})
    ).session()
    assert [session.run({"x": [2]})["y"] for _ in range(3)] == [2, 4, 6]
    emulator.bytes_in_use.restype = ctypes.c_longlong
    gc.collect()
    before = emulator.bytes_in_use()
    del session
    assert before - emulator.bytes_in_use() == 4 << 19
    assert model([1])[1] == 1


def test_state_is_on_the_device_whatever_is_unused_repeated_or_passed_through(gpu):
    unused, x, total, before = (graph.Var(name, type=f32[2]) for name in ("unused", "x", "total", "before"))
    outputs = {"y": (new := ops.add(x, total)), "z": before, "sum": new, "now": total}
    module = graph.Module.of([unused, total, before, x], outputs)
    session = baton.compile(module, "cuda", state={"total": "sum", "before": "now"}).session()
    found = [session.run({"x": [1, 2], "unused": [0, 0]}) for _ in range(3)]
    assert [(x["y"].tolist(), x["z"].tolist()) for x in found[1:]] == [([2, 4], [0, 0]), ([3, 6], [1, 2])]
    assert set(map(type, session._held.buffers.values())) == {arrays.DeviceArray}


def test_a_model_that_branches_keeps_its_state_too(gpu):
    at, x, a, *_ = on_cpu.ring()[0].main.params
    flag = graph.Var("flag", type=graph.boolean[()])
    new = graph.If(flag, ops.scatter_nd(a, at, x, reduction="add"), a)
    session = baton.compile(graph.Module.of([flag, at, x, a], {"A": new}), "cuda", state={"a": "A"}).session()
    for flag in (True, False, True):
        session.run({"flag": flag, "at": [[0], [4]], "x": np.ones((2, 3), "f")})
    assert session.state["a"][:, 0].tolist() == [2, 0, 0, 0, 2]
