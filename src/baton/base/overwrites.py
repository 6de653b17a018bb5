"""Keep a command from overwriting a file that it reads.

Readers and writers announce their files here, and whichever of two comes second is refused. So a command
that announces its output first stops as soon as a model turns out to keep its weights there.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from baton.base.errors import BatonError


@dataclass(frozen=True)
class _Files:
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)


_blocks: ContextVar[tuple[_Files, ...]] = ContextVar("files", default=())


@contextmanager
def protecting_inputs(read_earlier: Iterable[Path] = ()) -> Iterator[set[Path]]:
    """Also a decorator. Within the block, no file may be both read and written. Gives those that are read."""
    token = _blocks.set((*_blocks.get(), files := _Files(set(read_earlier))))
    try:
        yield files.read
    finally:
        _blocks.reset(token)


def announce_input(path: str | os.PathLike[str]) -> None:
    real = Path(os.path.realpath(path))
    for files in _blocks.get():
        if real not in files.read:
            for output in files.written:
                _require_different(output, real)
            files.read.add(real)


def announce_output(path: Path) -> None:
    for files in _blocks.get():
        for source in files.read:
            _require_different(path, source)
        files.written.add(path)


def _require_different(output: Path, source: Path) -> None:
    """The files are compared, not their names, since links give one file many. A terminal may be both."""
    if os.path.isfile(output) and os.path.isfile(source) and os.path.samefile(output, source):
        raise BatonError(
            f"writing {output} would overwrite {source}, which is an input",
            hint="choose another name for the output",
        )
