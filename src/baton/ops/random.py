"""Random numbers that are a pure function of a key and a position, so any schedule gives the same ones."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from baton import scalar
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, bfloat16, float16, float32, float64, int32, uint32, uint64
from baton.graph import Fusion, Node, rejected, sample, u32, u64
from baton.ops.binary import multiply, right_shift, subtract
from baton.ops.core import composite, op
from baton.ops.creation import iota
from baton.ops.edge_values import edges
from baton.ops.elementwise import as_dtype
from baton.ops.shape import reshape
from baton.ops.unary import cos, log, sqrt
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, elementwise, require, require_shape, same_dtype

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _rounds(key_low: Any, key_high: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Threefry-2x32-20 (Salmon et al., 2011) on uint32 words: arrays or scalar expressions."""
    keys = (key_low, key_high, key_low ^ key_high ^ _PARITY)
    a, b = a + key_low, b + key_high
    for group in range(1, 6):
        for amount in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << amount) | (b >> 32 - amount)) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return a, b


def threefry_reference(key: Array, counter: Array) -> Array:
    low, high = _rounds(*((x >> shift).astype(np.uint32) for x in (key, counter) for shift in (0, 32)))
    return np.asarray(high.astype(np.uint64) << 32 | low)


@op(
    fusion=Fusion.ELEMENTWISE,
    reference=threefry_reference,
    samples=[
        sample(u64[()], edges(uint64)),
        sample(edges(uint64)[:2, None], u64["n"]),
        rejected(u32[2], u32[2], match="uint64"),
    ],
)
def threefry(key: Tensor, counter: Tensor) -> Tensor:
    """64 random bits for each pair of a uint64 key and counter, which are broadcast. Not for secrets."""
    require(same_dtype(key, counter) is uint64, f"keys and counters are uint64, not {key.dtype}")

    def element(*words: Expr) -> Expr:
        low, high = _rounds(*(half.cast(uint32) for x in words for half in (x, x >> 32)))
        return scalar.cast(high, uint64) << 32 | scalar.cast(low, uint64)

    return elementwise(element, key, counter)


def bits_reference(key: Array, *, shape: tuple[int, ...]) -> Array:
    return threefry_reference(key, np.arange(math.prod(shape), dtype=np.uint64)).reshape(shape)


@composite(
    reference=bits_reference,
    samples=[
        sample(u64[()], shape=(2, 3)),
        sample(u64[()], shape=()),
        rejected(u64[2], shape=(2,), match="key"),
    ],
)
def random_bits(key: Node, *, shape: tuple[Extent, ...]) -> Node:
    """Return random uint64s from a 0-d uint64 key. They are also good keys."""
    require_shape(key, (), "the key")
    return threefry(key, reshape(iota(extent=scalar.volume(shape), dtype=uint64), shape=shape))


def _precision(dtype: DType) -> int:
    require(dtype.is_float, f"the dtype must be a float, not {dtype}")
    return int(ml_dtypes.finfo(dtype.numpy).nmant) + 1  # type: ignore[no-untyped-call]


def uniform_reference(key: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    steps = bits_reference(key, shape=shape) // 2 ** (64 - _precision(dtype))
    return np.asarray(steps / 2 ** _precision(dtype)).astype(dtype.numpy)


_FLOAT_SAMPLES = [
    *(sample(u64[()], shape=(2, 9), dtype=dtype) for dtype in (float32, float64, float16, bfloat16)),
    rejected(u64[()], shape=(2,), dtype=int32, match="must be a float"),
]


@composite(accuracy=Accuracy.NORMWISE, reference=uniform_reference, samples=_FLOAT_SAMPLES)
def random_uniform(key: Node, *, shape: tuple[Extent, ...], dtype: DType) -> Node:
    """Return floats drawn evenly from [0, 1)."""
    bits = _precision(dtype)  # With any more, a value could round up to 1.
    return multiply(as_dtype(right_shift(random_bits(key, shape=shape), 64 - bits), dtype), 2.0**-bits)


def normal_reference(key: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    u, v = (
        uniform_reference(k, shape=shape, dtype=dtype.accumulator).astype(np.float64)
        for k in bits_reference(key, shape=(2,))
    )
    return np.asarray(np.sqrt(-2 * np.log1p(-u)) * np.cos(math.tau * v)).astype(dtype.numpy)


@composite(accuracy=Accuracy.NORMWISE, reference=normal_reference, samples=_FLOAT_SAMPLES)
def random_normal(key: Node, *, shape: tuple[Extent, ...], dtype: DType) -> Node:
    """Return floats of mean 0 and variance 1, by Box and Muller's method."""
    u, v = (random_uniform(threefry(key, stream), shape=shape, dtype=dtype.accumulator) for stream in (0, 1))
    radius = sqrt(multiply(log(subtract(1, u)), -2))
    return as_dtype(multiply(radius, cos(multiply(v, math.tau))), dtype)
