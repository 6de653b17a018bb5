"""The GPU that code is generated for."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from baton.base.errors import DeviceError, UnsupportedError
from baton.runtime.cuda.driver import can_run, device

WARP = 32

# The most shared memory that a block may have, in KiB, and the processors of a usual card.
_ARCHITECTURES = {
    75: (64, 40),
    80: (163, 108),
    86: (99, 82),
    87: (163, 16),
    88: (99, 16),
    89: (99, 128),
    90: (227, 132),
    100: (227, 148),
    103: (227, 148),
    110: (227, 20),
    120: (99, 170),
    121: (99, 48),
}


@dataclass(frozen=True)
class CudaTarget:
    """A GPU's architecture, shared memory and multiprocessors."""

    architecture: int
    """The compute capability: 90 for sm_90."""
    shared_bytes: int
    """The most that a block may take on every GPU that runs this architecture's code."""
    processors: int
    """How many multiprocessors the work is shaped for. The code runs on any number."""
    processor_shared_bytes: int
    """What the blocks on one processor of this very architecture have between them."""

    is_named: bool = field(default=False, compare=False)
    """Whether the target string named the architecture. If not, it is that of this machine's GPU."""

    kind = "cuda"
    converts_float16 = True

    @staticmethod
    def parse(text: str) -> CudaTarget:
        """Read a target string.

        `cuda` is this machine's GPU, and `cuda -arch=sm_90` needs none. Other flags are passed over.
        """
        if named := re.search(r"-(?:arch|mcpu)[= ](\S*)", text):
            number = re.fullmatch(r"sm_(\d+)[af]?", named[1])
            return _known(int(number[1]) if number else 0, named[1], None)
        if "sm_" in text:
            raise UnsupportedError(f"cannot read the target {text!r}", hint="write it as 'cuda -arch=sm_90'")
        try:
            gpu = device()
        except DeviceError as error:
            error.notes.append("to compile here for another machine, name its GPU: 'cuda -arch=sm_90'")
            raise
        # A GPU that is newer than the table runs the code of the latest in its family.
        runnable = [number for number in _ARCHITECTURES if can_run(gpu.architecture, number)]
        return _known(max(runnable, default=0), f"sm_{gpu.architecture}", gpu.processors)

    @property
    def tile_bytes(self) -> int:
        """The shared memory that a block has for its own buffers. The rest is baton.cuh's, and alignment."""
        return self.shared_bytes - 1024

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has tensor cores that take the shapes of tile that Baton uses."""
        return self.architecture >= 80

    @property
    def has_warpgroups(self) -> bool:
        """Whether it has `wgmma`, by which four warps multiply tiles in shared memory. Only Hopper does."""
        return self.architecture == 90

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel can start before the one before it ends (programmatic dependent launch)."""
        return self.architecture >= 90


def _known(architecture: int, name: str, processors: int | None) -> CudaTarget:
    if architecture not in _ARCHITECTURES:
        hint = f"the architectures are {', '.join(f'sm_{number}' for number in _ARCHITECTURES)}"
        raise UnsupportedError(f"cannot compile for the GPU architecture {name!r}", hint=hint)
    shared, usual = _ARCHITECTURES[architecture]
    # A model for sm_80 may be loaded on sm_86, where a block has less.
    least = min(size for number, (size, _) in _ARCHITECTURES.items() if can_run(number, architecture))
    return CudaTarget(
        architecture, least << 10, processors or usual, shared << 10, is_named=processors is None
    )
