import os
from pathlib import Path

import pytest

from baton.backends.cuda.codegen import nvrtc
from tests.cuda import emulation
from tests.support import require_programs

IS_REAL = os.environ.get("BATON_TEST_GPU") == "1"
"""`python -m gpu_checks` sets it. Otherwise the device is the emulator, even where there is a real one."""

_START = """
import ctypes
from baton.backends.cuda.codegen import nvrtc
from tests.cuda import emulation
nvrtc.compile_all = emulation.compile_all
ctypes.c_bool.in_dll(ctypes.CDLL({driver!r}, ctypes.RTLD_GLOBAL), "faults_are_sticky").value = True
"""


@pytest.fixture
def gpu(monkeypatch):
    """The target `cuda` works. Gives the emulated driver, or None for a real one."""
    if IS_REAL:
        return None
    require_programs("g++")
    monkeypatch.setattr(nvrtc, "compile_all", emulation.compile_all)
    return emulation.driver()


@pytest.fixture
def emulator(gpu):
    """For tests that look inside the driver, or that a real one would fail."""
    if gpu is None:
        pytest.skip("it is about the emulated driver")
    return gpu


@pytest.fixture
def real_gpu(gpu):
    """For tests that the emulator is too slow for, or that need another library to use the device."""
    if gpu is not None:
        pytest.skip("it needs a real GPU")


@pytest.fixture
def gpu_in_workers(gpu, monkeypatch, tmp_path_factory):
    """The processes that Baton starts have the device too. As on a GPU, a crash loses it to them."""
    if gpu:
        folder = tmp_path_factory.mktemp("site")
        (folder / "sitecustomize.py").write_text(_START.format(driver=str(emulation.driver_path())))
        monkeypatch.syspath_prepend(Path(__file__).parents[2])
        monkeypatch.syspath_prepend(folder)
