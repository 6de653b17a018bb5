"""TVM's `.params` files: tensors by name."""

from __future__ import annotations

import struct
from collections.abc import Mapping

from baton.base.dtype import Array
from baton.base.errors import FormatError
from baton.base.files import refuse_lfs_pointer
from baton.graph.text.records import RecordReader, record_of

_MAGIC = 0xF7E58D4F05049CB7


def encode_params(params: Mapping[str, Array]) -> bytes:
    count = struct.pack("<Q", len(params))
    names = [struct.pack("<Q", len(name)) + name for name in map(str.encode, params)]
    return b"".join([struct.pack("<QQ", _MAGIC, 0), count, *names, count, *map(record_of, params.values())])


def decode_params(data: bytes | bytearray, what: str = "the parameter data") -> dict[str, Array]:
    refuse_lfs_pointer(bytes(data[:100]), what)
    if data[:8] != struct.pack("<Q", _MAGIC):
        raise FormatError(f"{what} is {'not in the .params format' if data else 'empty'}")
    reader = RecordReader(data, what)
    _, _, count = reader.fields("<QQQ")
    names = [str(reader.take(*reader.fields("<Q")), "utf-8", "replace") for _ in range(count)]
    if reader.fields("<Q") != (count,):
        raise reader.damaged(f"it has {count} names, but another number of tensors")
    return {name: reader.tensor() for name in names}
