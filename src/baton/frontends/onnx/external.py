"""Weights that are read from files: a model's external data, and the large tensors in its own file.

They are read, not mapped: a graph may outlive its files, and touching a mapping of a file that has been
truncated kills the process.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from baton.base.dtype import Array
from baton.base.files import link_chain, refuse_lfs_pointer
from baton.base.overwrites import announce_input
from baton.runtime.memory import aligned_bytes

OWN_FILE = "\0"
"""The location of a tensor that was left in the model's own file. No path can be spelled so."""


@dataclass(frozen=True)
class Region:
    """The bytes of one tensor, in a file that must stay as it was when the model was opened."""

    path: Path
    version: tuple[int, ...]
    offset: int
    count: int

    def read_into(self, destination: Array) -> None:
        """Fill a contiguous array. Raises `OSError` or `ValueError`."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            count = file.readinto(destination.reshape(-1).view(np.uint8).data)
            if count != self.count or version_of(file.fileno()) != self.version:
                raise ValueError(f"{self.path} changed while it was being read")


class Folder:
    """Where a model's file is. A model may come from a stranger, so it can name no file elsewhere."""

    def __init__(self, model: Path, version: tuple[int, ...] | None = None) -> None:
        self._model = model.absolute()
        self._roots = _roots_of(model)
        self._read: dict[Region, Array] = {}
        self._versions = {self._model: version} if version else {}

    def region_of(self, tensor: onnx.TensorProto, count: int) -> Region:
        """Find the `count` bytes of an external tensor. Raises `OSError` or `ValueError`."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        # ONNX Runtime takes a length of 0 as not given, so files that say so are in use.
        if length not in (0, count):
            raise ValueError(f"its length is given as {length} bytes, but its shape needs {count}")
        announce_input(path := self._file_at(entries.get("location", "")))
        with path.open("rb") as file:
            version = self._versions.setdefault(path, version_of(file.fileno()))
            refuse_lfs_pointer(file.peek(), path)
            if not 0 <= offset <= (size := file.seek(0, os.SEEK_END)) - count:
                raise ValueError(f"it needs {count} bytes from offset {offset}, but the file has {size}")
        return Region(path, version, offset, count)

    def bytes_of(self, tensor: onnx.TensorProto, count: int) -> memoryview:
        """Read what `region_of` finds. Tied weights name the same bytes, and share them."""
        if (region := self.region_of(tensor, count)) not in self._read:
            region.read_into(contents := aligned_bytes(count))
            self._read[region] = contents
        return self._read[region].data.toreadonly()

    def _file_at(self, location: str) -> Path:
        if location == OWN_FILE:
            return self._model
        relative = Path(location)
        path = (self._model.parent / relative).resolve()
        if relative.anchor or ".." in relative.parts or not any(map(path.is_relative_to, self._roots)):
            raise ValueError("that leads out of the model's folder")
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        return path


def version_of(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _roots_of(model: Path) -> list[Path]:
    """The folders that a model's weights may be in, once every link to them has been followed.

    Only the model's own file decides them. Download caches make a model and its weights links to files that
    lie together somewhere else, so each folder on the way to the model counts. Hugging Face's cache keeps
    a file in CACHE/REPOSITORY/blobs or, if repositories can share it, in CACHE/blobs/PREFIX. A model that
    is linked into either may have its weights anywhere in CACHE/blobs.
    """
    chain = link_chain(model)
    in_caches = [link for link in chain[1:] if "blobs" in link.parts[-3:-1] and len(link.parents) > 2]
    return [*(link.parent for link in chain), *(link.parents[2] / "blobs" for link in in_caches)]
