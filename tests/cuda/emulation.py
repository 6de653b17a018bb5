"""Run generated CUDA C on the CPU: the C++ compiler stands in for NVRTC, and `emulator/` for the driver."""

import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

from baton.backends.cuda.codegen import nvrtc

EMULATOR = Path(__file__).parent / "emulator"
_HEADERS = Path(nvrtc.__file__).parent
"""Baton's own. The emulator's ptx.cuh is found before the one there."""

_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-builtin"]
_TRAPS = [
    "-fsanitize=alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
]
_folder = tempfile.TemporaryDirectory()


def _build(name, *arguments, source=None):
    path = Path(_folder.name) / name
    command = ["g++", *_FLAGS, f"-I{EMULATOR}", f"-I{_HEADERS}", "-o", path, *arguments]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return path


@functools.cache
def driver_path():
    """Its parts are compiled as one file, so that the standard headers are parsed only once."""
    source = "".join(f'#include "{name}.cpp"\n' for name in ("driver", "threads", "heap"))
    return _build("libcuda.so.1", "-Wl,-soname,libcuda.so.1", "-xc++", "-", source=source)


@functools.cache
def driver():
    """Once this is loaded, it is the `libcuda.so.1` that cuda-bindings finds."""
    return ctypes.CDLL(str(driver_path()), ctypes.RTLD_GLOBAL)


def compile_all(sources, architecture, optimization="-O0"):
    """In place of `nvrtc.compile_all`. Starting the compiler is slow, so all the sources make one library."""
    text = "\n".join(source.removeprefix('#include "baton.cuh"') for source in sources)
    exports = [f"EXPORT({name})" for name in re.findall(r"^KERNEL\(\d+\) (\w+)", text, re.MULTILINE)]
    whole = "\n".join([(_HEADERS / "baton.cuh").read_text(), text, *exports])
    name = f"{hashlib.sha256(whole.encode()).hexdigest()}.so"
    return (
        [bytes(_build(name, optimization, *_TRAPS, "-xc++", "-", source=whole)) + b"\0"] * len(sources)
        if sources
        else []
    )


def variable(name, type=ctypes.c_longlong):
    """One of the emulated driver's, to read or to set by its `value`."""
    return type.in_dll(driver(), name)
