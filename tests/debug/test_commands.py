"""`baton check` and `--dump-ir`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import baton
from baton import script
from baton.cli.main import app
from baton.debug import dump
from tests.frontends.onnx.models import by_runtime, model_of, random_inputs
from tests.support import assert_same

WEIGHTS = np.linspace(-1, 1, 96, dtype="float32").reshape(6, 16)
MODEL = model_of("float[n, 6] x", "a = MatMul(x, w); [squash] y = Tanh(a)", w=WEIGHTS)
PASSES = """
from baton import graph, ops

def drop(module):
    return module.with_each(lambda f: graph.transform(f, lambda n: n.args[0] if n.head is ops.tanh else n))
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    Path("passes.py").write_text(PASSES)


def command(line):
    return CliRunner().invoke(app, line.split())


def test_check_exits_with_0_or_1():
    assert command("check m.onnx").exit_code == 0
    result = command("check m.onnx --pass passes.py:drop -o fault.py --json")
    assert (result.exit_code, json.loads(result.output)["culprit"]) == (1, "drop")
    assert "def drop(module)" in Path("fault.py").read_text()
    assert "node 'squash' (Tanh)" in command("check m.onnx --pass passes.py:drop -o fault.py").output


@pytest.mark.parametrize(("seconds", "is_said"), [(1e-9, True), (0, False), (1e6, False)])
def test_check_says_if_shrinking_ran_out_of_time(seconds, is_said):
    printed = command(f"check m.onnx --pass passes.py:drop -o fault.py --seconds {seconds}").output
    assert "culprit: the pass drop" in printed and ("ran out" in printed) == is_said


def test_a_pass_imports_its_neighbours_and_the_scripts_name_is_quoted(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine").mkdir()
    Path("mine/neighbouring_passes.py").write_text(PASSES)
    Path("mine/all.py").write_text("from neighbouring_passes import drop")
    result = CliRunner().invoke(app, ["check", "m.onnx", "--pass", "mine/all.py:drop", "-o", "a fault.py"])
    assert "to reproduce: python 'a fault.py'" in result.output


def test_check_refuses_wrong_usage():
    assert [command(f"check {rest}").exit_code for rest in ("m.baton", "m.onnx --pass drop")] == [2, 2]
    assert "did you mean 'drop'" in str(command("check m.onnx --pass passes.py:dorp").exception)
    assert "not a function" in str(command("check m.onnx --pass passes.py:ops").exception)
    assert "there is no file" in str(command("check m.onnx --pass absent.py:drop").exception)
    assert "would overwrite" in str(command("check m.onnx --pass passes.py:drop -o passes.py").exception)


def test_every_dumped_graph_parses_back_and_gives_the_answer():
    Path("ir").mkdir()
    for name in ("notes.txt", "099-old.relay"):
        Path("ir", name).touch()
    assert command("compile m.onnx --dump-ir ir").exit_code == 0
    assert Path("ir/notes.txt").exists() and not Path("ir/099-old.relay").exists()
    inputs, graphs = random_inputs(MODEL, n=3), sorted(Path("ir").glob("*.relay"))
    assert {"segment", "pack_contractions", "fuse"} <= {path.stem.partition("-")[2] for path in graphs}
    for path in graphs:
        assert_same([baton.compile(path, "reference")(**inputs)], by_runtime(MODEL, inputs))
    (kernel,) = Path("ir").glob("*.loops")
    assert f"{script.parse(kernel.read_text())}\n" == kernel.read_text()


def test_large_weights_are_left_out_of_a_dump_and_parse_back_as_inputs(monkeypatch):
    monkeypatch.setattr(dump, "LARGEST_WEIGHTS", WEIGHTS.nbytes - 1)
    baton.compile(MODEL, observer=dump.Dump("ir"))
    with pytest.warns(baton.BatonWarning):
        assert len(baton.compile("ir/000-segment.relay", "reference").inputs) == 2


def test_a_node_with_an_awkward_name_is_checked():
    model = model_of("float[2] x", "y = Log(x)")
    model.graph.node[0].name = '</script><b>é"'
    report = baton.check(model, np.float32([1, -1]))
    assert report.ok and '</script><b>é"' in report.first_non_finite
