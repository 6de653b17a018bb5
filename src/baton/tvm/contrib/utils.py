"""Temporary folders."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


class TempDirectory:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir, self.path = self._folder.name, Path(self._folder.name)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._folder.cleanup()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


tempdir = TempDirectory
