"""GGUF's tensor types, each as a `Format` and a way to take its blocks apart. Every one converts exactly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base.dtype import Array

_Reader = Callable[[Array], Array]
"""It takes blocks, as records, and gives a row of values for each."""


@dataclass(frozen=True)
class Term:
    role: str
    block: int
    read: _Reader


@dataclass(frozen=True)
class BlockType:
    record: np.dtype[Any]
    size: int
    """How many weights a block has."""
    bits: int
    zero: int
    codes: _Reader
    terms: Sequence[Term]


def _record(**fields: int | str) -> np.dtype[Any]:
    """A number stands for so many bytes."""
    return np.dtype([(name, f"{x}u1" if isinstance(x, int) else x) for name, x in fields.items()])


def _fields(packed: Array, bits: int, run: int) -> Array:
    """Split bytes into fields of `bits`. Each `run` of bytes gives all its lowest fields first."""
    runs = packed.reshape(len(packed), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.asarray(runs >> shifts & (1 << bits) - 1).reshape(len(packed), -1)


def _nibbles(x: Array) -> Array:
    return _fields(x["low"], 4, 16)


def _five_bits(x: Array) -> Array:
    return np.asarray(_nibbles(x) | np.unpackbits(x["high"], axis=1, bitorder="little") << 4)


def _six_bit_term(x: Array, which: int) -> Array:
    """Read Q4_K's or Q5_K's scales (0) or minima (1). The last four borrow the first four's top bits."""
    first, last = x["scales"][:, 4 * which :][:, :4], x["scales"][:, 8:] >> 4 * which & 15
    return np.concatenate([first & 63, last | first >> 6 << 4], axis=1)


def _signed_six_bits(low: Array, high: Array) -> Array:
    return np.asarray((low | high << 4).astype(np.int8) - 32)


# IQ4's sixteen levels are not evenly spaced, so its weights take a byte each.
_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_LEVEL_CODES = (_LEVELS + 128).astype(np.uint8)

_SCALE, _OFFSET = Term("scale", 32, lambda x: x["scale"]), Term("offset", 32, lambda x: x["minimum"])
_K_SCALE, _K_OFFSET = Term("scale", 256, lambda x: x["scale"]), Term("offset", 256, lambda x: -x["minimum"])
_SIX_BIT_TERMS = [
    *(Term("scale", 32, lambda x: _six_bit_term(x, 0)), _K_SCALE),
    *(Term("offset", 32, lambda x: _six_bit_term(x, 1)), _K_OFFSET),
]
_Q2_TERMS = [
    *(Term("scale", 16, lambda x: x["scales"] & 15), _K_SCALE),
    *(Term("offset", 16, lambda x: x["scales"] >> 4), _K_OFFSET),
]
_Q3_SCALES = Term(
    "scale", 16, lambda x: _signed_six_bits(_fields(x["scales"], 4, 8), _fields(x["top"], 2, 4))
)
_XS_SCALES = Term(
    "scale", 32, lambda x: _signed_six_bits(_fields(x["scales"], 4, 1), _fields(x["top"], 2, 1))
)

BLOCK_TYPES = {
    "Q4_0": BlockType(_record(scale="<f2", low=16), 32, 4, 8, _nibbles, [_SCALE]),
    "Q4_1": BlockType(_record(scale="<f2", minimum="<f2", low=16), 32, 4, 0, _nibbles, [_SCALE, _OFFSET]),
    "Q5_0": BlockType(_record(scale="<f2", high=4, low=16), 32, 5, 16, _five_bits, [_SCALE]),
    "Q5_1": BlockType(
        _record(scale="<f2", minimum="<f2", high=4, low=16), 32, 5, 0, _five_bits, [_SCALE, _OFFSET]
    ),
    "Q8_0": BlockType(_record(scale="<f2", codes=32), 32, 8, 128, lambda x: x["codes"] ^ 128, [_SCALE]),
    "Q2_K": BlockType(
        _record(scales=16, low=64, scale="<f2", minimum="<f2"),
        *(256, 2, 0),
        lambda x: _fields(x["low"], 2, 32),
        _Q2_TERMS,
    ),
    "Q3_K": BlockType(
        _record(high=32, low=64, scales=8, top=4, scale="<f2"),
        *(256, 3, 4),
        lambda x: _fields(x["low"], 2, 32) | _fields(x["high"], 1, 32) << 2,
        [_Q3_SCALES, _K_SCALE],
    ),
    "Q4_K": BlockType(
        _record(scale="<f2", minimum="<f2", scales=12, low=128),
        *(256, 4, 0),
        lambda x: _fields(x["low"], 4, 32),
        _SIX_BIT_TERMS,
    ),
    "Q5_K": BlockType(
        _record(scale="<f2", minimum="<f2", scales=12, high=32, low=128),
        *(256, 5, 0),
        lambda x: _fields(x["low"], 4, 32) | _fields(x["high"], 1, 32) << 4,
        _SIX_BIT_TERMS,
    ),
    "Q6_K": BlockType(
        _record(low=128, high=64, scales="16i1", scale="<f2"),
        *(256, 6, 32),
        lambda x: _fields(x["low"], 4, 64) | _fields(x["high"], 2, 32) << 4,
        [Term("scale", 16, lambda x: x["scales"]), _K_SCALE],
    ),
    "IQ4_NL": BlockType(
        _record(scale="<f2", low=16), 32, 8, 128, lambda x: _LEVEL_CODES[_nibbles(x)], [_SCALE]
    ),
    "IQ4_XS": BlockType(
        _record(scale="<f2", top=2, scales=4, low=128),
        *(256, 8, 128),
        lambda x: _LEVEL_CODES[_nibbles(x)],
        [_XS_SCALES, _K_SCALE],
    ),
}
