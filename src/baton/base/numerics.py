"""Arithmetic on arrays where NumPy leaves the result open, or Baton defines it differently."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array, DType, dtype_of


def convert(x: Array, to: DType) -> Array:
    """Cast. A float that does not fit an integer type saturates, and NaN becomes 0."""
    source = dtype_of(x.dtype)
    if source.is_float and to.is_integer:
        wide = np.trunc(x.astype(np.float64))
        # `highest` itself may round up as a float; the power of two above it is exact.
        too_high, too_low = wide >= float(to.highest + 1), wide < float(to.lowest)
        fitting = np.where(too_high | too_low | np.isnan(wide), 0, wide).astype(to.numpy)
        ends = np.array([to.highest, to.lowest], to.numpy)
        return np.where(too_high, ends[0], np.where(too_low, ends[1], fitting))
    if to.name == "bfloat16" or source.name == "bfloat16":
        x = x.astype(np.float32)
    return x.astype(to.numpy)


def summing_type(dtype: np.dtype[Any], terms: int, most: int = 64) -> np.dtype[Any]:
    """Return a type in which `terms` values can be added one after another, as NumPy does along most axes.

    Up to `most` terms it is that of compiled code, so that the two overflow alike.
    """
    wide = dtype_of(dtype).accumulator
    if terms <= most or not wide.is_float:
        return wide.numpy
    return np.dtype(np.float64 if wide.size < 8 else np.longdouble)


def total(x: Array, axes: Sequence[int], keepdims: bool = False) -> Array:
    """Return the sum over `axes` in the accumulator's type. Its error does not grow with its length."""
    sums = x.sum(
        tuple(axes), summing_type(x.dtype, math.prod(x.shape[axis] for axis in axes)), keepdims=keepdims
    )
    return np.asarray(sums).astype(dtype_of(x.dtype).accumulator.numpy, copy=False)


def maximum(a: Array, b: Array) -> Array:
    """NaN if either is NaN; of two zeros, the first."""
    return np.where((b > a) | (b != b), b, a)


def minimum(a: Array, b: Array) -> Array:
    return np.where((b < a) | (b != b), b, a)


def floor_divide(a: Array, b: Array) -> Array:
    """Python's `//`, which rounds the exact quotient down: `1 // 0.1` is 9, although `1 / 0.1` is 10."""
    wide = dtype_of(a.dtype).accumulator.numpy
    return np.asarray(a.astype(wide) // b.astype(wide)).astype(a.dtype)


def truncating_divide(a: Array, b: Array) -> Array:
    """Round the quotient towards zero, as C does."""
    if not dtype_of(a.dtype).is_float:
        return np.asarray((a - np.fmod(a, b)) // b)
    # A 16-bit float would first round 14.997 up to 15.
    wide = dtype_of(a.dtype).accumulator.numpy
    return np.asarray(np.trunc(a.astype(wide) / b.astype(wide))).astype(a.dtype)


def power(base: Array, exponent: Array) -> Array:
    """For integers, a negative exponent gives the quotient rounded towards zero."""
    if dtype_of(base.dtype).is_float:
        # NumPy takes a square root for a lone exponent of 0.5, which is wrong for -0.0 and -inf.
        unsigned = (exponent == 0.5) & ((base == 0) | np.isinf(base))
        return np.asarray(np.power(np.where(unsigned, np.abs(base), base), exponent))
    negative = exponent < 0
    magnitude = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), np.zeros_like(magnitude), magnitude)


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64)), np.float64).astype(x.dtype)
