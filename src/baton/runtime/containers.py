"""Sequences of tensors and optional values, and what the executor does with them.

An optional is its value, or None. Nothing here computes: tensors are only passed on, cut or joined.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import InputError


class TensorList:
    """An immutable sequence. It is a prefix of a list that it shares, so appending takes constant time."""

    __slots__ = ("_length", "_shared")

    def __init__(self, tensors: Iterable[Array] = ()) -> None:
        self._shared = list(tensors)
        self._length = len(self._shared)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Array]:
        return itertools.islice(self._shared, self._length)

    def __getitem__(self, position: int) -> Array:
        return self._shared[position]

    def appending(self, tensor: Array) -> TensorList:
        longer = TensorList()
        longer._shared = self._shared if len(self._shared) == self._length else list(self)
        longer._shared.append(tensor)
        longer._length = self._length + 1
        return longer


FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The functions on sequences and optionals, by the names that the instruction `container` uses."""


def _instruction(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__] = function
    return function


def _position(given: Array, tensors: TensorList, may_be_end: bool = False) -> int:
    position, length = int(given), len(tensors)
    if not -length <= position < length + may_be_end:
        raise InputError(f"the position {position} is outside a sequence of {length} tensors")
    return position + length if position < 0 else position


@_instruction
def sequence_of(*tensors: Array) -> TensorList:
    return TensorList(tensors)


@_instruction
def sequence_length(tensors: TensorList) -> Array:
    return np.array(len(tensors), np.int64)


@_instruction
def sequence_at(tensors: TensorList, position: Array) -> Array:
    return tensors[_position(position, tensors)]


@_instruction
def sequence_insert(tensors: TensorList, tensor: Array, position: Array | None = None) -> TensorList:
    if position is None or (at := _position(position, tensors, may_be_end=True)) == len(tensors):
        return tensors.appending(tensor)
    old = list(tensors)
    return TensorList([*old[:at], tensor, *old[at:]])


@_instruction
def sequence_erase(tensors: TensorList, position: Array) -> TensorList:
    kept = list(tensors)
    del kept[_position(position, tensors)]
    return TensorList(kept)


@_instruction
def sequence_join(tensors: TensorList, if_empty: Array | None = None, *, axis: int, new_axis: bool) -> Array:
    if not tensors:
        if if_empty is None:
            raise InputError("an empty sequence has no tensors to join")
        return if_empty
    skipped, first = None if new_axis else axis, tensors[0].shape
    for shape in {x.shape for x in tensors}:
        if any(m != n and i != skipped for i, (m, n) in enumerate(zip(first, shape, strict=True))):
            raise InputError(f"tensors of shapes {list(first)} and {list(shape)} cannot be joined")
    return np.ascontiguousarray((np.stack if new_axis else np.concatenate)(list(tensors), axis))


@_instruction
def sequence_split(x: Array, sizes: Array | None = None, *, axis: int, keepdims: bool) -> TensorList:
    sizes = np.array(1) if sizes is None else sizes
    extent, given = x.shape[axis], sizes.tolist()
    if given < 1 if sizes.ndim == 0 else min(given, default=0) < 0 or sum(given) != extent:
        raise InputError(f"an axis of {extent} cannot be split into parts of {given}")
    bounds = [0, *itertools.accumulate(given)] if sizes.ndim else [*range(0, extent, given), extent]
    parts = [x[*[slice(None)] * axis, start:end] for start, end in itertools.pairwise(bounds)]
    return TensorList(np.array(part if keepdims else part.squeeze(axis), order="C") for part in parts)


@_instruction
def no_value() -> None:
    return None


@_instruction
def has_value(optional: Any) -> Array:
    return np.array(optional is not None)


@_instruction
def value_of(optional: Any) -> Any:
    """Return an optional's value, or raise an `InputError` if it has none."""
    if optional is None:
        raise InputError("the optional has no value")
    return optional


@_instruction
def widen(value: Any) -> Any:
    """Return the value unchanged, since only its static type becomes more general."""
    return value
