"""Tell Linux's `perf` the names of compiled functions, through the file that it reads for JIT code."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Mapping, Sequence

import llvmlite.binding as llvm

from baton.base.errors import warn

_SYMBOL = struct.Struct("<IBBHQQ")
"""Elf64_Sym: name, info, other, section, value, size."""
_FUNCTION, _GLOBAL = 2, 1


def anchors(objects: Sequence[bytes]) -> list[str]:
    """Name a global function of each object file, whose address says where the local ones are."""
    if os.environ.get("BATON_PERF_MAP") != "1" or not all(x.startswith(b"\x7fELF") for x in objects):
        return []
    return [next(name for name, *_, is_global in _functions(each) if is_global) for each in objects]


def record(objects: Sequence[bytes], addresses: Mapping[str, int]) -> None:
    """Add the functions of loaded object files to the map. `addresses` has those of their `anchors`."""
    lines = []
    for each, anchor in zip(objects, anchors(objects), strict=False):
        functions = list(_functions(each))
        home, start = next((section, offset) for name, section, offset, *_ in functions if name == anchor)
        base = addresses[anchor] - start
        lines += [
            f"{base + at:x} {size:x} {name}\n" for name, section, at, size, _ in functions if section == home
        ]
    if not lines:
        return
    path = f"/tmp/perf-{os.getpid()}.map"
    try:
        # Anyone may write to /tmp, so a link there could lead anywhere.
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600), "w") as file:
            file.writelines(lines)
    except OSError as error:
        warn(f"cannot write {path}: {error.strerror}", None)


def _functions(object_code: bytes) -> Iterator[tuple[str, int, int, int, bool]]:
    """Yield each function's name, section, offset and size, and whether it is global."""
    file = llvm.ObjectFileRef.from_data(object_code)
    tables = {s.name(): s.data() for s in file.sections() if s.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    for name, info, _, section, offset, size in _SYMBOL.iter_unpack(tables[b".symtab"]):
        if info & 0xF == _FUNCTION:
            yield names[name : names.index(0, name)].decode(), section, offset, size, info >> 4 == _GLOBAL
