"""Relay's random numbers. A key is ten uint64s, and each operator gives a new one beside its values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, dtype_of, float64, int32, uint64
from baton.frontends.relay.ops.arguments import Shape, as_tuple
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import (
    Node,
    Type,
    between,
    constant,
    f16,
    f32,
    f64,
    items,
    rejected,
    sample,
    tensor_type,
    u64,
)
from baton.ops.elementwise import as_dtype
from baton.ops.random import bits_reference, normal_reference, threefry_reference, uniform_reference
from baton.tensor import dims, require, require_shape, same_dtype

_WORDS = 10
KEY = u64[_WORDS]


# What a seed is drawn for. Each purpose has a stream of its own, so none can be told from another.
_VALUES, _NEXT_KEY, _LEFT_KEY, _RIGHT_KEY = range(4)


def seed_of(key: Node, stream: int = _VALUES) -> Node:
    """A 0-d key for the core's generators, which depends on every word of Relay's."""
    require(key.dtype is uint64, f"a key is {KEY}, not {key.type}")
    require_shape(key, KEY.shape, "the key")
    hashes = ops.threefry(key, ops.iota(extent=_WORDS, dtype=uint64))
    return ops.threefry(ops.reduce_sum(hashes, axes=(0,)), stream)


def next_key(key: Node, stream: int = _NEXT_KEY) -> Node:
    return ops.random_bits(seed_of(key, stream), shape=KEY.shape)


def seed_reference(key: Array, stream: int = _VALUES) -> Array:
    hashes = threefry_reference(key, np.arange(_WORDS, dtype=np.uint64))
    return threefry_reference(hashes.sum(), np.array(stream, np.uint64))


def next_key_reference(key: Array, stream: int = _NEXT_KEY) -> Array:
    return bits_reference(seed_reference(key, stream), shape=(_WORDS,))


def _infer_key(*_: object, dtype: str | None = None, **__: object) -> list[Type]:
    return [KEY] if dtype is None else [KEY, *[tensor_type((), dtype)] * 2]


@composite(
    name="random.threefry_key",
    reference=lambda seed: np.frombuffer(seed.to_bytes(8 * _WORDS, "little"), "<u8").copy(),
    samples=[sample(seed=1), sample(seed=2**200 + 5), rejected(seed=-1, match="256 bits")],
)
def threefry_key(*, seed: int) -> Node:
    """The key for a seed."""
    require(0 <= seed < 2**256, f"a seed is an unsigned integer of up to 256 bits, not {seed}")
    return constant([(seed >> 64 * i) % 2**64 for i in range(_WORDS)], uint64)


@composite(
    name="random.threefry_split",
    reference=lambda key: (next_key_reference(key, _LEFT_KEY), next_key_reference(key, _RIGHT_KEY)),
    infer=_infer_key,
    samples=[sample(KEY), rejected(u64[2], match="key has shape"), rejected(f32[_WORDS], match="a key is")],
)
def threefry_split(key: Node) -> tuple[Node, Node]:
    """Two independent keys."""
    return next_key(key, _LEFT_KEY), next_key(key, _RIGHT_KEY)


@composite(
    name="random.threefry_generate",
    reference=lambda key, shape: (
        next_key_reference(key),
        bits_reference(seed_reference(key), shape=as_tuple(shape)),
    ),
    infer=_infer_key,
    samples=[sample(KEY, shape=(2, 3)), sample(KEY, shape=5)],
)
def threefry_generate(key: Node, *, shape: Shape) -> tuple[Node, Node]:
    """A new key, and random uint64s."""
    return next_key(key), ops.random_bits(seed_of(key), shape=as_tuple(shape))


def _drawing(standard: Callable[..., Array], place: Callable[..., Array]) -> Callable[..., Any]:
    """For references: draw from a `standard` distribution, and `place` the values by two parameters."""

    def reference(key: Array, *parameters: Array, shape: Shape, dtype: str) -> tuple[Array, Array]:
        values = standard(seed_reference(key), shape=as_tuple(shape), dtype=dtype_of(dtype))
        return next_key_reference(key), place(values, *(x.astype(values.dtype) for x in parameters))

    return reference


def _parameters(dtype: str, **operands: Node) -> list[Node]:
    for name, x in operands.items():
        require_shape(x, (), name)
    return [as_dtype(x, dtype_of(dtype)) for x in operands.values()]


_SAMPLES = [
    sample(KEY, f32[()], f32[()], shape=(3, 4), dtype="float32"),
    sample(KEY, f64[()], f64[()], shape=(), dtype="float64"),
    sample(KEY, f16[()], f16[()], shape=7, dtype="float16"),
    rejected(KEY, f32[()], f32[()], shape=(2,), dtype="int32", match="must be a float"),
]


@composite(
    name="random.uniform",
    reference=_drawing(uniform_reference, lambda x, low, high: low + x * (high - low)),
    infer=_infer_key,
    samples=_SAMPLES,
)
def uniform(key: Node, low: Node, high: Node, *, shape: Shape, dtype: str = "float32") -> tuple[Node, Node]:
    """A new key, and floats drawn evenly from `low` to `high`."""
    low, high = _parameters(dtype, low=low, high=high)
    values = ops.random_uniform(seed_of(key), shape=as_tuple(shape), dtype=low.dtype)
    return next_key(key), ops.add(ops.multiply(values, ops.subtract(high, low)), low)


@composite(
    name="random.normal",
    reference=_drawing(normal_reference, lambda x, mean, scale: mean + x * scale),
    infer=_infer_key,
    samples=_SAMPLES,
)
def normal(key: Node, mean: Node, scale: Node, *, shape: Shape, dtype: str = "float32") -> tuple[Node, Node]:
    """A new key, and normally distributed floats whose standard deviation is `scale`."""
    mean, scale = _parameters(dtype, mean=mean, scale=scale)
    values = ops.random_normal(seed_of(key), shape=as_tuple(shape), dtype=mean.dtype)
    return next_key(key), ops.add(ops.multiply(values, scale), mean)


def _multinomial_reference(key: Array, probs: Array, *, num_samples: int) -> tuple[Array, Array]:
    totals = np.maximum(probs.astype(np.float64), 0).cumsum(-1)
    draws = uniform_reference(seed_reference(key), shape=(*probs.shape[:-1], num_samples), dtype=float64)
    marks = (draws * totals[..., -1:])[..., None]
    passed = (totals[..., None, :-1] <= marks) | np.isnan(marks)  # NaN sorts last.
    return next_key_reference(key), passed.sum(-1, np.int32)


@composite(
    name="random.multinomial",
    reference=_multinomial_reference,
    samples=[
        sample(KEY, between(f32["n", 4], 0, 1), num_samples=9),
        sample(KEY, np.array([0, 3, -1, 1, 0], np.float16), num_samples=19),
        rejected(KEY, f32[2, 0], num_samples=1, match="no outcomes"),
    ],
)
def multinomial(key: Node, probs: Node, *, num_samples: int) -> tuple[Node, Node]:
    """A new key, and int32 draws with replacement from each row of weights. A negative weight counts as 0."""
    same_dtype(probs, kinds="float")
    *batch, outcomes = dims(probs, min_rank=1)
    require(outcomes > 0, "there are no outcomes to draw from")
    totals = ops.cumulative_sum(ops.relu(as_dtype(probs, float64)), axis=-1)
    bounds, whole = items(ops.split(totals, sizes=(outcomes - 1, 1), axis=-1))
    draws = ops.random_uniform(seed_of(key), shape=(*batch, num_samples), dtype=float64)
    return next_key(key), as_dtype(ops.searchsorted(bounds, ops.multiply(draws, whole), right=True), int32)
