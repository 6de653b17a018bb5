"""Compiled kernels on disk, by a hash of everything that they were made from.

A cache that is damaged, or cannot be written, only costs time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
import time
from pathlib import Path

from baton.base.files import PARTIAL_FILES

LARGEST_CACHE = 256 << 20

_SWEEPS = 32
"""The folder is swept about this many times while `LARGEST_CACHE` bytes are added to it."""

_STEM = "[0-9a-f]" * 64
"""A pattern for the cache's own files. The folder may be one that the user keeps other things in."""

_ABANDONED_AFTER = 3600
"""Seconds. A partial file so old was left by a process that was killed."""


def directory() -> Path:
    """Return the cache's folder: `BATON_CACHE_DIR`, or else the platform's."""
    if named := os.environ.get("BATON_CACHE_DIR"):
        return Path(named)
    import platformdirs

    return Path(platformdirs.user_cache_dir("baton"))


class Cache:
    """A store of bytes by key.

    Each entry is a file that starts with a checksum of its key and its contents.
    """

    def __init__(self) -> None:
        self._folder = directory()

    def load(self, key: str) -> bytes | None:
        """Return an entry and mark it as used, or return None if it is missing or damaged."""
        path = self._folder / f"{key}.object"
        with contextlib.suppress(OSError):
            contents = path.read_bytes()
            if contents[:32] == _checksum(key, contents[32:]):
                mark_as_used(path)
                return contents[32:]
        return None

    def store(self, key: str, contents: bytes) -> None:
        """Add an entry. It is not flushed to the disk, since the checksum finds one that is incomplete."""
        partial = self._folder / f"{key}.{secrets.token_hex(4)}.partial"
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(_checksum(key, contents) + contents)
                partial.replace(self._folder / f"{key}.object")
            finally:
                partial.unlink(missing_ok=True)
            # Listing thousands of files for each entry would take longer than compiling it.
            if secrets.randbelow(LARGEST_CACHE // _SWEEPS + 1) < len(contents):
                sweep(self._folder, ".object", LARGEST_CACHE)


def mark_as_used(entry: Path) -> None:
    with contextlib.suppress(OSError):  # A cache that is read-only still serves.
        os.utime(entry)


def sweep(folder: Path, suffix: str, room: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit in `room` bytes."""
    for partial in [*folder.glob(f"{_STEM}.*.partial"), *folder.glob(PARTIAL_FILES)]:
        if partial.stat().st_mtime < time.time() - _ABANDONED_AFTER:
            partial.unlink()
    for entry in sorted(folder.glob(_STEM + suffix), key=os.path.getmtime, reverse=True):
        if (room := room - entry.stat().st_size) < 0:
            entry.unlink()


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()
