"""A program's weights as a safetensors file. The library would copy them in order to write them."""

from __future__ import annotations

import json
import struct
from typing import IO

from baton.base.dtype import Array
from baton.runtime.abi import ALIGNMENT

_LENGTH = struct.Struct("<Q")
_PIECE = 16 << 20
"""Bytes written between two chances for Ctrl-C."""


def header_of(weights: Array) -> bytes:
    """Return the safetensors header, padded so that the weights are as aligned as the start of the file."""
    tensor = {"dtype": "U8", "shape": [len(weights)], "data_offsets": [0, len(weights)]}
    text = json.dumps({"constants": tensor}).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % ALIGNMENT)
    return _LENGTH.pack(len(text)) + text


def write(weights: Array, file: IO[bytes]) -> None:
    file.write(header_of(weights))
    for start in range(0, len(weights), _PIECE):
        file.write(weights[start : start + _PIECE].data)


def weights_in(contents: Array) -> Array:
    """Return the part of a safetensors file that follows its header."""
    (length,) = _LENGTH.unpack_from(contents.data)
    return contents[_LENGTH.size + length :]
