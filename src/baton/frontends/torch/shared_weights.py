"""Keep one copy of each packed weight among the frozen graphs of a process.

A module has a graph for each kind of call, such as a prompt and a token, and each packs the same weights.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Hashable

import numpy as np

from baton.base.dtype import Array
from baton.runtime.memory import return_to_system
from baton.runtime.model import Model, NativeModel

_SMALLEST_SHARED = 1 << 16

_in_use: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def share_weights(model: Model) -> None:
    """Have a new model read other models' copies of its weights. It can then no longer be saved."""
    if isinstance(model, NativeModel) and model.device.is_host:
        model.machine.replace_constants(_first_copy)


def _first_copy(weight: Array) -> Array:
    if weight.nbytes < _SMALLEST_SHARED:
        return weight
    own = _bytes_of(weight)
    first = _in_use.setdefault((weight.dtype, weight.shape, zlib.crc32(own.data)), weight)
    # A weight is part of a block, which stays allocated as long as any model reads any part of it.
    weakref.finalize(weight, return_to_system, own).atexit = False
    return first if first is weight or np.array_equal(_bytes_of(first), own) else weight


def _bytes_of(x: Array) -> Array:
    return x.reshape(-1).view(np.uint8)
