"""Which GPUs Baton compiles for, and which of them can run a model."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

import baton
from baton import graph, kernels, ops
from baton.backends.cuda.packing import planned_calls
from baton.backends.cuda.plans import Plan
from baton.backends.interface import backend_of
from baton.backends.plans import key_of
from baton.compiler.options import Options
from baton.compiler.pipeline import compile_module
from baton.runtime.cuda.driver import device
from baton.runtime.model import NativeModel
from tests.cuda import emulation
from tests.cuda.test_runtime import expected, lookup


@pytest.fixture
def become(emulator, monkeypatch):
    """Turns the emulated GPU into one of another architecture."""

    def change(architecture):
        monkeypatch.setattr(device(), "architecture", architecture)
        monkeypatch.setattr(emulation.variable("architecture", ctypes.c_int), "value", architecture)

    return change


def product(rows, depth, columns):
    x = graph.Var("x", type=graph.f16[rows, depth])
    return graph.Module.of([x], ops.matmul(x, graph.constant(np.ones((depth, columns), "float16"))))


def test_baton_compiles_for_every_architecture_that_nvrtc_does():
    from cuda.bindings import nvrtc

    _, architectures = nvrtc.nvrtcGetSupportedArchs()
    assert [kernels.target(f"cuda -arch=sm_{n}").architecture for n in architectures] == list(architectures)
    for name in ("sm_88", "sm_110"):
        assert lookup(f"cuda -arch={name}").program.device.cubins.startswith(b"\x7fELF")


@pytest.mark.parametrize(("architecture", "compiled_for"), [(88, 88), (110, 110), (122, 121)])
def test_this_machines_gpu_may_be_of_any_of_them_or_later(architecture, compiled_for, become):
    become(architecture)
    assert (model := lookup()).program.device.architecture == compiled_for
    assert model(np.array([3])) == expected([3])


@pytest.mark.parametrize("older", [80, 87])
def test_a_model_loads_on_a_later_gpu_that_has_less_shared_memory(older, become, tmp_path):
    module, target = product(128, 3072, 768), kernels.target(f"cuda -arch=sm_{older}")
    (call,) = planned_calls(module.main)
    largest = max(backend_of(target).candidates(call), key=Plan.shared_bytes)
    program = compile_module(module, Options(target, planner=lambda _: {key_of(call): largest}))
    NativeModel(program).save(tmp_path / "model.baton")
    become(89)
    launches = baton.load(tmp_path / "model.baton").program.segments[0].steps[-1].launches
    assert 48 << 10 < launches[0].shared_bytes <= 99 << 10


def test_a_saved_model_that_needs_too_much_shared_memory_says_so(become):
    module, target = product(8, 1024, 8), replace(kernels.target("cuda -arch=sm_80"), shared_bytes=163 << 10)
    plans = {key_of(call): Plan(64, 64, 256, 3) for call in planned_calls(module.main)}
    program, x = (
        compile_module(module, Options(target, planner=lambda _: plans)),
        np.ones((8, 1024), "float16"),
    )
    become(80)
    assert (NativeModel(program)(x) == 1024).all()
    become(86)
    with pytest.raises(baton.DeviceError, match=r"104,448 bytes of shared memory.*101,376\n.*arch=sm_86"):
        NativeModel(program)(x)
