"""Run one hand-written kernel on the GPU, in place."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.runtime.abi import HEADER_WORDS, Status
from baton.runtime.cuda import heap
from baton.runtime.cuda.allocator import Memory
from baton.runtime.cuda.arrays import DeviceArray, copy, in_reach
from baton.runtime.cuda.driver import device
from baton.runtime.cuda.launches import launchers, require_launchable
from baton.runtime.cuda.loading import Loaded
from baton.runtime.cuda.segment import FAULT_WORDS
from baton.runtime.program import Segment
from baton.runtime.segment import NativeSegment


class DeviceKernel(NativeSegment):
    """A hand-written kernel on the GPU.

    The host's code works out its scratch and its blocks from the scalars.

    The launches' words are the buffers, the scratch, the scalars and the blocks.
    """

    def __init__(self, segment: Segment, library: Any, loaded: Loaded) -> None:
        super().__init__(segment, library, (), threads=1)
        self._loaded, self._launches = loaded, segment.steps[0].launches

    def run(
        self, arrays: Sequence[DeviceArray | Array], scalars: Sequence[Array], written: Collection[int]
    ) -> None:
        """Launch the kernel and wait for it.

        An array on the host, or one that is not aligned for vectors, goes through a copy.
        """
        sizes = np.empty([int(n) for n in self.segment.inputs[0].shape], np.int64)
        self(inputs := [sizes, *scalars])
        split, gpu, fault = len(sizes) - len(self._launches), device(), np.zeros(4, np.int64)
        require_launchable(blocks := sizes[split:].tolist())
        with gpu.current():
            places, scratch = list(map(in_reach, arrays)), list(map(Memory, sizes[:split].tolist()))
            reported = in_reach(fault)
            bits = [int.from_bytes(x.tobytes(), "little", signed=True) for x in scalars]
            words = [*(x.address for x in places), *(x.address for x in scratch), *bits, *blocks]
            block = (ctypes.c_int64 * len(words))(*words)
            for launcher in launchers(self.segment.steps, self._loaded, reported.address, {}):
                launcher.start(block)
            copy(fault, reported)
            for position in written:
                if places[position] is not arrays[position]:
                    copy(arrays[position], places[position])
            gpu.wait()
        if fault.any():
            header = [0] * HEADER_WORDS
            header[FAULT_WORDS] = fault.tolist()
            raise heap.explained(self._failure(Status.FAILED_CHECK, header, inputs))
