"""The saved model: a zip archive of a manifest, object files and safetensors weights.

docs/saved-format.md describes it.
"""

from __future__ import annotations

import itertools
import json
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import BatonError, FormatError, blaming
from baton.base.files import as_path, refuse_lfs_pointer, replacing
from baton.base.interrupts import on_threads
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.runtime import callbacks, manifest, weights_file
from baton.runtime.abi import ALIGNMENT
from baton.runtime.cores import usable_cores
from baton.runtime.memory import aligned, aligned_bytes
from baton.runtime.program import Program
from baton.runtime.validation import validate

FORMAT_VERSION = 2
"""Version 1 is the same but for having a single object file."""

_MANIFEST, _WEIGHTS = "manifest.json", "weights.safetensors"
_CUBINS, _ATTACHMENT, _CHECKSUMS = "cubins.bin", "attachment.json", "checksums.json"
_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and of the extra field.
_ZIP64_FIELD = 20
_PADDING_FIELD = 0xD935  # The id under which zip tools know alignment padding.
_PIECE = 256 << 10  # It stays in the cache from the read to the checksum.
_RUN, _MOST_THREADS = 16 << 20, 4
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError)
_MISFIT = (LookupError, ValueError, TypeError, RuntimeError)


def object_names() -> Iterator[str]:
    """Yield the names of a program's object files, in order."""
    return itertools.chain(["code.o"], (f"code.{number}.o" for number in itertools.count(1)))


def write(program: Program, path: str | os.PathLike[str]) -> None:
    """Save a program to a file, atomically."""
    with replacing(path) as file:
        write_to(program, file)


@reporting_lack_of_memory()
def write_to(program: Program, file: IO[bytes]) -> None:
    callbacks.require_absent(program.code.objects, "saved")
    with blaming("saving"):
        validate(program)
    described = {"format": "baton", "version": FORMAT_VERSION, "program": manifest.encode(program)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(described), zipfile.ZIP_DEFLATED)
        for name, code in zip(object_names(), program.code.objects, strict=False):
            archive.writestr(zipfile.ZipInfo(name), code, zipfile.ZIP_DEFLATED)
        if program.device:
            archive.writestr(zipfile.ZipInfo(_CUBINS), program.device.cubins, zipfile.ZIP_DEFLATED)
        if program.attachment:
            archive.writestr(zipfile.ZipInfo(_ATTACHMENT), program.attachment, zipfile.ZIP_DEFLATED)
        # Stored, and padded so that the constants are aligned when the file is mapped.
        member = zipfile.ZipInfo(_WEIGHTS)
        padding = -(file.tell() + _LOCAL_HEADER.size + len(_WEIGHTS) + _ZIP64_FIELD + 4) % ALIGNMENT
        member.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
        with archive.open(member, "w", force_zip64=True) as stream:
            weights_file.write(program.weights, stream)
        archive.writestr(zipfile.ZipInfo(_CHECKSUMS), json.dumps(_checksums(archive)))


def read(path: str | os.PathLike[str], mapped: bool = False) -> Program:
    """Load a program. Unless it is `mapped`, it needs nothing of the file afterwards."""
    try:
        with open(as_path(path), "rb") as file:
            if not file.peek():
                raise FormatError(f"{path} is empty")
            refuse_lfs_pointer(file.peek(), path)
            if not file.seekable():
                raise FormatError(f"cannot read {path}: a saved model must be a file, not a pipe")
            return read_from(file, str(path), mapped)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


@reporting_lack_of_memory()
def read_from(file: IO[bytes], name: str, mapped: bool = False) -> Program:
    start = file.read(_LOCAL_HEADER.size + len(_MANIFEST))
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None
    try:
        with zipfile.ZipFile(file) as archive:
            described = json.loads(archive.read(_MANIFEST))
            if described["version"] > FORMAT_VERSION:
                problem = f"{name} has format version {described['version']}, and this is {FORMAT_VERSION}"
                raise FormatError(problem, hint="upgrade Baton")
            _require_unaltered(archive)
            members = set(archive.namelist())
            blobs = {
                "objects": tuple(
                    map(archive.read, itertools.takewhile(members.__contains__, object_names()))
                ),
                "cubins": archive.read(_CUBINS) if _CUBINS in members else b"",
                "attachment": archive.read(_ATTACHMENT) if _ATTACHMENT in members else b"",
                "weights": aligned(weights_file.weights_in(_contents(archive, _WEIGHTS, file, mapping))),
            }
    except BatonError:
        raise
    except (*_DAMAGE, *_MISFIT) as error:
        problem = f"{name} is not a saved Baton model, or is damaged ({error})"
        hint = "`baton.load` opens what `Model.save` wrote; a model's source goes to `baton.compile`"
        # Only a saved model has this for its first member.
        if start.endswith(_MANIFEST.encode()):
            hint = "copy the file again, or compile the model again"
        raise FormatError(problem, hint=hint) from None
    try:
        return manifest.decode(described["program"], blobs)
    except _MISFIT as error:
        hint = "if a newer Baton saved it, upgrade; or else compile the model again"
        raise FormatError(f"cannot use the manifest of {name}: {error}", hint=hint) from None


def _checksums(archive: zipfile.ZipFile) -> dict[str, int]:
    return {member.filename: member.CRC for member in archive.infolist() if member.filename != _CHECKSUMS}


def _require_unaltered(archive: zipfile.ZipFile) -> None:
    """Compare the members with the checksums that were saved.

    A member is checked against the zip's directory, but any zip tool makes that fit a new member.
    """
    written, found = dict(json.loads(archive.read(_CHECKSUMS))), _checksums(archive)
    for member in sorted(written.keys() | found.keys()):
        if written.get(member) != found.get(member):
            raise zipfile.BadZipFile(f"{member} is not what was saved")


def _contents(archive: zipfile.ZipFile, name: str, file: IO[bytes], mapping: mmap.mmap | None) -> Array:
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED:
        with archive.open(member) as stream:
            return _copied(stream, member)
    if member.file_size != member.compress_size:
        raise zipfile.BadZipFile(f"the size of {name} is wrong")
    file.seek(member.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    if start + member.file_size > file.seek(0, os.SEEK_END):
        raise EOFError(f"{name} is cut short")
    if mapping is None:
        file.seek(start)
        return _copied(file, member)
    data = np.frombuffer(mapping, np.uint8, member.file_size, start)
    _require_checksum(member, zlib.crc32(data.data))
    return data


def _copied(stream: Any, member: zipfile.ZipInfo) -> Array:
    """Read a member straight into its place. Page faults take longest, so threads make those first."""
    data, checksum = aligned_bytes(member.file_size), 0
    runs = -(-len(data) // _RUN)

    def touch(run: int) -> None:
        data[run * _RUN : (run + 1) * _RUN : mmap.PAGESIZE] = 0

    on_threads(touch, runs, min(runs, usable_cores(), _MOST_THREADS))
    for start in range(0, len(data), _PIECE):
        if stream.readinto(piece := data.data[start : start + _PIECE]) < len(piece):
            raise EOFError(f"{member.filename} is cut short")
        checksum = zlib.crc32(piece, checksum)
    _require_checksum(member, checksum)
    data.flags.writeable = False
    return data


def _require_checksum(member: zipfile.ZipInfo, checksum: int) -> None:
    if checksum != member.CRC:
        raise zipfile.BadZipFile(f"the checksum of {member.filename} is wrong")
