"""Compile CUDA C. It needs neither a GPU nor a driver."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

from baton.base.errors import UnsupportedError, internal_error
from baton.runtime.cuda.driver import INSTALL_HINT
from baton.runtime.pool import available_cores

_HEADERS = ("baton.cuh", "maths.cuh", "ptx.cuh")


def compile_all(sources: Sequence[str], architecture: int) -> list[bytes]:
    """Compile each source to a cubin. It uses threads, since NVRTC releases the GIL."""
    _library()
    with ThreadPoolExecutor(available_cores()) as threads:
        return list(threads.map(functools.partial(_cubin, architecture=architecture), sources))


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


@functools.cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        problem = "compiling for CUDA needs NVRTC and cuda-bindings"
        raise UnsupportedError(problem, notes=str(error).splitlines()[:1], hint=INSTALL_HINT) from None
    return nvrtc


def _cubin(source: str, architecture: int) -> bytes:
    nvrtc, names = _library(), [name.encode() for name in _HEADERS]
    headers = [resources.files(__package__).joinpath(name).read_bytes() for name in _HEADERS]
    # The suffix allows wgmma, and ties the code to sm_90, which has no later relatives anyway.
    name = "sm_90a" if architecture == 90 else f"sm_{architecture}"
    # Only sums fuse their multiplications, and they say so.
    options = [f"--gpu-architecture={name}".encode(), b"--std=c++17", b"--fmad=false"]
    # NVRTC would start CUDA to reach its own cache, and then no process that this one forks could use a GPU.
    options.append(b"--no-cache")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", len(names), headers, names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            errors = [line for line in log.decode(errors="replace").splitlines() if "error" in line]
            raise internal_error("compiling CUDA C", "\n".join([status.name, *errors[:10]]))
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
