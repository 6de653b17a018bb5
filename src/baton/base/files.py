"""What all of Baton's files share: none is ever left half written, or taken for what it only points to."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from baton.base.errors import BatonError, FormatError
from baton.base.overwrites import announce_output
from baton.base.permissions import inherit_permissions

PARTIAL_FILES = f".{'?' * 16}.partial"
"""A pattern for what `replacing` leaves behind if it is killed."""

_LONGEST_WAIT_FOR_READER = 10
"""Seconds."""


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BatonError(f"expected the path of a file, not a {type(path).__name__}")
    if "\0" in str(path):
        raise FormatError(f"no file can be called {str(path)!r}")
    return Path(path)


def refuse_lfs_pointer(start: bytes, path: object) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is a Git LFS pointer", hint="fetch the file itself with `git lfs pull`")


def link_chain(path: Path) -> list[Path]:
    """`path`, and each path that its symbolic links lead to in turn. Their folders are resolved."""
    chain: list[Path] = []
    while (path := Path(os.path.realpath(path.parent), path.name)) not in chain:
        chain.append(path)
        if path.is_symlink():
            path = path.parent / path.readlink()
    return chain


def require_writable(path: Path) -> None:
    """Refuse an output that `replacing` would, so that a slip is found before a long compilation."""
    announce_output(path)
    with _naming_failures(path):
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            if not (folder := link_chain(path)[-1].parent).is_dir():
                shown = folder if path.is_symlink() else path.parent
                raise BatonError(f"cannot write {path}: there is no folder {shown}") from None
            return
    if stat.S_ISDIR(mode):
        raise BatonError(f"cannot write {path}: it is a folder")
    # Renaming over a file asks only for the folder's permission, and the system lets root write anything.
    if not mode & 0o222 or not os.access(path, os.W_OK, effective_ids=True):
        raise BatonError(f"cannot write {path}: it is read-only")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or an open descriptor such as /dev/stdout, which cannot be replaced."""
    if not os.path.exists(path):
        return False
    descriptors = Path("/dev/fd").resolve()
    return not path.is_file() or any(link.parent == descriptors for link in link_chain(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, with its permissions, once the whole of it is on disk.

    A symbolic link stays, and the file that it leads to is replaced. A stream is sent the finished contents.
    """
    require_writable(target := as_path(path))
    with _naming_failures(target), (_sending if is_stream(target) else _renaming)(target) as file:
        yield file


@contextmanager
def _renaming(path: Path) -> Iterator[IO[bytes]]:
    target = link_chain(path)[-1]
    partial, is_new = target.parent / f".{secrets.token_hex(8)}.partial", not target.exists()
    # Whoever opens a file keeps the access that it allowed then, so a replacement starts out allowing none.
    mode = 0o666 if is_new else 0
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not is_new:
                inherit_permissions(file.fileno(), target)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def _sending(path: Path) -> Iterator[IO[bytes]]:
    """By way of a temporary file, since the writers of archives seek."""
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        with open(path, "wb", opener=_open_once_read) as stream:
            shutil.copyfileobj(file, stream)


def _open_once_read(path: str, flags: int) -> int:
    """A plain `open` would wait for ever on a named pipe that no process comes to read."""
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_READER
    while True:
        try:
            os.set_blocking(descriptor := os.open(path, flags | os.O_NONBLOCK), True)
            return descriptor
        except OSError as error:
            if error.errno != errno.ENXIO or not Path(path).is_fifo():
                raise
            if time.monotonic() > deadline:
                raise BatonError(f"cannot write {path}: it is a pipe that no process is reading") from None
        time.sleep(0.01)


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BatonError(f"cannot write {path}: {error.strerror or error}") from None
