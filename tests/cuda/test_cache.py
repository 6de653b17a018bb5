"""The code of GPU kernels is cached as a CPU's is. tests/compiler/test_cache.py has the rest."""

import numpy as np

import baton
from baton import ops
from baton.backends.cuda.backend import CudaBackend
from baton.backends.cuda.codegen import nvrtc
from baton.graph import f32
from tests.passes.graphs import module_of, var
from tests.support import assert_same


def test_only_the_kernels_that_changed_are_compiled_again(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    compiled, groups, compile_all, kernel_of = [], [], nvrtc.compile_all, CudaBackend.kernel_of
    monkeypatch.setattr(nvrtc, "compile_all", lambda xs, *rest: compiled.extend(xs) or compile_all(xs, *rest))
    monkeypatch.setattr(CudaBackend, "kernel_of", lambda self, x: groups.append(x) or kernel_of(self, x))
    counts = []
    for factor, rows in [(2, 3), (2, 700), (5, 9)]:
        x, z = var(f32["n", 5]), var(f32["m"], "z")
        model = baton.compile(module_of(ops.negative(x), ops.multiply(z, factor)), "cuda")
        a, b = np.arange(rows * 5, dtype="float32").reshape(rows, 5), np.arange(rows + 1, dtype="float32")
        assert_same(list(model(a, b)), [-a, b * factor])
        counts.append((len(groups), len(compiled)))
    assert counts == [(2, 2), (2, 2), (3, 3)]
