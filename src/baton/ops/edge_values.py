"""The values at which arithmetic most often goes wrong, for operators' samples."""

from __future__ import annotations

import numpy as np

from baton.base.dtype import Array, DType, bool_

_FLOAT_EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0]
_MORE_FLOATS = [-0.5, 1.5, 2.5, -0.3, 0.999, 1e-5, 20.0, 100.0, -110.0, 6e4]


def _edges(dtype: DType) -> Array:
    if dtype.is_float:
        return np.array(_FLOAT_EDGES, dtype.numpy)
    if dtype is bool_:
        return np.array([False, True])
    negative = [dtype.lowest, -7, -1] if dtype.is_signed else [dtype.highest // 2 + 1]
    return np.array([*negative, 0, 1, 2, dtype.bits - 1, dtype.bits, dtype.highest], dtype.numpy)


def edges(dtype: DType) -> Array:
    """A vector of hard cases, long enough to fill a SIMD register and leave a tail."""
    if not dtype.is_float:
        return np.resize(_edges(dtype), 19)
    below_half = np.nextafter(*np.array([0.5, 0], dtype.numpy))
    return np.array([*_FLOAT_EDGES, *_MORE_FLOATS, below_half], dtype.numpy)


def edge_pairs(dtype: DType) -> tuple[Array, Array]:
    """Two vectors in which every hard case meets every other."""
    values = _edges(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))
