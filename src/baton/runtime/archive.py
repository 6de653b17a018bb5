"""The saved model: a zip archive of a manifest, an object file and safetensors weights.

docs/saved-format.md describes it.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import mmap
import os
import struct
import types
import typing
import zipfile
import zlib
from typing import IO, Any

import numpy as np
import safetensors.numpy

from baton.base.dtype import Array, dtype_of
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.base.files import as_path, replacing
from baton.runtime import callbacks
from baton.runtime.abi import ALIGNMENT
from baton.runtime.program import Program

FORMAT_VERSION = 1

_MANIFEST, _CODE, _WEIGHTS = "manifest.json", "code.o", "weights.safetensors"
_CUBINS = "cubins.bin"
_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and of the extra field.
_ZIP64_FIELD = 20
_PADDING_FIELD = 0xD935  # The id under which zip tools know alignment padding.


def write(program: Program, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        write_to(program, file)


def write_to(program: Program, file: IO[bytes]) -> None:
    if callbacks.is_used_by(program.code.object):
        raise UnsupportedError("a program that calls back to a Python function cannot be saved")
    manifest = {"format": "baton", "version": FORMAT_VERSION, "weight_bytes": len(program.weights)}
    weights = safetensors.numpy.save({"constants": program.weights})
    with zipfile.ZipFile(file, "w") as archive:
        text = json.dumps({**manifest, "program": _encode(program)})
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo(_CODE), program.code.object, zipfile.ZIP_DEFLATED)
        if program.device:
            archive.writestr(zipfile.ZipInfo(_CUBINS), program.device.cubins, zipfile.ZIP_DEFLATED)
        # Stored, and padded so that the constants are aligned when the file is mapped.
        member = zipfile.ZipInfo(_WEIGHTS)
        headers = _LOCAL_HEADER.size + len(_WEIGHTS) + _ZIP64_FIELD + 4 + len(weights) - len(program.weights)
        padding = -(file.tell() + headers) % ALIGNMENT
        member.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
        with archive.open(member, "w", force_zip64=True) as stream:
            stream.write(weights)


def read(path: str | os.PathLike[str]) -> Program:
    try:
        with open(as_path(path), "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise FormatError(f"{path} is empty")
            return read_from(file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), str(path))
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


def read_from(file: IO[bytes], contents: Any, name: str) -> Program:
    """`contents` is the same bytes as a buffer. The weights stay in it."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] > FORMAT_VERSION:
                problem = f"{name} has format version {manifest['version']}, and this is {FORMAT_VERSION}"
                raise FormatError(problem, hint="upgrade Baton")
            weights = _mapped(archive.getinfo(_WEIGHTS), contents)
            blobs = {
                "object": archive.read(_CODE),
                "cubins": archive.read(_CUBINS) if manifest["program"].get("device") else b"",
                "weights": weights[len(weights) - manifest["weight_bytes"] :],
            }
            return _decode(Program, manifest["program"], blobs)  # type: ignore[no-any-return]
    except BatonError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        OSError,
        LookupError,
        ValueError,
        TypeError,
        RuntimeError,
    ) as error:
        problem = f"{name} is not a saved Baton model, or is damaged ({error})"
        hint = "`baton.load` opens what `Model.save` wrote; a model's source goes to `baton.compile`"
        raise FormatError(problem, hint=hint) from None


def _mapped(member: zipfile.ZipInfo, contents: Any) -> Array:
    start = (
        member.header_offset
        + _LOCAL_HEADER.size
        + sum(_LOCAL_HEADER.unpack_from(contents, member.header_offset))
    )
    data = np.frombuffer(contents, np.uint8, member.file_size, start)
    if zlib.crc32(data.data) != member.CRC:
        raise zipfile.BadZipFile(f"the checksum of {member.filename} is wrong")
    return data


def _encode(value: Any) -> Any:
    """Dataclasses as JSON objects. Bytes are left out: they are members of the archive."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {name: _encode(x) for name, x in fields.items() if not isinstance(x, bytes | np.ndarray)}
    if isinstance(value, tuple):
        return list(map(_encode, value))
    return value.name if isinstance(value, np.dtype) else value


def _decode(kind: Any, value: Any, blobs: dict[str, Any]) -> Any:
    origin = typing.get_origin(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        # A field that is newer than the file takes its default.
        hints = [(name, t) for name, t in _hints(kind).items() if name in blobs or name in value]
        return kind(
            **{name: blobs[name] if name in blobs else _decode(t, value[name], blobs) for name, t in hints}
        )
    if origin is types.UnionType and type(None) in typing.get_args(kind):
        return None if value is None else _decode(typing.get_args(kind)[0], value, blobs)
    if kind is Any:
        return tuple([_decode(Any, item, blobs) for item in value]) if isinstance(value, list) else value
    if origin is tuple:
        return tuple([_decode(typing.get_args(kind)[0], item, blobs) for item in value])
    return dtype_of(value).numpy if origin is np.dtype else value


_hints = functools.cache(typing.get_type_hints)
