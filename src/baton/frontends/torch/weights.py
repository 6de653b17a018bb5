"""Notice when a tensor whose contents were compiled in has changed.

A tensor's version does not count writes through `.data`, and comparing every weight on every call costs as
much as running the model. So a weight's storage is marked copy-on-write, with no other owner: PyTorch then
clears the mark, without copying, whenever anything asks for a pointer that it could write through.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from baton.frontends.torch.complex_values import as_reals
from baton.frontends.torch.tensors import array_of
from baton.runtime.dlpack import shared_array

_counter = itertools.count()
_generations = WeakIdKeyDictionary()
"""By storage. Several graphs may watch one, and the first to see a change puts the mark back."""
_lock = threading.Lock()


def _stamp(tensor: torch.Tensor) -> object:
    """Equal stamps mean equal contents."""
    storage = tensor.untyped_storage()
    if not (torch._C._is_cow_tensor(tensor) and storage in _generations):  # type: ignore[attr-defined]
        # Memory that NumPy, a file or another process shares can change behind PyTorch's back.
        if not storage.resizable() or (tensor.is_cpu and storage.is_shared()):  # A GPU's always says so.
            return object()
        torch._lazy_clone(tensor.detach())
        _generations[storage] = next(_counter)
    return _generations[storage], tensor.storage_offset(), 0 if tensor.is_inference() else tensor._version


class Snapshot:
    """The contents of some tensors, as they were."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.arrays = list(map(array_of, tensors))
        self._stamps: list[object] = [None] * len(tensors)

    def is_of(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether `tensors`, which have the same types and strides as ever, have these very bits."""
        with _lock:
            for position, tensor in enumerate(tensors):
                if _stamp(tensor) != self._stamps[position]:
                    if not self._has_bits_of(position, tensor):
                        return False
                    self._stamps[position] = _stamp(tensor)
        return True

    def _has_bits_of(self, position: int, tensor: torch.Tensor) -> bool:
        array = self.arrays[position]
        bits = f"u{array.itemsize}"
        return np.array_equal(array.view(bits), shared_array(as_reals(tensor.cpu())).view(bits))
