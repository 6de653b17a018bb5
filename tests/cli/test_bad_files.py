"""Each gets a message that names its cause, with 4 GB of memory and seconds of processor time."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import baton
from baton import tvm
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.cli.main import main
from baton.frontends.relay import text  # noqa: F401  (or each child would import it)
from tests.frontends.onnx.models import model_of, text_of
from tests.support import in_a_child

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 16\n"
TERABYTE = 250 * 10**9


def relay(body, x="Tensor[(2), float32]"):
    return f'#[version = "0.0.5"]\ndef @main(%x: {x}) {{\n{body}\n}}\n'


def shape(*extents):
    return f"s = Constant<value=int64[{len(extents)}]{{{', '.join(map(str, extents))}}}>();"


def doubling_functions(count):
    header = '<domain: "f", opset_import: ["" : 21, "f": 1]>'
    functions = [f"{header} F{i} (a) => (b) {{ t = f.F{i + 1}(a) b = f.F{i + 1}(t) }}" for i in range(count)]
    model = '<ir_version: 10, opset_import: ["" : 21, "f": 1]> m (float[2] x) => (y) { y = f.F0(x) }'
    return "\n".join([model, *functions, f"{header} F{count} (a) => (b) {{ b = Sin(a) }}"])


def running_sums(count):
    sums = "".join(f"c{i + 1} = CumSum(c{i}, a);" for i in range(count))
    total = f"t = Sum({', '.join(f'c{i + 1}' for i in range(count))}); y = ReduceMax(t)"
    return text_of(
        "float[1] x", f"{shape(TERABYTE)} c0 = Expand(x, s); a = Constant<value=int64{{0}}>(); {sums} {total}"
    )


CASES = {
    "empty.onnx": ("", "is empty"),
    "empty.onnxtxt": ("\r\n", "is empty"),
    "empty.relay": ("\n", "is empty"),
    "pointer.onnx": (POINTER, "Git LFS pointer"),
    "pointer.relay": (POINTER, "Git LFS pointer"),
    "cycle.onnxtxt": (text_of("float[2] x", "a = Add(x, y); y = Neg(a)"), "has a cycle: 'a' -> 'y'"),
    "cycle.relay": (relay("%0 = add(%x, %1);\n%1 = negative(%0);\n%1"), "%1 is not defined"),
    "undefined.onnxtxt": (text_of("float[2] x", "y = Neg(z)"), "defines the value 'z'"),
    "index.onnxtxt": (text_of("float[3] x", f"{shape(7)} y = Gather(x, s)"), "is 7, outside [0, 3)"),
    "index.relay": (relay("(%x, %x).5"), "has no field 5"),
    "input.onnxtxt": (
        text_of(f"float[{TERABYTE}] x", "y = Neg(x)"),
        f"memory for a tensor of float32[{TERABYTE}]",
    ),
    "constant.onnxtxt": (
        text_of("float[1] x", f"{shape(TERABYTE)} z = ConstantOfShape(s); y = Add(x, z)"),
        f"memory for a tensor of float32[{TERABYTE}]",
    ),
    "tensor.onnxtxt": (
        text_of("float[1] x", f"{shape(4, TERABYTE)} y = Expand(x, s)"),
        f"limit of {2**40} bytes",
    ),
    "memory.onnxtxt": (running_sums(1), "bytes of the model's tensors"),
    "arena.onnxtxt": (running_sums(5), f"limit of {2**42} bytes"),
    "rank.onnxtxt": (
        text_of(f"float[{', '.join('1' * 70)}] x", "y = Neg(x)"),
        "70 axes, more than the limit of 64\n  rank.onnxtxt",
    ),
    "rank.relay": (relay("expand_dims(%x, axis=0, num_newaxis=70)"), "71 axes, more than the limit of 64"),
    "extents.onnxtxt": (text_of("float[1] x, int64[100000000] s", "y = Reshape(x, s)"), "limit of 65536"),
    "nodes.onnxtxt": (doubling_functions(40), f"has {2**40} nodes, more than the limit of 1000000"),
    "deep.relay": (relay("(" * 1000 + "%x" + ",)" * 1000), "nested more than 100 deep"),
    "parts.relay": (
        relay("split(%x, indices_or_sections=100000000)", "Tensor[(100000000), int8]"),
        "limit of 65536",
    ),
    "pairs.relay": (
        relay("%0 = (%x, %x);\n" + "".join(f"%{i + 1} = (%{i}, %{i});\n" for i in range(50)) + "%50"),
        "limit of 65536",
    ),
}


def cap():
    # On top of what the tests before this one have left in the process.
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 35 * 10**8,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.fixture
def complaint(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run_capped():
        cap()
        with pytest.raises(SystemExit, match=r"^1$"):
            main()

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["baton", "run", *arguments])
        assert in_a_child(run_capped) == 0
        return capfd.readouterr().err

    return run


@pytest.mark.parametrize("name", CASES)
def test_a_bad_model(name, complaint):
    contents, cause = CASES[name]
    Path(name).write_text(contents)
    assert cause in complaint(name)


@pytest.mark.parametrize("use", [baton.check, lambda model, x: baton.compile(model, "reference")(x)])
def test_the_reference_too_runs_out_of_memory_with_batons_error(use):
    def use_capped():
        cap()
        with pytest.raises(baton.InputError, match=f"not enough memory.*{TERABYTE}"):
            use(model_of("float[1] x", f"{shape(TERABYTE)} y = Expand(x, s)"), np.ones(1, "float32"))

    assert in_a_child(use_capped) == 0


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A folder with a model whose weights take 64 MiB, in each form of file."""
    folder, w = tmp_path_factory.mktemp("large"), np.ones(16 << 20, "float32")
    onnx.save(model := model_of(f"float[{len(w)}] x", "y = Add(x, w)", w=w), folder / "m.onnx")
    baton.compile(model, opt_level=0).save(folder / "m.baton")
    onnx.save(model, folder / "external.onnx", save_as_external_data=True)
    tvm.runtime.save_param_dict_to_file({"w": w}, folder / "m.params")
    return folder


USES = """
import os, resource, psutil, numpy as np, baton
from baton import graph, kernels, ops, tvm

os.environ["BATON_CACHE_DIR"] = os.devnull  # Kernels that are cached need next to no memory.
x = graph.Var("x", type=graph.f32[graph.symbol("n")])
model = baton.compile(small := graph.Module.of([x], {"y": ops.relu(x)}))
model(np.ones(1, "float32"))
strided, a = np.ones(32 << 20, "float32")[::2], kernels.placeholder((4,), "float32", "a")
kernel = kernels.lower([a, kernels.compute((4,), lambda i: 2 * a[i], "b")], "double")
square = graph.constant(np.ones((300, 300), "float32"))
import baton.api.explain, baton.api.tune, baton.export.c_library, baton.frontends.onnx
for use in '''
baton.compile("m.onnx")
baton.compile("external.onnx")
baton.compile(small)
baton.compile(graph.Module.of([], ops.matmul(square, square)))
kernels.compile(kernel)
baton.explain("m.onnx")
baton.tune("m.onnx", "m.jsonl")
baton.load("m.baton")
baton.load("m.baton", mmap=True)
tvm.runtime.load_module("m.baton")
tvm.runtime.load_param_dict_from_file("m.params")
tvm.runtime.save_param_dict({"w": strided})
baton.export_c(model, "m-c")
model(strided)
'''.strip().splitlines():
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (4 << 20), -1))
    try:
        eval(use)
    except baton.InputError as error:
        assert "not enough memory" in str(error), use
    else:
        raise AssertionError(use)
"""


def test_each_entry_point_says_when_it_runs_out_of_memory(large):
    """In a fresh process, whose heap has no room to spare."""
    subprocess.run([sys.executable, "-c", USES], cwd=large, check=True)


def test_a_library_that_cannot_be_loaded_is_blamed_on_memory_only_when_that_is_short():
    def import_something():
        with reporting_lack_of_memory():
            raise ImportError("failed to map segment from shared object")

    def import_capped():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (50 << 20),) * 2)
        with pytest.raises(baton.InputError, match="not enough memory"):
            import_something()

    with pytest.raises(ImportError):
        import_something()
    assert in_a_child(import_capped) == 0


def test_bad_files_beside_a_model(complaint):
    model = model_of("float[4] x", "y = Mul(x, w)", w=np.ones(4, "float32"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("w.bin").write_text(POINTER)
    for option in ([], ["--inputs", "w.bin"], ["--tuning-records", "w.bin"]):
        assert "w.bin is a Git LFS pointer" in complaint("m.onnx", *option)
    Path("w.bin").unlink()
    assert "there is no file" in complaint("m.onnx")
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (TERABYTE,)}
        )
    assert "not enough memory" in complaint("m.onnx", "--inputs", "x.npy")
