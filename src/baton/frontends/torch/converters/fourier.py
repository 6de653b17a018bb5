"""The three transforms that `torch.fft`, `stft` and `istft` come down to, and what goes with them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from baton import graph, ops, scalar
from baton.base.dtype import float64, int64
from baton.frontends.builders import zeros
from baton.frontends.fourier import is_own_mirror, whole_spectrum, with_length
from baton.frontends.torch.complex_values import Complex
from baton.frontends.torch.operation import Operation, converts, converts_complex, tensor
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor import axis_of

_UNSCALED, _BY_ROOT = 0, 1
"""PyTorch's numbers for a transform's scaling. The third divides by the count of points."""


def _transformed(z: Complex, axes: Sequence[int], forward: bool) -> Complex:
    """Unscaled. Swapping the parts before and after reverses the direction."""
    parts = list(z.parts if forward else z.parts[::-1])
    for axis in axes:
        parts = graph.items(ops.dft(*parts, axis=axis))
    return Complex(*(parts if forward else parts[::-1]))


def _scaled(z: Complex, lengths: Sequence[Extent], scaling: int) -> Complex:
    if scaling == _UNSCALED:
        return z
    count = tensor(scalar.volume(lengths), z.real.dtype)
    divisor = ops.sqrt(count) if scaling == _BY_ROOT else count
    return z.each(lambda x: ops.divide(x, divisor))


@converts_complex("_fft_c2c")
def complex_to_complex(
    call: Operation, z: Complex, axes: Sequence[int], scaling: int, forward: bool
) -> Complex:
    wide = Complex(*call.wide(*z.parts))
    return _scaled(_transformed(wide, axes, forward), [z.real.shape[a] for a in axes], scaling)


@converts_complex("_fft_r2c")
def real_to_complex(call: Operation, x: Node, axes: Sequence[int], scaling: int, onesided: bool) -> Complex:
    (x,), last = call.wide(x), axis_of(axes[-1], x.rank)
    z, length = _transformed(Complex(x, zeros(x.shape, x.dtype)), [last], True), x.shape[last]
    if onesided:
        z = z.each(lambda part: with_length(part, last, length // 2 + 1))
        # These bins are real. Were rounding left in them, its sign would choose between angles of pi and -pi.
        z = Complex(z.real, ops.where(is_own_mirror(length, x.rank - 1 - last), 0, z.imaginary))
    return _scaled(_transformed(z, axes[:-1], True), [x.shape[a] for a in axes], scaling)


@converts_complex("_fft_c2r")
def complex_to_real(call: Operation, z: Complex, axes: Sequence[int], scaling: int, length: Extent) -> Node:
    last = axis_of(axes[-1], z.real.rank)
    z = _transformed(Complex(*call.wide(*z.parts)), axes[:-1], False)
    z = _transformed(z.each(lambda part: whole_spectrum(part, last, length)), [last], False)
    return _scaled(z, [z.real.shape[a] for a in axes], scaling).real


@converts("fft_fftfreq", "fft_rfftfreq")
def frequencies(call: Operation, length: int, spacing: float) -> Node:
    bins = positions(call.shape[0])
    if call.name == "fft_fftfreq":
        bins = ops.where(ops.less(bins, (length + 1) // 2), bins, ops.subtract(bins, tensor(length, int64)))
    return ops.divide(as_dtype(bins, float64), length * spacing)


@converts("hamming_window", "blackman_window", "bartlett_window")
def window(
    call: Operation, length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Node:
    if length == 1:
        return graph.constant([1], call.dtype)
    turns = ops.divide(ops.iota(extent=length, dtype=float64), length if periodic else length - 1)
    if call.name == "bartlett_window":
        return ops.subtract(1, ops.abs_(ops.subtract(ops.multiply(turns, 2), 1)))
    first, second = (ops.cos(ops.multiply(turns, k * math.tau)) for k in (1, 2))
    if call.name == "hamming_window":
        return ops.subtract(alpha, ops.multiply(first, beta))
    return ops.add(ops.subtract(0.42, ops.multiply(first, 0.5)), ops.multiply(second, 0.08))
