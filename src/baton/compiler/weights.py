"""Put a program's constants into one block of memory. Deferred weights are read and packed only here."""

from __future__ import annotations

import itertools

from baton.base.dtype import Array
from baton.base.interrupts import on_threads
from baton.graph import Constant
from baton.runtime.abi import ALIGNMENT
from baton.runtime.memory import aligned_bytes
from baton.runtime.pool import available_cores
from baton.runtime.program import StoredConstant

_BYTES_PER_THREAD = 16 << 20
_MOST_THREADS = 4
"""Each thread holds a weight or two of its own, and a few already use all the memory's bandwidth."""


def in_one_block(constants: list[Constant]) -> tuple[list[StoredConstant], Array]:
    """Copy the constants into one block. The list is emptied as it goes, so that none is in memory twice."""
    sizes = [-(-int(x.tensor_type.bytes) // ALIGNMENT) * ALIGNMENT for x in constants]
    *starts, total = itertools.accumulate(sizes, initial=0)
    stored = [
        StoredConstant(start, x.dtype.name, tuple(map(int, x.shape)))
        for start, x in zip(starts, constants, strict=True)
    ]
    weights, waiting = aligned_bytes(total), dict(enumerate(constants))
    constants.clear()

    def write(position: int) -> None:
        weights[starts[position] :][: sizes[position]][-ALIGNMENT:] = 0
        waiting.pop(position).write_to(stored[position].view(weights))

    on_threads(write, len(stored), min(available_cores(), _MOST_THREADS, total // _BYTES_PER_THREAD))
    return stored, weights
