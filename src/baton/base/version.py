"""Baton's version, where every layer can read it."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path

VERSION = "0.1.0"


@functools.cache
def source_digest(*paths: str) -> str:
    """Hash these of Baton's files and packages, or all, so that no upgrade or edit meets a stale cache."""
    root, hasher = Path(__file__).parents[1], hashlib.sha256(VERSION.encode())
    for path in [root / x for x in paths] or [root]:
        for file in [path] if path.is_file() else sorted([*path.rglob("*.py"), *path.rglob("*.cuh")]):
            hasher.update(file.read_bytes())
    return hasher.hexdigest()
