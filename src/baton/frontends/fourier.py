"""Fourier transforms of real signals, whose spectra are kept only up to the middle bin."""

from __future__ import annotations

from baton import graph, ops
from baton.base.dtype import int64
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.masks import positions
from baton.scalar import Extent


def with_length(x: Node, axis: int, length: Extent) -> Node:
    """`x` cut short, or filled out with zeros."""
    if x.shape[axis] == length:
        return x
    return ops.pad(x, 0, padding=[(0, length - n if a == axis else 0) for a, n in enumerate(x.shape)])


def is_own_mirror(length: Extent, later_axes: int) -> Node:
    """For each bin of a half spectrum: whether it is the first, or the middle one of an even length."""
    doubled = ops.multiply(positions(length // 2 + 1, later_axes), 2)
    return ops.equal(ops.floor_mod(doubled, extent_as_value(length, int64)), 0)


def whole_spectrum(half: Node, axis: int, length: Extent) -> Node:
    """One part of a spectrum whose inverse has, as its real part, the signal that `half` stands for."""
    # Each bin whose mirror image is left out counts twice.
    weights = ops.where(is_own_mirror(length, half.rank - 1 - axis), graph.constant(1, half.dtype), 2)
    return with_length(ops.multiply(with_length(half, axis, length // 2 + 1), weights), axis, length)
