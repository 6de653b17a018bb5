"""The models that have weights compiled in.

Later changes to a parameter are not seen, as `freeze` asks. A buffer may be the module's own state, which
another of its graphs writes to, so buffers are watched.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from baton.base.forks import Lock
from baton.frontends.torch import private

T = TypeVar("T")

MOST_DISCARDED = 4
"""After this many sets of frozen weights have been replaced or dropped, new ones are not compiled in.

A module that gives a buffer a new tensor on every call would otherwise be compiled on every call.
"""
MOST_CHANGES = 1
"""A buffer that changes more often than this is state, and is no longer compiled in."""

_LARGEST_COMPARED = 1 << 16
"""The bytes of a buffer up to this size are compared on each call."""


@dataclass(frozen=True)
class _Entry(Generic[T]):
    model: T
    stamps: Mapping[int, object]
    """By position, what `_stamp` gave for each buffer that is compiled in."""
    storages: Sequence[torch.UntypedStorage]
    """While a storage is held, no other can take its address and pass for it."""


class Variants(Generic[T]):
    """The models of one graph, whose arguments at the positions `frozen` are weights.

    One graph serves every instance of a module, so there is a model for each set of tensors that it meets
    there, which lives as long as they do.
    """

    def __init__(self, frozen: Sequence[int]) -> None:
        self._frozen = frozen
        self._entries: dict[tuple[int, ...], _Entry[T]] = {}
        self._changes: dict[tuple[int, ...], Counter[int]] = {}
        self._discarded = 0
        self._lock = Lock()

    def get(self, args: Sequence[Any], compile_with: Callable[[Mapping[int, torch.Tensor]], T]) -> T:
        """Return the model for `args`. `compile_with` makes one, with the given arguments compiled in."""
        key = tuple([id(args[i]) for i in self._frozen])
        if (entry := self._entries.get(key)) and not _changed(entry, args):
            return entry.model
        with self._lock:
            if key not in self._entries and self._discarded >= MOST_DISCARDED:
                key = ()
            if entry := self._entries.get(key):
                if not (changed := _changed(entry, args)):
                    return entry.model
                self._changes[key].update(changed)
            elif key not in self._changes:
                self._changes[key] = Counter()
                for i in self._frozen if key else ():
                    weakref.finalize(args[i], _discard, weakref.ref(self), key)
            settled = [i for i in self._frozen if key and self._changes[key][i] <= MOST_CHANGES]
            weights = {i: args[i] for i in settled if _shows_changes(args[i])}
            stamps = {i: _stamp(x) for i, x in weights.items() if not isinstance(x, torch.nn.Parameter)}
            storages = [weights[i].untyped_storage() for i in stamps]
            self._entries[key] = entry = _Entry(compile_with(weights), stamps, storages)
            return entry.model


def _discard(owner: weakref.ref[Variants[Any]], key: tuple[int, ...]) -> None:
    """Forget a model when one of its weights dies, since another tensor may then take that one's `id`."""
    if (variants := owner()) and variants._changes.pop(key, None) is not None:
        variants._entries.pop(key, None)
        variants._discarded += 1


def _changed(entry: _Entry[Any], args: Sequence[Any]) -> list[int]:
    return [i for i, stamp in entry.stamps.items() if _stamp(args[i]) != stamp]


def _stamp(x: torch.Tensor) -> object:
    """Return something that is different once `x` has been written to, or given other memory."""
    if _is_compared(x):  # PyTorch does not count a batch norm's writes to its running statistics.
        return ctypes.string_at(x.data_ptr(), x.nbytes)
    return x.data_ptr(), x.is_inference() or private.count_of_writes(x)


def _is_compared(x: torch.Tensor) -> bool:
    is_buffer = type(x) is torch.Tensor
    return is_buffer and 0 < x.nbytes <= _LARGEST_COMPARED and x.is_cpu and x.is_contiguous()


def _shows_changes(x: torch.Tensor) -> bool:
    """PyTorch counts no writes to a tensor made under `inference_mode`. A parameter is frozen even so."""
    return isinstance(x, torch.nn.Parameter) or _is_compared(x) or not x.is_inference()
