"""The commands, and tuning, for a GPU."""

import json
from dataclasses import asdict, replace

import numpy as np
import onnx.parser
import pytest
from typer.testing import CliRunner

import baton
from baton import graph, ops
from baton.api.compile import backend_for
from baton.cli.main import app
from baton.runtime.cuda.segment import DeviceSegment
from baton.tuning import records
from baton.tuning.records import Outcome, Record
from baton.tuning.runners import LocalRunner
from tests.tuning.cases import W1, X, calls_of, one_product, weights


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_compile_run_bench_and_check(gpu, tmp_path, monkeypatch):
    text = '<ir_version: 9, opset_import: ["" : 20]> g (float[12, 16] x) => (float[12, 16] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    command("compile", path, "--target", "cuda")
    command("run", saved := tmp_path / "m.baton", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), -X)
    assert baton.check(path, target="cuda").fault is None
    with pytest.raises(baton.UnsupportedError, match="compiled for a CPU can be exported"):
        command("compile", saved, "--format", "c")
    given, call = set(), DeviceSegment.__call__
    monkeypatch.setattr(
        DeviceSegment, "__call__", lambda s, xs: given.add(type(xs[0]).__name__) or call(s, xs)
    )
    facts = json.loads(command("bench", saved, "--seconds", 0, "--profile", "--json"))
    assert [row["kernel"] for row in facts["kernels"]] == ["negative"] and given == {"DeviceArray"}


def convolution(groups=1):
    x = graph.Var("x", type=graph.f32[1, 8, 6, 6])
    w = graph.constant(weights(8, 8 // groups, 3, 3))
    return graph.Module.of([x], ops.relu(ops.conv(x, w, groups=groups)))


@pytest.mark.parametrize("module", [one_product, pytest.param(convolution, marks=pytest.mark.exhaustive)])
def test_the_tuners_default_is_the_templates(module, gpu):
    backend = backend_for("cuda", None, 3, "fp16")
    (call,) = calls_of(module(), backend)
    spelled_out = backend.compile(module(), lambda _: {backend.key_of(call): backend.default_plan(call)})
    assert (
        spelled_out.device.source == baton.compile(module(), "cuda", precision="fp16").program.device.source
    )


def test_what_has_no_tiles_has_no_plan():
    backend = backend_for("cuda -arch=sm_90", None, 3, None)
    assert [backend.planned_calls(x.main) for x in (one_product(rows=1), convolution(groups=8))] == [[], []]


def test_a_recorded_plan_is_compiled_in(gpu, tmp_path):
    backend, path = backend_for("cuda", None, 3, None), tmp_path / "records.jsonl"
    (call,) = backend.planned_calls(one_product().main)
    plan = replace(backend.default_plan(call), rows=64, columns=64)
    records.append(path, Record(backend.key_of(call), backend.conditions, Outcome.CHOSEN, asdict(plan)))
    model = baton.compile(one_product(), f"cuda -arch={backend.conditions.features}", tuning=path)
    assert model.program.segments[0].steps[0].launches[0].shared_bytes >= 64 * 64 * 4
    np.testing.assert_allclose(model(X), np.maximum(X @ W1, 0), atol=1e-5)
    with pytest.warns(baton.BatonWarning, match="passed over"):
        baton.compile(one_product(), tuning=path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("module", [one_product, convolution])
def test_tuning_measures_candidates(module, gpu, tmp_path, monkeypatch):
    if gpu:  # Another process would not have the emulator.
        monkeypatch.setattr(LocalRunner, "next_result", lambda self: (job := self._waiting.pop(), job.work()))
    report = baton.tune(module(), path := tmp_path / "records.jsonl", "cuda", trials=2, seconds=40)
    assert (report.kernels, report.trials, report.failed) == (1, 2, 0)
    assert records.read(path)[-1].outcome is Outcome.CHOSEN
