"""A fast Fourier transform whose length need not be known while compiling, nor have small factors.

With `chirp[k] = exp(-i pi k² / n)`, the transform of x is `chirp * convolve(chirp * x, conj(chirp))`. A
convolution may be padded, so it is done by transforms whose length is a power of two. A few rows go through
every step side by side, one in each lane of a vector. The work is in float64, since the rounding of three
transforms would show in float32.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, float32, float64, int64
from baton.graph import Node, f16, f32, f64, items, rejected, sample
from baton.ops.core import op
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import allocate, cast, output, parallel, script, vectorize

_MOST_LANES = 8


@script
def _turned(part: Any, whole: Any) -> Any:
    """Return `exp(-2 pi i part / whole)`. Whole turns are removed first, while the angle is still exact."""
    fraction = cast(part % whole, float64) / cast(whole, float64)
    angle = (fraction - round(fraction)) * -math.tau
    return math.cos(angle), math.sin(angle)


@script
def _transform(z: Any, side: Any, size: Any, roots: Any) -> Any:
    """Transform the first `size` points of `z[side]` by Stockham's algorithm. Returns their new side.

    `z` is [sides, points, parts, lanes], and each pass reads one side and writes the other.
    """
    half, run = size // 2, cast(1, int64)
    while run < size:
        for group in range(half // run):
            c, s = roots[group * run, 0], roots[group * run, 1]
            for k in range(group * run, (group + 1) * run):
                first = k + group * run
                sums = allocate((4, z.shape[-1]), z.dtype)
                for lane in vectorize(z.shape[-1]):
                    a, b = z[side, k, 0, lane], z[side, k, 1, lane]
                    p, q = z[side, k + half, 0, lane], z[side, k + half, 1, lane]
                    sums[0, lane], sums[1, lane] = a + p, b + q
                    sums[2, lane], sums[3, lane] = (a - p) * c - (b - q) * s, (a - p) * s + (b - q) * c
                for part in [0, 1, 2, 3]:
                    for lane in vectorize(z.shape[-1]):
                        z[1 - side, first + part // 2 * run, part % 2, lane] = sums[part, lane]
        side, run = 1 - side, 2 * run
    return side


@script
def _clear(z: Any, size: Any) -> Any:
    for k in range(size):
        for part in [0, 1]:
            for lane in vectorize(z.shape[-1]):
                z[0, k, part, lane] = 0


@script
def _multiply(z: Any, side: Any, k: Any, c: Any, s: Any, sign: Any) -> Any:
    """Multiply a point by `c + i s`, and then its imaginary part by `sign`."""
    for lane in vectorize(z.shape[-1]):
        a, b = z[side, k, 0, lane], z[side, k, 1, lane]
        z[side, k, 0, lane], z[side, k, 1, lane] = a * c - b * s, (a * s + b * c) * sign


@script
def _rows(real: Tensor, imaginary: Tensor, lanes: int) -> Any:
    rows, n = real.shape
    y = [output(real.shape, real.dtype), output(real.shape, real.dtype)]
    power = cast(1, int64)
    while power < n:
        power *= 2
    # A power of two needs no convolution.
    is_direct = power == n
    while not is_direct and power < 2 * n - 1:
        power *= 2
    padding = scalar.checked(power - n, 3 * n + 2, "the padding of a Fourier transform")
    size = n + padding
    roots, chirp = allocate((size // 2, 2), float64), allocate((n, 2), float64)
    for k in range(size // 2):
        roots[k, 0], roots[k, 1] = _turned(cast(k, int64), power)
    kernel, kernel_side = allocate((2, size, 2, 1), float64), cast(0, int64)
    if not is_direct:
        _clear(kernel, size)
        for k in range(n):
            c, s = _turned(cast(k, int64) * cast(k, int64), cast(2 * n, int64))
            chirp[k, 0], chirp[k, 1] = c, s
            for at in [cast(k, int64), (power - k) % power]:
                kernel[0, at, 0, 0], kernel[0, at, 1, 0] = c / cast(power, float64), -s / cast(power, float64)
        kernel_side = _transform(kernel, kernel_side, power, roots)
    for task in parallel(scalar.ceildiv(rows, lanes)):
        z, count = allocate((2, size, 2, lanes), float64), min(lanes, rows - task * lanes)
        _clear(z, size)
        for lane in range(count):
            for k in range(n):
                a = cast(real[task * lanes + lane, k], float64)
                b = cast(imaginary[task * lanes + lane, k], float64)
                poison = a * 0 + b * 0  # One part that is not finite makes NaN of both.
                z[0, k, 0, lane], z[0, k, 1, lane] = a + poison, b + poison
        side = cast(0, int64)
        # The inverse transform is the forward one between two conjugations.
        for step in range(1 if is_direct else 2):
            if step:
                for k in range(size):
                    _multiply(z, side, k, kernel[kernel_side, k, 0, 0], kernel[kernel_side, k, 1, 0], -1)
            elif not is_direct:
                for k in range(n):
                    _multiply(z, side, k, chirp[k, 0], chirp[k, 1], 1)
            side = _transform(z, side, power, roots)
        if not is_direct:
            for k in range(n):
                _multiply(z, side, k, chirp[k, 0], -chirp[k, 1], -1)
        for lane in range(count):
            for k in range(n):
                for part in [0, 1]:
                    y[part][task * lanes + lane, k] = cast(z[side, k, part, lane], real.dtype)
    return y[0], y[1]


def dft_reference(
    real: Array, imaginary: Array, *, axis: int = -1, inverse: bool = False
) -> tuple[Array, Array]:
    z = real.astype(np.complex128)
    z.imag = imaginary
    is_finite = np.isfinite(z).all(axis, keepdims=True)
    z = (np.fft.ifft if inverse else np.fft.fft)(z, axis=axis) if z.size else z
    z = np.where(is_finite, z, complex(math.nan, math.nan))
    return z.real.astype(real.dtype), z.imag.astype(real.dtype)


def _gradient(g: Node, y: Node, real: Node, imaginary: Node) -> list[Node]:
    """The adjoint is the conjugate transform, which swapping the parts before and after gives."""
    return items(bluestein(*items(g)[::-1]))[::-1]


@op(
    reference=dft_reference,
    gradient=_gradient,
    samples=[
        sample(f32[9, 7], f32[9, 7]),
        sample(f64[1, 8], f64[1, 8]),
        sample(f32["n", "m"], f32["n", "m"]),
        sample(f32[2, 1], f32[2, 1]),
        sample(f32[2, 0], f32[2, 0]),
        sample(np.array([[1, np.inf], [2, 3], [4, 5]]), np.array([[0, 1], [np.nan, 2], [3, 4]])),
        rejected(f16[1, 3], f16[1, 3], match="float32 or float64"),
    ],
)
def bluestein(real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
    """The Fourier transform of each row of a matrix. An element that is not finite makes its row NaN."""
    rows, _ = dims(real, rank=2)
    require_shape(imaginary, real.shape, "the imaginary part")
    require(same_dtype(real, imaginary) in (float32, float64), "the parts must be float32 or float64")
    lanes = 1 << min(max(rows, 1), _MOST_LANES).bit_length() - 1 if isinstance(rows, int) else _MOST_LANES
    transformed: tuple[Tensor, Tensor] = _rows(real, imaginary, lanes)
    return transformed
