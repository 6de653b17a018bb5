"""Object files on disk, by the hash of what they were compiled from."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import llvmlite
import platformdirs

from baton.backends.cpu.codegen.module import ModuleText
from baton.base.errors import BatonError
from baton.base.files import replacing
from baton.base.interrupts import interruptibly
from baton.runtime.program import MachineCode

LARGEST_CACHE = 256 << 20
_SHORTEST_CACHED = 50_000
"""Characters of LLVM IR. Less compiles in a few hundredths of a second."""


def directory() -> Path:
    return Path(os.environ.get("BATON_CACHE_DIR") or platformdirs.user_cache_dir("baton"))


def machine_code(module: ModuleText) -> MachineCode:
    """A cache that is damaged or cannot be written only costs time."""
    text, triple, features = str(module), module.target.triple, tuple(sorted(module.target.features))
    if len(text) < _SHORTEST_CACHED:
        return module.machine_code()
    path = directory() / f"{_digest(f'{llvmlite.__version__} {features} {text}'.encode()).hex()}.object"
    with contextlib.suppress(OSError):
        contents = path.read_bytes()
        if contents[:32] == _digest(path.name.encode() + contents[32:]):
            path.touch()
            return MachineCode(triple, features, contents[32:])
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
    room = LARGEST_CACHE
    for entry in sorted(path.parent.glob("*.object"), key=os.path.getmtime, reverse=True):
        if (room := room - entry.stat().st_size) < 0:
            entry.unlink()
