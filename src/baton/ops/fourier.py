"""The discrete Fourier transform. A complex tensor is a pair: its real and its imaginary part."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from baton.base.dtype import DType, float64, int64
from baton.graph import Node, f16, f32, f64, i32, items, rejected, sample
from baton.ops.binary import add, divide, floor_mod, multiply, subtract
from baton.ops.bluestein import bluestein, dft_reference
from baton.ops.core import composite
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype, where, wide_floats
from baton.ops.linear import matmul
from baton.ops.masks import positions
from baton.ops.shape import reshape, transpose
from baton.ops.unary import cos, isinf, sin
from baton.scalar import Extent, volume
from baton.tensor import axis_of, require_shape

Complex = tuple[Node, Node]

_LARGEST_RADIX = 32
"""Up to here, one matrix product costs less than the passes over memory that splitting it would add."""

_LONGEST_BY_A_PRODUCT = 512
"""Up to here, one matrix product costs less than Bluestein's algorithm."""


def _each(operator: Callable[..., Node], z: Complex, **attrs: Any) -> Complex:
    return operator(z[0], **attrs), operator(z[1], **attrs)


def _times(product: Callable[[Node, Node], Node], z: Complex, w: Complex) -> Complex:
    (a, b), (c, d) = z, w
    return subtract(product(a, c), product(b, d)), add(product(a, d), product(b, c))


def _roots(rows: Extent, columns: Extent, order: Extent, dtype: DType) -> Complex:
    """The matrix whose element (j, k) is `exp(-2 pi i j k / order)`."""
    # Whole turns are removed in integers, so that a large angle loses no precision.
    steps = floor_mod(multiply(positions(rows, 1), positions(columns)), extent_as_value(order, int64))
    angles = divide(multiply(as_dtype(steps, float64), -math.tau), extent_as_value(order, float64))
    return as_dtype(cos(angles), dtype), as_dtype(sin(angles), dtype)


def _radix(length: Extent) -> int | None:
    """Return the factor to split off: the largest small one, or else the least that one product can do."""
    if not isinstance(length, int) or length <= _LARGEST_RADIX:
        return None
    larger = range(_LARGEST_RADIX + 1, min(math.isqrt(length), _LONGEST_BY_A_PRODUCT) + 1)
    return next((factor for factor in [*range(_LARGEST_RADIX, 1, -1), *larger] if length % factor == 0), None)


def _transform_rows(z: Complex) -> Complex:
    """Cooley and Tukey's algorithm on each row of a matrix."""
    (count, length), dtype = z[0].shape, z[0].dtype
    if (radix := _radix(length)) is None:
        if isinstance(length, int) and length <= _LONGEST_BY_A_PRODUCT:
            return _times(matmul, z, _roots(length, length, length, dtype))
        real, imaginary = items(bluestein(*z))
        return real, imaginary
    rest = length // radix

    def transposed(z: Complex, rows: Extent, columns: Extent) -> Complex:
        return _each(transpose, _each(reshape, z, shape=(count, rows, columns)), axes=(0, 2, 1))

    z = _times(matmul, transposed(z, radix, rest), _roots(radix, radix, radix, dtype))
    z = transposed(_times(multiply, z, _roots(rest, radix, length, dtype)), rest, radix)
    z = _transform_rows(_each(reshape, z, shape=(count * radix, rest)))
    return _each(reshape, transposed(z, radix, rest), shape=(count, length))


@composite(
    reference=dft_reference,
    samples=[
        sample(f32[2, 7], f32[2, 7]),
        sample(f64[1, 2 * 32 * 32], f64[1, 2 * 32 * 32]),
        sample(f32[2, 74, 3], f32[2, 74, 3], axis=1, inverse=True),
        sample(f64[37 * 41], f64[37 * 41]),
        sample(f32[2 * 521], f32[2 * 521]),
        sample(f16["n", "m"], f16["n", "m"], axis=0, inverse=True),
        sample(f32[2, 0], f32[2, 0]),
        sample(np.array([[1, np.inf], [2, 3], [4, 5]]), np.array([[0, 1], [np.nan, 2], [3, 4]])),
        rejected(f32[3], f32[4], match="imaginary part has shape"),
        rejected(i32[3], i32[3], match="kind float"),
    ],
)
def dft(real: Node, imaginary: Node, *, axis: int = -1, inverse: bool = False) -> Complex:
    """Return the Fourier transform along `axis`. The `inverse` divides by the length.

    It takes O(n log n) time at any length. A known one is split into its factors, and a symbolic one or a
    large prime goes to `bluestein`. One element that is not finite makes its whole transform NaN.
    """
    require_shape(imaginary, real.shape, "the imaginary part")
    axis = axis_of(axis, real.rank)
    order = [*(other for other in range(real.rank) if other != axis), axis]
    *batch, length = shape = [real.shape[a] for a in order]
    a, b = wide_floats(real, imaginary)
    if length == 0:
        return real, imaginary
    # Which results an infinity would leave infinite depends on how the length is split.
    a, b = (where(isinf(part), math.nan, part) for part in (a, b))
    # Swapping the two parts before and after turns the transform into its inverse.
    z = _each(transpose, (b, a) if inverse else (a, b), axes=order)
    a, b = _transform_rows(_each(reshape, z, shape=(volume(batch), length)))
    if inverse:
        scale = extent_as_value(length, a.dtype)
        a, b = divide(b, scale), divide(a, scale)
    z = _each(transpose, _each(reshape, (a, b), shape=shape), axes=np.argsort(order))
    return _each(as_dtype, z, dtype=real.dtype)
