"""What all of Baton's files share: none is ever left half written, or taken for what it only points to."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from baton.base.errors import BatonError, FormatError

PARTIAL_FILES = f".{'?' * 16}.partial"
"""A pattern for what `replacing` leaves behind if it is killed."""


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BatonError(f"expected the path of a file, not a {type(path).__name__}")
    return Path(path)


def refuse_lfs_pointer(start: bytes, path: object) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is a Git LFS pointer", hint="fetch the file itself with `git lfs pull`")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the whole of it is on disk."""
    target = as_path(path)
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        if target.exists() and not target.is_file():
            raise BatonError(f"cannot write {target}: it is a directory or a device")
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise BatonError(f"cannot write {target}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
