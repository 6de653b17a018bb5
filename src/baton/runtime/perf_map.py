"""Tell Linux's `perf` the names of compiled functions, through the file that it reads for JIT code."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

import llvmlite.binding as llvm

from baton.base.errors import warn

_SYMBOL = struct.Struct("<IBBHQQ")
"""Elf64_Sym: name, info, other, section, value, size."""
_FUNCTION = 2


def record(object_code: bytes, anchor: str, address: int) -> None:
    """`address` is that of the function `anchor`. The linker does not know those that are not exported."""
    if os.environ.get("BATON_PERF_MAP") != "1" or not object_code.startswith(b"\x7fELF"):
        return
    functions = list(_functions(object_code))
    home, start = next((section, offset) for name, section, offset, _ in functions if name == anchor)
    lines = [
        f"{address - start + at:x} {size:x} {name}\n"
        for name, section, at, size in functions
        if section == home
    ]
    path = f"/tmp/perf-{os.getpid()}.map"
    try:
        # Anyone may write to /tmp, so a link there could lead anywhere.
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600), "w") as file:
            file.writelines(lines)
    except OSError as error:
        warn(f"cannot write {path}: {error.strerror}", None)


def _functions(object_code: bytes) -> Iterator[tuple[str, int, int, int]]:
    """The name, section, offset and size of each."""
    file = llvm.ObjectFileRef.from_data(object_code)
    tables = {s.name(): s.data() for s in file.sections() if s.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    for name, info, _, section, offset, size in _SYMBOL.iter_unpack(tables[b".symtab"]):
        if info & 0xF == _FUNCTION:
            yield names[name : names.index(0, name)].decode(), section, offset, size
