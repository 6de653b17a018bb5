"""Files in format 2, which added state and packed weights, must go on working."""

from pathlib import Path

import numpy as np

import baton
from tests.formats.test_version1 import on_x86_linux
from tests.frontends.onnx.models import model_of

STATE = {"past": "present", "ring": "next_ring", "total": "next_total"}
W = np.sin(np.arange(64 * 64, dtype=np.float32)).reshape(64, 64)


def state_model():
    inputs = "float[1, 64] x, int64[1, 1] at, float[n, 64] past, float[3, 64] ring, float[1, 64] total"
    body = """y = MatMul(x, w); present = Concat<axis = 0>(past, y)
        next_ring = ScatterND(ring, at, y); next_total = Add(total, y)"""
    return model_of(inputs, body, "y, present, next_ring, next_total", w=W)


@on_x86_linux
def test_a_saved_model_with_state_and_packed_weights():
    model = baton.load(Path(__file__).parent / "version2" / "state.baton", threads=2)
    assert model.state == STATE
    assert [x.name for x in model.inputs] == [x.name for x in state_model().graph.input]
    session, xs = model.session(), np.tile(np.eye(64, dtype=np.float32), (2, 1))[:69]
    ys = np.concatenate([session.run({"x": x[None], "at": [[i % 3]]})["y"] for i, x in enumerate(xs)])
    # Sixteen codes span a range of 2.
    assert 0 < np.abs(ys - xs @ W).max() < 2 / 15
    np.testing.assert_equal((session.state["past"], session.state["ring"]), (ys, ys[-3:]))
    np.testing.assert_allclose(session.state["total"][0], ys.sum(0), atol=1e-4)
