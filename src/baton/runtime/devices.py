"""Where a program's kernels run. The rest of Baton asks a `Device`, and never which one it has."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import UnsupportedError
from baton.runtime.program import Program, Segment
from baton.runtime.segment import NativeSegment

KernelRunner = Callable[[Sequence[Any], Sequence[Array], Collection[int]], object]
"""A function that runs a hand-written kernel on its arrays, its scalars, and the positions written."""

_WIDEST_FIRST = {"avx512f": "AVX-512", "avx2": "AVX2", "avx": "AVX"}


class Device:
    """The host's CPU, for one program. Any other device is a subclass."""

    is_host = True
    array_type: type | None = None
    """The class of its own arrays, if it has memory of its own."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __str__(self) -> str:
        triple, features = self.program.code.triple, self.program.code.features
        baseline = "SSE" if triple.startswith("x86") else "NEON"
        return f"{triple} with {next((name for x, name in _WIDEST_FIRST.items() if x in features), baseline)}"

    def load_segments(self, library: Any, constants: Sequence[Array], threads: int) -> list[NativeSegment]:
        """Make each segment callable. `library` has the addresses of their entry points."""
        return [NativeSegment(segment, library, constants, threads) for segment in self.program.segments]

    def load_kernel(self, segment: Segment, library: Any, threads: int) -> KernelRunner:
        """Make a hand-written kernel callable."""
        native = NativeSegment(segment, library, (), threads)
        return lambda arrays, scalars, _: native([*arrays, *scalars])

    def holds(self, value: Any) -> bool:
        """Return whether `value` is a tensor, of any library, in the device's own memory."""
        return False

    def adopt(self, value: Any, name: str) -> Any:
        """Return a tensor that it holds as one of its own arrays, without a copy."""
        return value

    def overlap(self, a: Any, b: Any) -> bool:
        """Return whether two arrays, its own or NumPy's, may share memory."""
        return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)

    def place(self, value: Any) -> Any:
        """Copy a NumPy array to the device, if that has its own memory. Other values stay as they are."""
        return value


DEVICES = {"cuda": "baton.runtime.cuda.programs:CudaDevice"}
"""Where each device's class is, by `DeviceCode.kind`. It is imported when it is first used."""


def device_of(program: Program) -> Device:
    """Return the device that a program was compiled for."""
    if not program.device:
        return Device(program)
    if program.device.kind not in DEVICES:
        raise UnsupportedError(
            f"the model is for a device, {program.device.kind!r}, that Baton does not know"
        )
    module, name = DEVICES[program.device.kind].split(":")
    device: Device = getattr(importlib.import_module(module), name)(program)
    return device
