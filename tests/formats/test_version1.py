"""Files that a released Baton wrote must go on working."""

import platform
import sys
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tuning import records
from baton.tvm import relay
from tests.support import assert_same

FILES = Path(__file__).parent / "version1"
BASELINE = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=x86-64"
W = np.float32([[0.5, -0.25, 0, 1], [0.75, 0.5, -1, 0], [0, 0.25, 0.5, -0.5], [1, 0, -0.75, 0.25]])
PARAMS = {
    "w": np.arange(32 * 16, dtype="float32").reshape(32, 16) / 512,
    "b": -np.arange(32, dtype="float32"),
}
X = np.linspace(-1, 2, 12 * 16, dtype="float32").reshape(12, 16)
ANSWER = np.maximum(X @ PARAMS["w"].T + PARAMS["b"], 0) * np.linspace(0, 1, 32, dtype="float32")

on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the code is for x86-64 Linux"
)


@on_x86_linux
def test_a_saved_model():
    model = baton.load(FILES / "loop.baton", threads=2)
    assert str(model.inputs[0]) == "x: float32[n, 4]"
    for count, turns in [(3, 0), (5000, 3)]:
        y = x = np.linspace(-2, 2, count * 4, dtype="float32").reshape(count, 4)
        for _ in range(turns):
            y = np.tanh(y @ W)
        assert_same(model(x, turns, [2, 0, -1]), (y, y[[2, 0, -1]], np.array([[0, 2]])))
    with pytest.raises(baton.InputError, match=r"(?s) 7\b.*loop.onnxtxt, node 'pick'"):
        model(x[:3], 1, [7])


def test_relay_text_and_parameters():
    params = relay.load_param_dict((FILES / "layer.params").read_bytes())
    np.testing.assert_equal({name: x.numpy() for name, x in params.items()}, PARAMS)
    library = relay.build(relay.fromtext((FILES / "layer.relay").read_text()), "llvm", params=params)
    (runner := library["default"](tvm.cpu())).run(x=X)
    assert_same(runner.get_output(0).numpy(), ANSWER)


@on_x86_linux
def test_tuning_records():
    assert [x.outcome for x in records.read(FILES / "layer.jsonl")] == ["default", "faster", "hung", "chosen"]
    tuned, plain = (
        baton.compile(FILES / "layer.relay", BASELINE, threads=1, tuning=tuning)
        for tuning in (FILES / "layer.jsonl", None)
    )
    assert tuned.program.code != plain.program.code
    assert_same(tuned(x=X, **PARAMS), ANSWER)


def test_relay_text_as_a_windows_editor_saves_it(tmp_path):
    text = "\n" + (FILES / "layer.relay").read_text()
    (path := tmp_path / "ma couche.relay").write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert_same(baton.compile(path, "reference")(x=X, **PARAMS), ANSWER)
