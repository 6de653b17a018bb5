"""The file of tuning records: one JSON object to a line, only ever added to."""

from __future__ import annotations

import codecs
import enum
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from baton.base.errors import BatonError, FormatError
from baton.base.files import refuse_lfs_pointer
from baton.tuning.tunable import Conditions

VERSION = 1
_OPENING = b'{"version":'


class Outcome(enum.StrEnum):
    DEFAULT = "default"
    FASTER = "faster"
    """Than the default and than the best before it, in a second timing."""
    NO_FASTER = "no faster"
    WRONG = "wrong"
    CRASHED = "crashed"
    HUNG = "hung"
    CHOSEN = "chosen"
    """Not a measurement. Compiling uses the last of these for each kernel, and no other record."""

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.WRONG, Outcome.CRASHED, Outcome.HUNG)


@dataclass(frozen=True)
class Record:
    kernel: str
    cpu: Conditions
    outcome: Outcome
    plan: Mapping[str, Any] | None
    """None for the cost model's."""
    seconds: float | None = None
    ratio: float | None = None
    """Its time over the default's, in adjacent turns."""
    detail: str | None = None


def read(path: Path) -> list[Record]:
    try:
        return _parsed(path, path.read_bytes())
    except OSError as error:
        hint = "write it with `baton tune`" if isinstance(error, FileNotFoundError) else None
        raise FormatError(f"cannot read the tuning records {path}: {error.strerror}", hint=hint) from None


def append(path: Path, *records: Record) -> None:
    """They are on the disk when this returns. The file is created if need be, and a torn line is cut off."""
    lines = "".join(f"{json.dumps({'version': VERSION, **asdict(x)})}\n" for x in records).encode()
    try:
        with open(path, "a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                last = _lines_of(file.read())[-1]
                if _is_torn(last):
                    file.truncate(file.tell() - len(last))
                else:
                    lines = b"\n" + lines
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise BatonError(f"cannot write {path}: {error.strerror}") from None


def _parsed(path: Path, contents: bytes) -> list[Record]:
    refuse_lfs_pointer(contents, path)
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError(f"{path} is UTF-16 text, and tuning records are UTF-8", hint="save it as UTF-8")
    lines = _lines_of(contents)
    if _is_torn(lines[-1]):
        lines.pop()
    return [_record(line, f"{path}, line {number}") for number, line in enumerate(lines, 1) if line.strip()]


def _lines_of(contents: bytes) -> list[bytes]:
    """The last is empty unless it is unfinished."""
    return re.split(rb"\r\n?|\n", contents.removeprefix(codecs.BOM_UTF8))


def _is_torn(last: bytes) -> bool:
    """Whether it is the start of a record. After a power cut, the rest may read as zeros."""
    try:
        json.loads(last)
    except (ValueError, RecursionError):
        return _OPENING.startswith(last.rstrip(b"\0")[: len(_OPENING)])
    return False


def _record(line: bytes, place: str) -> Record:
    def malformed(problem: str, hint: str = "mend the line or delete it") -> FormatError:
        return FormatError(f"{place} is not a tuning record: {problem}", hint=hint)

    try:
        found = json.loads(line.decode())
    except (ValueError, RecursionError):
        raise malformed("it is not JSON") from None
    if not isinstance(found, dict):
        raise malformed("it is not a JSON object")
    if found.keys() >= {"input", "result"} or found.keys() >= {"i", "r"}:
        raise malformed("it is from a log of TVM's", "measure the model again with `baton tune`")
    if type(version := found.get("version")) is not int or version < 1:
        raise malformed("it has no version number")
    if version > VERSION:
        problem = f"{place} is a tuning record of version {version}, and this Baton reads version {VERSION}"
        raise FormatError(problem, hint="upgrade Baton, or tune again into a new file")
    for holder, kinds in ((found, _RECORD_FIELDS), (found.get("cpu"), _CPU_FIELDS)):
        for name, allowed in kinds.items():
            if type(value := holder.get(name)) not in allowed:  # type: ignore[union-attr]
                raise malformed(f"it has no {name!r}" if value is None else f"{name!r} cannot be {value!r}")
    if found["outcome"] not in list(Outcome):
        raise malformed(f"there is no outcome {found['outcome']!r}")
    cpu, outcome = (
        Conditions(*[found["cpu"].get(x.name) for x in fields(Conditions)]),
        Outcome(found["outcome"]),
    )
    for name in () if outcome.is_failure or outcome is Outcome.CHOSEN else ("seconds", "ratio"):
        if not 0 < (found.get(name) or 0) < float("inf"):
            raise malformed(f"{name!r} must be a positive number")
    return Record(found["kernel"], cpu, outcome, *map(found.get, ("plan", "seconds", "ratio", "detail")))


_ABSENT = type(None)
_RECORD_FIELDS: dict[str, tuple[type, ...]] = {
    "kernel": (str,),
    "cpu": (dict,),
    "outcome": (str,),
    "plan": (dict, _ABSENT),
    "seconds": (float, int, _ABSENT),
    "ratio": (float, int, _ABSENT),
    "detail": (str, _ABSENT),
}
_CPU_FIELDS: dict[str, tuple[type, ...]] = {
    "name": (str,),
    "features": (str,),
    "threads": (int,),
    "precision": (str, _ABSENT),
    "opt_level": (int,),
}
