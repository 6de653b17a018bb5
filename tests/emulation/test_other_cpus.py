"""A slice of what `make emulate` runs."""

import re
import subprocess

import numpy as np
import pytest

import baton
from baton import graph
from baton.backends.cpu.target import CpuTarget
from baton.compiler.options import Observer
from baton.export.c_library import compiler_for
from baton.runtime import jit
from benchmarks.c_library import example_inputs, run_example
from tests.backends import test_flash_attention as attention
from tests.backends import test_packed_weights as packed
from tests.emulation.emulator import CPUS, emulate
from tests.frontends.onnx.models import by_runtime, model_of
from tests.support import assert_compiled_alike, assert_same, cases_of

each_cpu = pytest.mark.parametrize("cpu", [pytest.param(CPUS[x], id=x) for x in ("aarch64", "avx2")])
RANDOM = np.random.default_rng(0)
NETWORK = model_of(
    "float[n, 3, 8, 8] x",
    """a = Conv<pads=[1, 1, 1, 1]>(x, first); b = Relu(a); c = Conv<pads=[1, 1, 1, 1]>(b, second)
    d = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c); e = Flatten(d); f = MatMul(e, last); y = Tanh(f)""",
    **{
        name: RANDOM.normal(0, 0.08, shape).astype("float32")
        for name, shape in {"first": (16, 3, 3, 3), "second": (16, 16, 3, 3), "last": (256, 10)}.items()
    },
)


@each_cpu
def test_operators_that_differ_most_between_cpus(cpu, monkeypatch):
    emulate(cpu, monkeypatch)
    operators = [graph.OPERATORS[f"core.{name}"] for name in ("cast", "maximum", "exp", "take", "softmax")]
    assert_compiled_alike([case for op in operators for case in cases_of(op)[:3]], level=3)


@each_cpu
def test_a_network_exported_to_c(cpu, tmp_path):
    cpu.require_tools()
    baton.export_c(model := baton.compile(NETWORK, cpu.target), tmp_path)
    (printed,) = run_example(tmp_path, *compiler_for(cpu.triple), " ".join(cpu.qemu))
    assert_same(np.float32(printed), by_runtime(NETWORK, example_inputs(model.inputs))[0].ravel()[:8])
    if cpu.architecture == "x86_64":
        older = [cpu.qemu[0], "-cpu", "Nehalem,check=off", "./example"]
        done = subprocess.run(older, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr.rpartition("this CPU")[2]) == (1, " lacks: avx\n")


BYTE_PRODUCTS = {
    "aarch64": set(),
    "sdot": {"neon.sdot.v4i32.v16i8"},
    "avx2": {"avx2.pmadd.ub.sw"},
    "alderlake": {"avx512.vpdpbusd.256"},
    "skylake-avx512": {"avx512.pmaddubs.w.512"},
    "cascadelake": {"avx512.vpdpbusd.512"},
}
"""The instruction that each CPU multiplies bytes with. qemu has the first three, and the host the others."""


@pytest.fixture(params=BYTE_PRODUCTS)
def variant(request, monkeypatch):
    """Gives the CPU's name and its target."""
    if (name := request.param) in CPUS:
        emulate(CPUS[name], monkeypatch)
        return name, CPUS[name].target
    target = f"llvm -mtriple=x86_64-linux-gnu -mcpu={name}"
    if not CpuTarget.parse(target, 1).features <= jit.host_features():
        pytest.skip(f"this CPU cannot run the code of {name}")
    return name, target


def test_packed_weights_on_each_kind_of_dot_product(variant):
    class Reader(Observer):
        def before_machine_code(self, llvm_ir):
            self.used = set(re.findall(r"@llvm\.\w+\.([\w.]*(?:sdot|pmadd\.?ub|vpdpbusd)[\w.]*)", llvm_ir))

    (name, target), (matrix, weights) = variant, packed.random_matrix("q4_k", 40, 64)
    model = packed.layer(matrix, target, precision="int8", observer=(reader := Reader()))
    assert reader.used == BYTE_PRODUCTS[name]
    for rows in (1, 7):
        # Bytes hold these exactly, since each block runs from -127 to 127.
        (x := np.rint(packed.activations(rows, 64) * 20))[:, ::16] = [-127, 127] * 2
        assert (np.abs(model(x) + x @ weights.T) <= 2e-6 * np.abs(x) @ np.abs(weights).T).all()


@pytest.mark.sampled(every=3)
def test_attention_on_each_width_of_vector(variant):
    case = attention.CASES["a 16-bit cache"]
    model = attention.compiled(**case, target=variant[1])
    for given in (attention.operands(1, 300, **case), attention.operands(21, 70, **case)):
        np.testing.assert_allclose(model(*given), attention.by_pytorch(*given, **case), atol=3e-6)
