import os

import pytest

from baton.backends.cuda.codegen import nvrtc
from tests.cuda import emulation
from tests.support import require_programs

IS_REAL = os.environ.get("BATON_TEST_GPU") == "1"
"""`make test-gpu` sets it. Otherwise the device is the emulator, even where there is a real one."""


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
