"""Weights that a model keeps in other files. They are mapped, not copied."""

from __future__ import annotations

import mmap
from pathlib import Path

import onnx

from baton.base.files import refuse_lfs_pointer


class Folder:
    """Where a model's file is. Nothing outside it is ever read."""

    def __init__(self, model: Path) -> None:
        self._path = model.absolute().parent
        # Download caches make a model and its weights links to files that lie together somewhere else.
        self._roots = (self._path.resolve(), model.resolve().parent)
        self._mapped: dict[Path, memoryview] = {}

    def bytes_of(self, tensor: onnx.TensorProto, count: int) -> memoryview:
        """The `count` bytes of an external tensor. Raises `OSError` or `ValueError`."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", count))
        if length != count:
            raise ValueError(f"its length is given as {length} bytes, but its shape needs {count}")
        contents = self._contents(entries.get("location", ""))
        if not 0 <= offset <= len(contents) - count:
            raise ValueError(f"it needs {count} bytes from offset {offset}, but the file has {len(contents)}")
        return contents[offset : offset + count]

    def _contents(self, location: str) -> memoryview:
        relative = Path(location)
        path = (self._path / relative).resolve()
        if relative.anchor or ".." in relative.parts or not any(map(path.is_relative_to, self._roots)):
            raise ValueError("that leads out of the model's folder")
        if path not in self._mapped:
            if not path.is_file():
                raise ValueError(f"there is no file {path}")
            with path.open("rb") as file:
                is_empty = not path.stat().st_size
                contents = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            refuse_lfs_pointer(contents[:100], path)
            self._mapped[path] = memoryview(contents)
        return self._mapped[path]
