"""Read a binary model without its large tensors, which are described as if they were external data.

Protobuf parses a whole message or nothing, and copies each tensor twice on the way. So this walks the
encoding itself, as far as the large fields. It follows https://protobuf.dev/programming-guides/encoding/.
"""

from __future__ import annotations

import os
from typing import Any, BinaryIO

import onnx

from baton.frontends.onnx.external import OWN_FILE
from baton.graph.deferred import SMALLEST_DEFERRED

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_DEEPEST = 16
_TENSOR = onnx.TensorProto


class _Irregular(Exception):
    """The encoding is damaged or unusual, and it is for protobuf to say which."""


def outline_of(file: BinaryIO) -> bytes:
    """Return the encoding of the model in a regular file, with references in place of its large tensors."""
    size = os.fstat(file.fileno()).st_size
    try:
        file.seek(0)
        return _message(file, size, onnx.ModelProto.DESCRIPTOR, 0)
    except _Irregular:
        file.seek(0)
        return file.read()


def _message(file: BinaryIO, end: int, descriptor: Any, depth: int) -> bytes:
    parts, numbers, is_tensor = [], [], descriptor is _TENSOR.DESCRIPTOR
    left_out: list[tuple[int, int]] = []
    while file.tell() < end:
        number, kind = divmod(tag := _read_varint(file), 8)
        numbers.append(number)
        parts.append(_varint(tag))
        if kind == _VARINT:
            parts.append(_varint(_read_varint(file)))
        elif kind in (_FIXED32, _FIXED64):
            parts.append(file.read(4 if kind == _FIXED32 else 8))
        elif kind != _DELIMITED or (length := _read_varint(file)) > end - file.tell():
            raise _Irregular
        elif length >= SMALLEST_DEFERRED and is_tensor and number == _TENSOR.RAW_DATA_FIELD_NUMBER:
            parts.pop()
            left_out.append((file.seek(length, os.SEEK_CUR) - length, length))
        else:
            field = descriptor.fields_by_number.get(number) if length >= SMALLEST_DEFERRED else None
            inner = field.message_type if field and depth < _DEEPEST else None
            contents = _message(file, file.tell() + length, inner, depth + 1) if inner else file.read(length)
            parts += [_varint(len(contents)), contents]
    if file.tell() != end:
        raise _Irregular
    outline = b"".join(parts)
    if not left_out:
        return outline
    is_twice = numbers.count(_TENSOR.RAW_DATA_FIELD_NUMBER) > 1
    if is_twice or _TENSOR.EXTERNAL_DATA_FIELD_NUMBER in numbers:
        raise _Irregular
    return outline + _reference(*left_out[0])


def _reference(offset: int, length: int) -> bytes:
    tensor = _TENSOR(data_location=_TENSOR.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise _Irregular


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 128:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])
