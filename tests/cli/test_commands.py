import io
import json
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from baton.cli import arrays, options
from baton.cli.main import main
from baton.runtime.program import TensorSpec
from baton.runtime.segment import NativeSegment
from baton.tuning.session import Session
from tests.debug.explain.reports import Report
from tests.frontends.onnx.models import model_of
from tests.support import require_programs

X = np.array([[-1, 2], [3, -4]], "float32")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("float[n, 2] x", "y = Relu(x); file = Neg(x)", "y, file"), "m.onnx")
    onnx.save(model_of("float[n] a, float[n] b", "y = Add(a, b)"), "two.onnx")
    onnx.save(model_of("bfloat16[2] x", "y = Neg(x)"), "narrow.onnx")
    onnx.save(model_of("float[2] x", "[first] a = Frob(x); [second] y = Twiddle(a)"), "unknown.onnx")
    onnx.save(model_of("float[2, 3] a, float[4, 5] b", "[product] y = MatMul(a, b)"), "misfit.onnx")
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:40])
    np.savez("in.npz", x=X)
    np.savez("other.npz", z=X)
    np.savez("unnamed.npz", X)
    np.save("in.npy", X)
    np.save("wide.npy", X.astype("float64"))
    np.save("objects.npy", np.array([None]))
    Path("cut.npz").write_bytes(Path("in.npz").read_bytes()[:100])
    for name in ("empty.onnx", "empty.baton", "empty.npz"):
        Path(name).touch()


@pytest.fixture
def baton(monkeypatch, capsys):
    """Runs the command, requires its exit code, and gives what it printed."""

    def run(line, expected=0):
        monkeypatch.setattr(sys, "argv", ["baton", *shlex.split(line)])
        monkeypatch.setattr("warnings.formatwarning", None)
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == expected, err
        return err if expected else out

    return run


@pytest.mark.parametrize(
    "arguments", ["m.baton -i in.npz", "m.onnx -i in.npy -O 0", "m.onnx -i in.npz --target reference"]
)
def test_run_writes_the_outputs(baton, arguments):
    assert "input      x: float32[n, 2]" in baton("compile m.onnx")
    assert "y: float32[2, 2] [0. 2. 3. 0.]" in baton(f"run {arguments} -o out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), {"y": np.maximum(X, 0), "file": -X})


@pytest.mark.parametrize(
    ("flags", "target", "precision"),
    [
        (["--target", "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"], "linux-gnu with AVX2", "as written"),
        (["--target", "llvm -mtriple=aarch64-linux-gnu"], "aarch64-linux-gnu with NEON", "as written"),
        (["--target", "cuda -arch=sm_90", "--precision", "fp16"], "CUDA sm_90", "fp16 products"),
    ],
)
def test_compile_says_what_it_compiled_for(baton, flags, target, precision):
    assert f"{target}\n  level      1\n  precision  {precision}" in baton(
        f"compile m.onnx -O 1 {shlex.join(flags)}"
    )


def test_json_is_all_that_is_printed(baton):
    facts = json.loads(baton("compile m.onnx --shapes x:[3,2] -o fixed --json"))
    assert (facts["output"], facts["inputs"]) == ("fixed", {"x": {"dtype": "float32", "shape": [3, 2]}})
    assert (facts["opt_level"], facts["precision"]) == (3, None)
    assert json.loads(baton("run fixed --json"))["outputs"]["y"] == {"dtype": "float32", "shape": [3, 2]}
    timing = json.loads(baton("bench fixed --seconds 0 --json"))
    assert timing["runs"] == 1
    assert 0 < timing["best_ms"] <= timing["median_ms"] <= timing["p90_ms"]


def test_inputs_are_made_up_if_none_are_given(baton):
    baton("compile two.onnx")
    assert "[2. 2. 2.]" in baton("run two.baton --fill-mode ones --shapes a:[3]")
    assert "[2. 2. 2.]" in baton("run two.onnx --fill-mode ones --shapes a:[3]")


def test_a_narrow_output_can_be_read_back_as_an_input(baton):
    assert "[-1 -1]" in baton("run narrow.onnx --fill-mode ones -o y.npz")
    np.save("y.npy", np.load("y.npz")["y"])
    assert "[1 1]" in baton("run narrow.onnx -i y.npy")
    assert baton("check narrow.onnx -i y.npy").startswith("ok")


def test_one_output_may_go_to_an_npy_file(baton):
    baton("run two.onnx --fill-mode ones -o y.npy")
    assert np.load("y.npy").tolist() == [2]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("compile missing.onnx", "missing.onnx"),
        ("compile empty.onnx", "empty"),
        ("compile cut.onnx", "truncated"),
        ("compile unknown.onnx", "Frob: 'first'\n  Twiddle: 'second'"),
        ("compile misfit.onnx", "a has 3 columns but b has 4 rows\n  misfit.onnx, node 'product'"),
        ("compile .", "cannot tell what"),
        ("compile unknown.onnx -o ..", "it is a folder"),  # Found before compiling.
        ("compile unknown.onnx -f c -o in.npz", "it is not a folder"),
        ("compile m.onnx --target gpu", "no target 'gpu'\n  hint: did you mean 'cuda'?"),
        ("run in.npy", "hint: MODEL is what `baton compile` wrote"),
        ("run m.onnx -i unnamed.npz", "np.savez(file, **{'x': ...})"),
        ("compile m.onnx -o m.onnx", "would overwrite"),
        ("compile m.onnx -o nowhere/m.baton", "there is no folder nowhere"),
        ("compile m.onnx -o two.onnx", "is for a model's source"),
        ("compile m.onnx --shapes z:[1]", "shapes names 'z'"),
        ("run empty.baton", "empty"),
        ("run unknown.onnx -i missing.npz", "cannot read missing.npz"),  # Found before compiling.
        ("run m.onnx -i empty.npz", "damaged"),
        ("run m.onnx -i cut.npz", "damaged"),
        ("run m.onnx -i objects.npy", "file of numbers"),
        ("run m.onnx -i other.npz", "there is no input 'z'"),
        ("run m.onnx -i wide.npy", "must be float32"),
        ("run m.onnx -o out.npy", "has 2 outputs"),
        ("run two.onnx -i in.npy", "has 2 inputs"),
        ("run m.baton --shapes z:[1]", "there is no input 'z'"),
        ("run m.baton --shapes x:[1]", "must have shape [n, 2]"),
        ("run m.baton --shapes x:[999999999999999999,2]", "not enough memory"),
        ("bench m.onnx -i other.npz", "there is no input 'z'"),
    ],
)
def test_a_bad_model_or_input_exits_1(baton, line, complaint):
    if "m.baton" in line.split():
        baton("compile m.onnx")
    assert complaint in baton(line, 1)


@pytest.mark.parametrize(
    "line",
    [
        *("frobnicate", "compile", "run m.onnx -O 4", "run m.onnx --threads 0", "bench m.onnx --seconds -1"),
        *("run m.onnx --shapes x=1,2", "run m.onnx --shapes x:[-1,2]", "run m.onnx --shapes x:[-1],y:[2]"),
        *("run m.onnx --shapes x:[1,000]", "run m.onnx --shapes x:[3,,2]", "run m.onnx --shapes x:[1],x:[2]"),
        *("run m.baton --target reference", "bench m.baton -O 0", "compile m.baton"),
        *("compile m.onnx -o m.so", "run m.onnx -o out.json"),
    ],
)
def test_wrong_usage_exits_2(baton, line):
    assert "Usage" in baton(line, 2)


@pytest.mark.parametrize("command", ["run", "bench --seconds 0", "check", "explain --seconds 0", "tune"])
def test_entries_that_the_model_does_not_take_are_not_read(baton, command):
    np.savez("more.npz", metadata={"source": "camera"}, x=X, labels=np.arange(2))
    baton(f"{command} m.onnx -i more.npz")


def test_an_entry_that_is_passed_over_or_unreadable_is_named(baton, capsys):
    np.savez("more.npz", x=X, labels=np.arange(2))
    arrays.InputFile(Path("more.npz"))([TensorSpec("x", X.dtype, X.shape)], None)
    assert "no input for 'labels'" in capsys.readouterr().err
    np.savez("dict.npz", x={"source": "camera"})
    assert "'x' in dict.npz is not an array of numbers" in baton("run m.onnx -i dict.npz", 1)


def test_a_seed_is_read_with_the_inputs(baton):
    onnx.save(model_of("float[2, 2] x", "y = RandomUniformLike(x)"), "random.onnx")
    np.savez("seeded.npz", x=X, seed=np.int64(7))
    assert baton("run random.onnx -i seeded.npz") == baton("run random.onnx -i seeded.npz")
    assert baton("check random.onnx -i seeded.npz").startswith("ok")


@pytest.mark.parametrize(
    "line",
    [
        *(f"{command} e.onnx -o e.safetensors" for command in ["compile", "check", "explain", "tune"]),
        *("compile e.onnx -o symbolic", "tune e.onnx -o hard", "run e.onnx -o symbolic.npz"),
        *("compile e.onnx", "explain e.onnx", "tune e.onnx"),  # Each default name is a link to the weights.
        *("compile e.onnx --format c -o .", "compile m.onnx -o to-model", "run m.onnx -i in.npz -o in.npz"),
        *("explain m.onnx -i in.npy -o in.npy", "tune m.onnx -i in.npy -o in.npy"),
        *("check m.onnx --pass mine.py:same -o mine.py", "check m.onnx --pass mine.py:same -o beside.py"),
        *("run 000-segment.relay --dump-ir .", "compile 000-segment.relay --dump-ir ."),
    ],
)
def test_no_output_overwrites_an_input(baton, line, monkeypatch):
    if "--format c" in line:
        require_programs("cc")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "beside", raising=False)
    model = model_of("float[2, 2] x", "y = Add(x, w)", w=0 * X)  # Zeros would pass for a torn record.
    onnx.save(model, "e.onnx", save_as_external_data=True, location="e.safetensors", size_threshold=0)
    for link in ("symbolic", "symbolic.npz", "e.baton", "e.html", "e.jsonl"):
        Path(link).symlink_to("e.safetensors")
    Path("hard").hardlink_to("e.safetensors")
    Path("to-model").symlink_to("m.onnx")
    Path("mine.py").write_text("from beside import same")
    Path("beside.py").write_text("def same(module): return module")
    Path("000-segment.relay").write_text('#[version = "0.0.5"]\ndef @main(%x: float32) { negative(%x) }')

    def contents():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = contents()
    assert "would overwrite" in baton(line, 1)
    assert contents() == before


def test_an_output_on_the_standard_output_has_nothing_mixed_into_it():
    command = [sys.executable, "-m", "baton", "run", "m.onnx", "-i", "in.npz", "-o", "/dev/fd/1"]
    done = subprocess.run(command, capture_output=True, check=True)
    np.testing.assert_equal(dict(np.load(io.BytesIO(done.stdout))), {"y": np.maximum(X, 0), "file": -X})
    assert b"float32" in done.stderr and b"float32" not in done.stdout


@pytest.mark.parametrize("command", ["compile", "run", "bench", "explain", "tune"])
@pytest.mark.parametrize(
    ("sizes", "code", "complaint"),
    [
        *((text, 2, "expected each extent once") for text in ("n", "n:-1", "n:2.5", "n:[2]", "n:1 n:2")),
        ("n:0", 1, "must be a whole number, 1 or more"),
        ("rows:2", 1, "'rows', which is no symbolic extent"),
    ],
)
def test_bad_typical_sizes_are_refused(baton, command, sizes, code, complaint):
    assert complaint in baton(f"{command} m.onnx --typical '{sizes}'", code)


def test_run_and_bench_make_up_inputs_of_the_typical_size(baton, monkeypatch):
    assert "y: float32[37, 2]" in baton("run m.onnx --typical n:37")
    assert "y: float32[2, 2]" in baton("run m.onnx --typical n:37 -i in.npz")
    shapes, call = set(), NativeSegment.__call__
    monkeypatch.setattr(
        NativeSegment, "__call__", lambda self, xs, *rest: shapes.add(xs[0].shape) or call(self, xs, *rest)
    )
    assert "taken as 1" not in baton("bench m.onnx --typical n:37 --seconds 0")
    assert shapes == {(37, 2)}


def test_explain_and_tune_make_up_inputs_of_the_typical_size(baton, monkeypatch):
    onnx.save(model_of("float[n, 2] x", "[minus] y = Neg(x)"), "neg.onnx")
    baton("explain neg.onnx --typical n:37 --seconds 0 -o neg.html")
    assert Report(Path("neg.html")).work_of("minus")[1] == 2 * 37 * 2 * 4
    shapes, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *args: shapes.append(args[2]["x"].shape) or run(*args))
    baton("tune neg.onnx --typical n:37 --trials 0")
    assert shapes == [(37, 2)]


def test_a_progress_bar_shows_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (False, True):
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
        options.compiled(Path("m.onnx"), options.Settings())
        assert ("compiling kernels" in capsys.readouterr().err) == is_terminal


def test_the_installed_command_prints_no_traceback():
    done = subprocess.run(
        [Path(sys.executable).with_name("baton"), "run", "empty.baton"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "error: empty.baton is empty\n")


def test_sequences_are_left_to_python(baton):
    onnx.save(model_of("float[2] x", "y = SequenceConstruct(x, x)"), "list.onnx")
    assert "y: sequence of float32[2]" in baton("run list.onnx", expected=1)


def test_a_profile_ranks_kernels_and_counts_their_work(baton):
    body, w = "a = MatMul(x, w); b = MatMul(a, w); y = Transpose(b)", np.ones((64, 64), "float32")
    onnx.save(model_of("float[8, 64] x", body, w=w), "p.onnx")
    baton("compile p.onnx")
    rows = json.loads(baton("bench p.baton --profile --seconds 0 --json"))["kernels"]
    assert [row["ms"] for row in rows] == sorted((row["ms"] for row in rows), reverse=True)
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    (product,) = [row for row in rows if "matmul" in row["kernel"]]
    assert (product["calls"], product["bytes"]) == (2, 2 * 4 * (2 * 8 * 64 + 64 * 64))
    assert product["gflops"] * product["ms"] * 1e6 == pytest.approx(2 * 2 * 8 * 64 * 64)
    assert "GFLOP/s" in baton("bench p.baton --profile --seconds 0")
    assert "no kernels to time" in baton("bench p.onnx --profile --seconds 0 --target reference", 1)


def test_bench_says_which_shapes_it_timed(baton):
    printed = baton("bench m.onnx --seconds 0")
    assert "timed on x: float32[1, 2]\nn taken as 1" in printed
    baton("compile m.onnx")
    for flags, rows in {"-i in.npz": 2, "--shapes x:[7,2]": 7}.items():
        assert baton(f"bench m.baton {flags} --seconds 0").endswith(f"timed on x: float32[{rows}, 2]\n")
    facts = json.loads(baton("bench m.baton --shapes x:[7,2] --seconds 0 --profile --json"))
    assert facts["inputs"] == {"x": {"dtype": "float32", "shape": [7, 2]}}
    assert [row["bytes"] for row in facts["kernels"]] == [2 * 4 * 7 * 2] * 2


def test_bench_times_and_profiles_a_random_model_at_the_same_draws(baton, monkeypatch):
    onnx.save(model_of("float[2] x", "y = RandomUniformLike(x)"), "random.onnx")
    seeds, prepare = set(), NativeSegment.prepare

    def noting_seed(segment, inputs, *more):
        seeds.add(int(inputs[-1]))
        return prepare(segment, inputs, *more)

    monkeypatch.setattr(NativeSegment, "prepare", noting_seed)
    monkeypatch.setattr("baton.debug.explain.timing.measure_roofs", lambda *_: None)
    baton("bench random.onnx --seconds 0 --profile")
    baton("explain random.onnx --seconds 0.001")
    assert seeds == {0}


def test_info_describes_a_source_without_compiling_it(baton, monkeypatch):
    monkeypatch.setattr("baton.api.compile.compile_module", None)
    body = "a = Gemm(x, w, b); c = Relu(a); y = Relu(c)"
    onnx.save(model_of("float[n, 8] x", body, w=np.ones((8, 4), "float32"), b=[1.0, 2, 3, 4]), "g.onnx")
    assert json.loads(baton("info g.onnx --json")) == {
        "kind": "source",
        "inputs": {"x": {"dtype": "float32", "shape": ["n", 8]}},
        "outputs": {"y": {"dtype": "float32", "shape": ["n", 4]}},
        "weight_bytes": 4 * (8 * 4 + 4),
        "operators": {"Relu": 2, "Gemm": 1},
    }
    printed = baton("info g.onnx --shapes x:[3,8]")
    assert "output     y: float32[3, 4]" in printed and "operators  2 Relu, 1 Gemm" in printed
    Path("r.relay").write_text('#[version = "0.0.5"]\ndef @main(%x: float32) { exp(exp(%x)) }')
    assert "operators  2 exp" in baton("info r.relay")
    assert "Frob: 'first'" in baton("info unknown.onnx", 1)


def test_info_describes_a_saved_model_for_any_machine_without_loading_the_compiler(baton):
    baton("compile m.onnx --target 'llvm -mtriple=aarch64-linux-gnu'")
    command = [sys.executable, "-X", "importtime", "-m", "baton", "info", "m.baton", "--json"]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    facts = json.loads(done.stdout)
    assert facts["target"].startswith("aarch64") and list(facts["outputs"]) == ["y", "file"]
    assert (facts["kind"], facts["steps"], facts["segments"], facts["weight_bytes"]) == ("saved", 2, 1, 0)
    assert "baton.runtime.archive" in done.stderr and "baton.compiler" not in done.stderr
    assert "input      x: float32[n, 2]" in baton("info m.baton")
    assert "compiled already" in baton("info m.baton --shapes x:[1,2]", 2)
    assert "is empty" in baton("info empty.baton", 1)


@pytest.mark.parametrize(
    "command",
    ["compile", "compile -f c", "explain", "tune", "info", "check -o gone/f.py", "run -o gone/y.npz"],
)
def test_a_missing_source_is_not_blamed_on_the_output(baton, command):
    assert baton(f"{command} gone/m.onnx", 1) == "error: cannot read gone/m.onnx: No such file or directory\n"


@pytest.mark.parametrize(
    ("name", "advice"),
    {
        "m.h5": "format='onnx'",
        "m.pb": "tf2onnx.convert --graphdef",
        "m.TFLITE": "tf2onnx.convert --tflite",
        "m.safetensors": "optimum-cli export onnx",
        "m.pt": "torch.export.save",
        "m.gguf": "gguf_file=",
        "m.mlmodel": "onnxmltools.convert_coreml",
        "m.mlpackage/Manifest.json": "export the model that it was made from",
        "tf/saved_model.pb": "tf2onnx.convert --saved-model",
    }.items(),
)
def test_another_tools_format_gets_a_way_to_convert_it(baton, name, advice):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_bytes(b"\x89 not a model of ours")
    for command in ("compile", "compile -f c", "run", "bench", "info", "check", "explain", "tune"):
        assert advice in baton(f"{command} {path.parts[0]} {'-o out' * command.startswith('compile')}", 1)


def test_a_saved_model_may_have_the_suffix_of_another_format(baton):
    baton("compile m.onnx -o m.pt")
    assert "y: float32[2, 2]" in baton("run m.pt -i in.npz")
    Path("cut.pt").write_bytes(Path("m.pt").read_bytes()[:-30])
    assert "copy the file again" in baton("run cut.pt", 1)


def test_tuning_options(baton):
    assert "nothing to tune" in baton("tune m.onnx -i in.npy --precision bf16")
    baton("compile m.onnx --tuning-records m.jsonl --precision bf16")
    assert "would overwrite" in baton("compile m.onnx --tuning-records m.jsonl -o m.jsonl", 1)
    assert "cannot read the tuning records" in baton("run m.onnx --tuning-records none.jsonl", 1)
    for line in ["run m.baton --tuning-records m.jsonl", "bench m.baton --precision bf16", "tune m.baton"]:
        assert "compiled already" in baton(line, 2)


def test_a_source_or_a_saved_model_is_exported_to_c(baton):
    require_programs("cc")
    baton("compile m.onnx")
    assert "wrote m-c" in baton("compile m.baton --format c")
    assert {x.name for x in Path("m-c").iterdir()} == {"libm.so", "m.h", "m.safetensors", "example.c"}
    assert "only a model compiled for a CPU" in baton("compile m.onnx --format c --target reference", 1)


@pytest.mark.parametrize("command", ["", "compile", "run", "bench", "info", "check", "explain", "tune"])
def test_help_has_an_example(baton, command):
    assert f"\n    baton {command}" in baton(f"{command} -h").partition("Example")[2]


def test_the_version_is_the_distributions(baton):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert baton("--version") == f"baton {project['version']}\n"


def test_print_time(baton):
    assert json.loads(baton("run m.onnx --target reference --print-time --json"))["median_ms"] > 0


def test_ctrl_c_while_the_command_starts_prints_nothing():
    script = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "numpy" and signal.raise_signal(2))
runpy.run_module("baton", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGINT, b"", b"")
