"""A slice of what `make emulate` runs."""

import subprocess

import numpy as np
import pytest

import baton
from baton import graph
from baton.export.c_library import compiler_for
from benchmarks.c_library import example_inputs, run_example
from tests.emulation.emulator import CPUS, emulate
from tests.frontends.onnx.models import by_runtime, model_of
from tests.support import assert_compiled_alike, assert_same, cases_of

each_cpu = pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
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
