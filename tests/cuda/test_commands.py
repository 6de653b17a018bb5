"""The commands, and tuning, for a GPU."""

import json
from dataclasses import asdict, replace

import numpy as np
import onnx.parser
import pytest
from typer.testing import CliRunner

import baton
from baton import graph, ops
from baton.api.compile import tunable_for
from baton.backends.cuda.codegen import nvrtc
from baton.backends.plans import key_of
from baton.cli.main import app
from baton.runtime.cuda.segment import DeviceSegment
from baton.tuning import records
from baton.tuning.records import Outcome, Record
from tests.tuning.cases import W1, X, calls_of, one_product, weights


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_compile_run_and_bench(gpu, tmp_path, monkeypatch):
    text = '<ir_version: 9, opset_import: ["" : 20]> g (float[12, 16] x) => (float[12, 16] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    command("compile", path, "--target", "cuda")
    command("run", saved := tmp_path / "m.baton", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), -X)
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
    backend = tunable_for("cuda", None, 3, "fp16")
    (call,) = calls_of(module(), backend)
    spelled_out = backend.compile(module(), lambda _: {key_of(call): backend.default_plan(call)})
    assert (
        spelled_out.device.source == baton.compile(module(), "cuda", precision="fp16").program.device.source
    )


def test_what_has_no_tiles_has_no_plan():
    backend = tunable_for("cuda -arch=sm_90", None, 3, None)
    assert [backend.planned_calls(x.main) for x in (one_product(rows=1), convolution(groups=8))] == [[], []]


def test_a_recorded_plan_is_compiled_in(gpu, tmp_path):
    backend, path = tunable_for("cuda", None, 3, None), tmp_path / "records.jsonl"
    (call,) = backend.planned_calls(one_product().main)
    plan = replace(backend.default_plan(call), rows=64, columns=64)
    records.append(path, Record(key_of(call), backend.conditions, Outcome.CHOSEN, asdict(plan)))
    model = baton.compile(one_product(), f"cuda -arch={backend.conditions.features}", tuning=path)
    assert model.program.segments[0].steps[0].launches[0].shared_bytes % ((64 + 64) * (plan.depth + 16)) == 0
    assert "accumulators_[16]" in model.program.device.source  # For each of 256 threads.
    np.testing.assert_allclose(model(X), np.maximum(X @ W1, 0), atol=1e-5)
    with pytest.warns(baton.BatonWarning, match="another processor.*passed over"):
        baton.compile(one_product(), tuning=path)
    with pytest.warns(baton.BatonWarning, match=r"another GPU or setting \(.*, sm_\d+, level 3\)"):
        baton.compile(one_product(), "cuda", opt_level=2, tuning=path)


@pytest.mark.parametrize("module", [one_product, pytest.param(convolution, marks=pytest.mark.exhaustive)])
def test_tuning_measures_candidates_in_another_process(module, gpu_in_workers, tmp_path):
    path = tmp_path / "records.jsonl"
    report = baton.tune(module(), path, "cuda", trials=2, seconds=120, timeout=100)
    assert (report.kernels, report.trials, report.failed) == (1, 2, 0)
    default, candidate, chosen = records.read(path)
    assert default.seconds > 0 and candidate.seconds > 0 and chosen.outcome is Outcome.CHOSEN


def two_kernels():
    x = graph.Var("x", type=graph.f32[4, 8])
    return graph.Module.of([x], ops.sin(ops.reduce_sum(ops.negative(x), axes=(1,))))


def test_check_passes_a_right_model_and_refuses_another_architecture(gpu_in_workers):
    assert baton.check(two_kernels(), target="cuda").ok
    with pytest.raises(baton.DeviceError, match="is for sm_121"):
        baton.check(two_kernels(), target="cuda -arch=sm_121")


@pytest.mark.parametrize(
    ("planted", "fault"),
    [
        ("((volatile f32*)fault)[1ll << 44] + sinf(", "crashed on the GPU"),
        pytest.param("cosf(", "", marks=pytest.mark.exhaustive),
    ],
)
def test_check_finds_the_operator_whose_code_is_wrong(planted, fault, gpu_in_workers, monkeypatch):
    compile_all = nvrtc.compile_all
    monkeypatch.setattr(
        nvrtc, "compile_all", lambda texts, sm: compile_all([x.replace("sinf(", planted) for x in texts], sm)
    )
    report = baton.check(two_kernels(), target="cuda", script=False)
    assert fault in report.fault and report.culprit == "code generation"
    assert [x.op for x in graph.walk(report.reduced.main.body) if isinstance(x, graph.Call)] == [ops.sin]
