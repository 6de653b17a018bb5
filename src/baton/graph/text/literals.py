"""Numbers, strings and names, to text and back. A float is written with the digits that give it exactly."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from baton.base.dtype import Array, DType, dtype_of, float32, int32, int64
from baton.base.errors import FormatError
from baton.graph.text.words import RAW_NAME

_SUFFIXES = {"int16": "i16", "int32": "", "int64": "i64", "float16": "f16", "float32": "f", "float64": "f64"}
_NUMBER = re.compile(r"(-?inf|-?nan|.*?)(?:([iuf])(\d*))?")
_KINDS = {"i": "int", "u": "uint", "f": "float"}


def literal_of(value: Array) -> str | None:
    """None for a constant that belongs in the metadata."""
    if value.ndim or value.dtype.name not in (*_SUFFIXES, "bool"):
        return None
    return str(value[()]).removesuffix(".0") + _SUFFIXES.get(value.dtype.name, "")


def number_from(text: str) -> tuple[Any, DType | None]:
    """The value, and the dtype if its suffix gives one."""
    if text in ("True", "False"):
        return text == "True", dtype_of("bool")
    match = _NUMBER.fullmatch(text)
    assert match is not None
    digits, kind, bits = match.groups()
    dtype = dtype_of(_KINDS[kind] + (bits or "32")) if kind else None
    try:
        is_whole = kind in ("i", "u") or (not kind and digits.lstrip("-").isdigit())
        return int(digits) if is_whole else float(digits), dtype
    except ValueError:
        raise FormatError(f"{text[:40]} is not a whole number that any dtype holds") from None


def scalar_from(text: str, noted: DType | None) -> Array:
    """Old dumps have no suffix for the wide types, and give them in a comment, which is `noted`."""
    value, dtype = number_from(text)
    if dtype in (None, float32) and noted and noted.is_float == isinstance(value, float):
        dtype = noted
    if dtype is None:
        dtype = float32 if isinstance(value, float) else int32 if -(2**31) <= value < 2**31 else int64
    if not dtype.is_float and not dtype.lowest <= value <= dtype.highest:
        raise FormatError(f"{text[:40]} does not fit in {dtype}")
    with np.errstate(over="ignore"):
        return np.array(value, dtype.numpy)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def unquoted(text: str) -> str:
    try:
        return str(json.loads(text, strict=False))
    except ValueError:
        return text[1:-1]  # TVM's strings have no escapes.


def name_text(name: str) -> str:
    """What follows the `%` or `@`."""
    return name if re.fullmatch(RAW_NAME, name) else quoted(name)


def name_from(token: str) -> str:
    return unquoted(token[1:]) if token[1] == '"' else token[1:]
