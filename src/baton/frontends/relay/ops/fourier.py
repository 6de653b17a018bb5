"""Relay's Fourier transforms."""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.base.dtype import Array
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, constant, f32, f64, i32, items, rejected, sample
from baton.ops.bluestein import dft_reference
from baton.ops.elementwise import as_dtype, in_float64, wide_floats
from baton.tensor import dims, require, require_shape


@composite(
    reference=dft_reference, samples=[sample(f32[2, 6], f32[2, 6]), sample(f64["n"], f64["n"], inverse=1)]
)
def dft(re_data: Node, im_data: Node, *, inverse: bool = False) -> Node:
    """The real and imaginary parts of the Fourier transform along the last axis.

    A length n that is prime, or not known while compiling, takes O(n²) time and memory.
    """
    return ops.dft(re_data, im_data, inverse=bool(inverse))


def _stft_reference(
    data: Array,
    window: Array | None = None,
    *,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    normalized: bool,
    onesided: bool,
) -> Array:
    width, weights = win_length or n_fft, np.zeros(n_fft)
    weights[(n_fft - width) // 2 :][:width] = 1 if window is None else window
    starts = range(0, data.shape[1] - n_fft + 1, hop_length or n_fft // 4)
    frames = np.stack([data[:, start : start + n_fft] * weights for start in starts], -1)
    spectrum = np.stack(dft_reference(frames, np.zeros_like(frames), axis=1, inverse=False), -1)
    return np.asarray(
        spectrum[:, : n_fft // 2 + 1 if onesided else n_fft] / (n_fft**0.5 if normalized else 1)
    )


@composite(
    reference=in_float64(_stft_reference),
    samples=[
        sample(f32[2, 20], n_fft=8),
        sample(f32[1, "n"], i32[3], n_fft=3, hop_length=1, win_length=3, normalized=True, onesided=False),
        sample(f64[2, 12], f64[3], n_fft=6, hop_length=3, win_length=3),
        rejected(f32[1, 3], n_fft=4, match="window spans"),
        rejected(f32[1, 9], f32[3], n_fft=4, match="window has shape"),
        rejected(f32[1, 9], n_fft=4, win_length=5, match="win_length"),
    ],
)
def stft(
    data: Node,
    window: Node | None = None,
    *,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Node:
    """The spectra [batch, frequency, frame, 2] of the frames of `data` [batch, time]. A window is centred."""
    dims(data, rank=2)
    (signal,), width = wide_floats(data), win_length or n_fft
    require(0 < width <= n_fft, f"win_length must be from 1 to n_fft, {n_fft}, not {width}")
    weights = constant(np.ones(width), signal.dtype) if window is None else as_dtype(window, signal.dtype)
    require_shape(weights, [width], "window")
    weights = ops.multiply(weights, n_fft**-0.5) if normalized else weights
    before = (n_fft - width) // 2
    frames = ops.sliding_window(signal, axes=(1,), sizes=(n_fft,), strides=(hop_length or n_fft // 4,))
    frames = ops.multiply(frames, ops.pad(weights, 0, padding=[(before, n_fft - width - before)]))
    parts = items(ops.dft(frames, ops.broadcast_to(constant(0, signal.dtype), shape=frames.shape)))
    spectra = ops.concatenate(*(ops.unsqueeze(x, axes=(3,)) for x in parts), axis=3)
    sizes = (*frames.shape[:2], n_fft // 2 + 1 if onesided else n_fft, 2)
    kept = ops.slice_(spectra, starts=[0] * 4, sizes=sizes, steps=[1] * 4)
    return as_dtype(ops.transpose(kept, axes=(0, 2, 1, 3)), data.dtype)
