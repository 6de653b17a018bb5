import re

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.backends.cpu.codegen import machine_code
from baton.backends.cpu.target import CpuTarget
from baton.graph import f32, symbol
from baton.runtime import jit
from tests.passes.graphs import module_of, var, weights
from tests.support import assert_same, llvm_ir_of, runnable_targets

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
FOREIGN = ARM if jit.host_triple().startswith("x86") else X86
LAYER = module_of(ops.relu(ops.matmul(var(f32[8, 32]), weights(32, 64))))


@pytest.mark.parametrize(
    ("target", "wanted", "unwanted"),
    [
        (f"{X86} -mcpu=skylake-avx512", r"vfmadd\d+ps.*%zmm", r"vfmadd.*%[xy]mm"),
        (f"{X86} -mcpu=haswell", r"vfmadd\d+ps.*%ymm", r"%zmm|vfmadd.*%xmm"),
        (f"{X86} -mcpu=x86-64", r"\smulps.*%xmm", r"%[yz]mm|vfmadd"),
        (f"{ARM} -mattr=+neon", r"fmla\s+v\d+\.4s", r"fmadd\s"),
    ],
)
def test_the_vectors_are_as_wide_as_the_targets(target, wanted, unwanted):
    assembly = machine_code.assembly(llvm_ir_of(LAYER, target), CpuTarget.parse(target, 1))
    assert re.search(wanted, assembly)
    assert not re.search(unwanted, assembly)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_a_network_compiles_for_another_architecture(dtype):
    image = var(graph.tensor_type([symbol("n"), 3, 6, 6], dtype))
    features = ops.max_pool(ops.gelu(ops.conv(image, weights(6, 3, 2, 2, dtype=dtype))), size=[2, 2])
    code = baton.compile(module_of(ops.softmax(features, axis=-1)), FOREIGN).program.code
    machine = int.from_bytes(code.objects[0][18:20], "little")
    assert (code.objects[0][:4], machine) == (b"\x7fELF", {ARM: 183, X86: 62}[FOREIGN])


def test_a_foreign_model_can_be_saved_but_is_refused_before_it_runs(tmp_path):
    model = baton.compile(LAYER, FOREIGN)
    model.save(tmp_path / "foreign.baton")
    for attempt in (lambda: model(np.zeros((8, 32), "f")), lambda: baton.load(tmp_path / "foreign.baton")):
        with pytest.raises(baton.UnsupportedError, match=r"the model is for .*, but this is"):
            attempt()


def test_a_model_that_needs_more_than_this_cpu_has_is_refused(monkeypatch):
    feature = "avx2" if FOREIGN == ARM else "dotprod"
    model = baton.compile(LAYER, f"llvm -mattr=+{feature}")
    monkeypatch.setattr(jit, "host_features", frozenset)
    with pytest.raises(baton.UnsupportedError, match=f"lacks: {feature}"):
        model(np.zeros((8, 32), "f"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{X86} -mcpu=haswel", "did you mean 'haswell'"),
        ("llvm -mtriple=riscv64-linux-gnu", "cannot compile for riscv64"),
        ("llvm -mtriple=nonsense", "cannot compile for nonsense"),
        ("llvm -mcpu='haswell", "cannot read the target"),
        ("llvm -mcup=haswell", "did you mean 'mcpu'"),
        ("llvm haswell", "no option 'haswell'"),
    ],
)
def test_a_wrong_target_is_refused(text, complaint):
    with pytest.raises(baton.UnsupportedError, match=complaint):
        CpuTarget.parse(text, 1)


def test_options_that_mean_nothing_here_are_passed_over():
    assert CpuTarget.parse("llvm -keys=cpu -libs=cblas --system-lib -num-cores 4", 1) == CpuTarget.host(1)


def test_tiles_over_symbolic_axes_are_proved_free_of_races():
    x, w = var(f32[2, symbol("rows"), 2]), var(f32[2, symbol("columns")], "w")
    a, b = weights(2, 5, 2).value, weights(2, 17).value
    assert_same(baton.compile(module_of(ops.matmul(x, w)), runnable_targets()[-1])(a, b), a @ b)


def test_tiles_over_a_clamped_extent_are_proved_free_of_races():
    x, w = var(f32[1, 1, height := symbol("height"), width := symbol("width")]), weights(8, 1, 1, 1)
    start, size = ops.slice_bounds(width, 16, 32)
    cut = ops.slice_(x, starts=[0, 0, 0, start], sizes=[1, 1, height, size], steps=[1] * 4)
    given = weights(1, 1, 3, 19).value
    model = baton.compile(module_of(ops.conv(cut, w)), runnable_targets()[-1])
    assert_same(model(given), given[..., 16:] * w.value.reshape(8, 1, 1))
