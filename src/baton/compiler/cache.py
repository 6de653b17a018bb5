"""Object files on disk, by the hash of what they were compiled from."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from pathlib import Path

from baton.backends.cpu.codegen.module import ModuleText
from baton.base.errors import BatonError
from baton.base.files import PARTIAL_FILES, replacing
from baton.base.interrupts import interruptibly
from baton.base.version import VERSION
from baton.runtime.program import MachineCode

LARGEST_CACHE = 256 << 20
_SHORTEST_CACHED = 50_000
"""Characters of LLVM IR. Less compiles in a few hundredths of a second."""

_ENTRIES = f"{'[0-9a-f]' * 64}.object"
"""A pattern for the cache's own files. The folder may be one that the user keeps other things in."""

_ABANDONED_AFTER = 3600
"""Seconds. A partial file so old was left by a process that was killed."""


def directory() -> Path:
    if named := os.environ.get("BATON_CACHE_DIR"):
        return Path(named)
    import platformdirs

    return Path(platformdirs.user_cache_dir("baton"))


def machine_code(module: ModuleText) -> MachineCode:
    """A cache that is damaged or cannot be written only costs time."""
    if len(text := str(module)) < _SHORTEST_CACHED:
        return module.machine_code()
    key = f"{VERSION} {module.setup()} {text}"
    path = directory() / f"{_digest(key.encode()).hex()}.object"
    with contextlib.suppress(OSError):
        contents = path.read_bytes()
        if contents[:32] == _digest(path.name.encode() + contents[32:]):
            with contextlib.suppress(OSError):  # A cache that is read-only still serves.
                path.touch()
            return module.compiled_as(contents[32:])
    code = interruptibly(module.machine_code)
    with contextlib.suppress(OSError, BatonError):
        _store(path, _digest(path.name.encode() + code.object) + code.object)
    return code


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _store(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(contents)
    _sweep(path.parent)


def _sweep(folder: Path) -> None:
    for partial in folder.glob(PARTIAL_FILES):
        if partial.stat().st_mtime < time.time() - _ABANDONED_AFTER:
            partial.unlink()
    room = LARGEST_CACHE
    for entry in sorted(folder.glob(_ENTRIES), key=os.path.getmtime, reverse=True):
        if (room := room - entry.stat().st_size) < 0:
            entry.unlink()
