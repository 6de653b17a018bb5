"""How far a float result may be from its reference. The tests, `baton check` and the fuzzer all ask here."""

from __future__ import annotations

import enum

import numpy as np

from baton.base.dtype import Array, dtype_of

TOLERANCE = {"float64": 1e-10, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""The relative error that each float dtype is allowed, as docs/semantics.md defines it."""

_OUTLIER = 10
"""An element that is more than this many times the median magnitude says nothing of the others' terms."""


class Accuracy(enum.IntEnum):
    """What the error of a float result is in proportion to, from the strictest promise to the weakest."""

    EXACT = enum.auto()
    """There is no error: the result is moved, chosen, converted or rounded to a whole number."""
    RELATIVE = enum.auto()
    """Each element errs in proportion to its own magnitude."""
    MIXED = enum.auto()
    """The formula adds terms near 1, as GELU does, so a small element errs as much as a 1 would."""
    NORMWISE = enum.auto()
    """It is a sum whose terms may cancel, so a small element errs as much as an ordinary one."""
    COMPOUND = enum.auto()
    """It is normwise, and its terms were rounded to its own dtype, as they are between two operators."""


def allowed_error(expected: Array, accuracy: Accuracy, tolerance: float | None = None) -> Array:
    """Return how far each element may be from `expected`. A `tolerance` replaces that of its dtype."""
    dtype = dtype_of(expected.dtype)
    if accuracy is Accuracy.EXACT or not dtype.is_float:
        return np.zeros(expected.shape)
    tolerance = tolerance or TOLERANCE[dtype.name]
    sizes = magnitudes(expected)
    relative = tolerance * (sizes + smallest_normal(expected))
    if accuracy is Accuracy.RELATIVE:
        return relative
    # Inside one operator, 16-bit floats are added in float32, so cancellation shows only float32's rounding.
    of_terms = tolerance if accuracy is Accuracy.COMPOUND else TOLERANCE[dtype.accumulator.name]
    return relative + of_terms * (1.0 if accuracy is Accuracy.MIXED else _ordinary_size(sizes))


def _ordinary_size(sizes: Array) -> float:
    """Return the largest magnitude, limited so that a few huge elements excuse no error in the rest."""
    nonzero = sizes[sizes > 0]
    if not nonzero.size:
        return 0.0
    return float(min(nonzero.max(), np.clip(_OUTLIER * np.median(nonzero), 1, 1e3)))


def distance(actual: Array, expected: Array) -> Array:
    """Return each element's error. It is infinite between different integers, NaNs or infinities."""
    if not dtype_of(expected.dtype).is_float:
        return np.where(actual == expected, 0.0, np.inf)
    a, e = as_float64(actual), as_float64(expected)
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(np.abs(a - e), nan=np.inf, posinf=np.inf)
    return np.where((a == e) | (np.isnan(a) & np.isnan(e)), 0.0, apart)


def magnitudes(x: Array) -> Array:
    """Return `abs(x)` in float64, with 0 in place of what is not finite."""
    return np.asarray(np.nan_to_num(np.abs(as_float64(x)), posinf=0))


def smallest_normal(x: Array) -> float:
    """Return the magnitude below which the floats of `x`'s dtype lose precision."""
    # NumPy does not know bfloat16, which has the range of float32.
    return float(np.finfo(np.float32 if x.dtype.name == "bfloat16" else x.dtype).smallest_normal)


def as_float64(x: Array) -> Array:
    """Widen `x` without the warning that NumPy gives for a signalling NaN."""
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64)
