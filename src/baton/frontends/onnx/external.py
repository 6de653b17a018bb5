"""Weights that a model keeps in other files.

They are read, not mapped: a graph may outlive its files, and touching a mapping of a file that has been
truncated kills the process.
"""

from __future__ import annotations

import os
from pathlib import Path

import onnx

from baton.base.files import link_chain, refuse_lfs_pointer
from baton.base.overwrites import announce_input
from baton.runtime.memory import aligned_bytes


class Folder:
    """Where a model's file is. A model may come from a stranger, so it can name no file elsewhere."""

    def __init__(self, model: Path) -> None:
        self._path = model.absolute().parent
        self._roots = _roots_of(model)
        self._read: dict[tuple[Path, int, int], memoryview] = {}
        self._versions: dict[Path, tuple[int, ...]] = {}

    def bytes_of(self, tensor: onnx.TensorProto, count: int) -> memoryview:
        """The `count` bytes of an external tensor. Raises `OSError` or `ValueError`."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        # ONNX Runtime takes a length of 0 as not given, so files that say so are in use.
        if length not in (0, count):
            raise ValueError(f"its length is given as {length} bytes, but its shape needs {count}")
        # Tied weights name the same bytes, and share them.
        if (key := (self._file_at(entries.get("location", "")), offset, count)) not in self._read:
            self._read[key] = self._contents(*key)
        return self._read[key]

    def _file_at(self, location: str) -> Path:
        relative = Path(location)
        path = (self._path / relative).resolve()
        if relative.anchor or ".." in relative.parts or not any(map(path.is_relative_to, self._roots)):
            raise ValueError("that leads out of the model's folder")
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        return path

    def _contents(self, path: Path, offset: int, count: int) -> memoryview:
        announce_input(path)
        with path.open("rb") as file:
            version = self._versions.setdefault(path, _version(file.fileno()))
            refuse_lfs_pointer(file.peek(), path)
            if not 0 <= offset <= (size := file.seek(0, os.SEEK_END)) - count:
                raise ValueError(f"it needs {count} bytes from offset {offset}, but the file has {size}")
            file.seek(offset)
            contents = aligned_bytes(count).data
            if file.readinto(contents) != count or _version(file.fileno()) != version:
                raise ValueError(f"{path} changed while it was being read")
        return contents.toreadonly()


def _version(descriptor: int) -> tuple[int, ...]:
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
