"""`--state`, `--weights` and `--precision int8`, through every command."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli.test_commands import baton as baton
from tests.debug.explain.reports import Report
from tests.frontends.onnx.models import model_of
from tests.support import require_programs

RANDOM = np.random.default_rng(0)
W, V, X = (RANDOM.standard_normal(shape, np.float32) for shape in [(64, 64), (64, 16), (2, 64)])
ALL = "m.onnx --state past=present --weights int8 --precision int8"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = "h = MatMul(x, w); present = Concat<axis = 0>(past, h); y = MatMul(present, v)"
    onnx.save(model_of("float[new, 64] x, float[old, 64] past", body, "y, present", w=W, v=V), "m.onnx")
    np.save("x.npy", X)
    np.savez("both.npz", x=X, past=W[:3])


def test_a_saved_model_shows_its_state_and_runs_with_or_without_it(baton):
    assert "quantised to int8" in baton(f"compile {ALL}")
    text, facts = baton("info m.baton"), json.loads(baton("info m.baton --json"))
    assert "past: float32[old, 64]" in text and "state      past takes present" in text
    assert (facts["state"], list(facts["outputs"])) == ({"past": "present"}, ["y", "present"])
    assert facts["weight_bytes"] < W.nbytes / 3 + V.nbytes
    for file, past in {"x.npy": W[:0], "both.npz": W[:3]}.items():
        baton(f"run m.baton -i {file} -o out.npz --print-time")
        np.testing.assert_allclose(np.load("out.npz")["present"], np.concatenate([past, X @ W]), atol=0.3)
    assert "present: float32[1, 64]" in baton("run m.baton")
    for option in ("--weights int4", "--state past=y"):
        assert "compiled already" in baton(f"run m.baton {option}", 2)


def test_bench_times_a_step_that_does_not_copy_the_state(baton):
    facts = json.loads(baton(f"bench {ALL} --typical old:100 --seconds 0 --profile --json"))
    kernels = " ".join(row["kernel"] for row in facts["kernels"])
    assert facts["inputs"]["past"]["shape"] == [100, 64]
    assert "update_slice" in kernels and "packed_dense" in kernels and "concatenate" not in kernels


@pytest.mark.parametrize("inputs", ["", "-i x.npy"])
def test_check_and_explain_take_them(baton, inputs):
    line = f"{ALL} --typical 'old:9 new:2' {inputs}"
    assert json.loads(baton(f"check {line} --json"))["ok"]
    baton(f"explain {line} --seconds 0.01")
    report = Report(Path("m.html"))
    assert report.latency and report.extents["old"] == (0 if inputs else 9)


def test_tune_measures_the_products_that_stay_unpacked(baton):
    assert json.loads(baton(f"tune {ALL} -i x.npy --trials 1 --seconds 5 --json"))["kernels"] == 1


def test_the_c_library_takes_packed_weights_and_refuses_state(baton):
    assert "a model with state cannot be exported to C" in baton(f"compile {ALL} -f c", 1)
    require_programs("cc")
    baton("compile m.onnx --weights int4 -f c")
    assert Path("m-c/m.safetensors").stat().st_size < W.nbytes / 4 + V.nbytes


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("compile m.onnx --state past", 2, "expected IN=OUT"),
        ("compile m.onnx --state past=y --state past=present", 2, "'past' is given twice"),
        ("compile m.onnx --weights int3", 2, "'int8', 'int4'"),
        *(
            (f"{x} m.onnx --state pest=present", 1, "'pest', which is no input")
            for x in ("run", "check", "tune")
        ),
    ],
)
def test_a_wrong_option_is_refused_by_name(baton, line, code, message):
    assert message in baton(line, code)
