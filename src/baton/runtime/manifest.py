"""A program as JSON. The dataclasses of program.py are the schema."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from baton.base.dtype import dtype_of
from baton.runtime.program import Program
from baton.runtime.validation import validate

_hints = functools.cache(typing.get_type_hints)


def encode(value: Any) -> Any:
    """Convert dataclasses to JSON objects. Bytes are left out, since they are members of the archive."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in _saved_fields(value)}
        return {name: encode(x) for name, x in fields.items() if not isinstance(x, bytes | np.ndarray)}
    if isinstance(value, tuple):
        return list(map(encode, value))
    return value.name if isinstance(value, np.dtype) else value


def _saved_fields(record: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(record) if field.metadata.get("is_saved", True)]


def decode(value: Any, blobs: Mapping[str, Any]) -> Program:
    """Rebuild and validate a program.

    `blobs` has what `encode` left out, by field. A manifest that does not fit raises a `ValueError` or a
    `TypeError`.
    """
    program: Program = _decode(Program, value, blobs, "program")
    validate(program)
    return program


def _decode(kind: Any, value: Any, blobs: Mapping[str, Any], field: str) -> Any:
    if kind is type(value):
        return value
    if kind is Any:
        return tuple([_decode(Any, x, blobs, field) for x in value]) if isinstance(value, list) else value
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, blobs)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple and isinstance(value, list):
        return tuple([_decode(arguments[0], x, blobs, field) for x in value])
    if origin is types.UnionType:
        return value if type(value) in arguments else _decode(arguments[0], value, blobs, field)
    if origin is np.dtype and isinstance(value, str):
        return dtype_of(value).numpy
    raise ValueError(f"the field {field!r} cannot be {value!r:.40}")


def _record(kind: Any, value: dict[str, Any], blobs: Mapping[str, Any]) -> Any:
    """Decode one dataclass.

    A field that the file lacks takes its default. One that Baton does not know is refused, since it may
    change the meaning.
    """
    hints = _hints(kind)
    if unknown := value.keys() - {field.name for field in _saved_fields(kind)}:
        raise ValueError(f"it has a field {min(unknown)!r}, which this Baton does not know")
    fields = {name: _decode(hints[name], x, blobs, name) for name, x in value.items()}
    return kind(**fields, **{name: blobs[name] for name in hints if name in blobs})
