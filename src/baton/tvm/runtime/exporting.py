"""The files and the source that a built module gives, each in the format that was asked for.

A program is saved in Baton's own format, which needs no linker. Where a tar file, an object file or a linked
library is wanted, that is what it holds.
"""

from __future__ import annotations

import hashlib
import io
import mmap
import os
import struct
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from baton.backends.cpu.codegen.machine_code import assembly_for, object_code
from baton.backends.cpu.target import CpuTarget
from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import as_path, replacing
from baton.base.span import here
from baton.runtime import archive
from baton.runtime.program import Program

FilePath = str | os.PathLike[str]

_MARK, _LENGTH = b"\0Baton program\r\n", struct.Struct("<Q")
"""These come before a program in an object file, so that it can be found in what a linker makes of that."""

_UNWRITTEN = ("c", "cc", "cpp", "cu", "ptx", "cubin", "stackvm", "wasm")
"""Formats that TVM writes and Baton does not."""


def source_of(program: Program, llvm_ir: str, form: str) -> str:
    """Return the code for the host, as LLVM IR or as assembly."""
    if form not in ("ll", "s", "asm"):
        problem = f"Baton cannot give a module's source as {form!r}"
        raise UnsupportedError(problem, span=here(), hint='ask for "ll", which is LLVM IR, or for "asm"')
    if not llvm_ir:
        problem = "a module that was loaded from a file has only machine code"
        raise UnsupportedError(problem, span=here(), hint="ask the module that was built for its source")
    return llvm_ir if form == "ll" else assembly_for(llvm_ir, program.code)


def save(program: Program, llvm_ir: str, path: FilePath, form: str) -> None:
    """Write the module in the format that `form` names, or else the suffix of `path`."""
    match form := form or as_path(path).suffix[1:]:
        case "o" | "obj":
            contents = _as_object(program)
        case "bc":
            contents = llvm.parse_assembly(
                source_of(program, llvm_ir, "ll"), llvm.create_context()
            ).as_bitcode()
        case _ if form in ("ll", "s", "asm", *_UNWRITTEN):
            contents = source_of(program, llvm_ir, form).encode()
        case _:
            export(program, path)
            return
    with replacing(path) as file:
        file.write(contents)


def export(
    program: Program,
    path: FilePath,
    fcompile: Callable[..., Any] | None = None,
    workspace_dir: FilePath | None = None,
    **options: Any,
) -> Any:
    """Write a library for `read`. `fcompile` links it, or else the compiler that the `options` are for."""
    if not fcompile and (suffix := as_path(path).suffix[1:]) in _UNWRITTEN:
        problem = f"Baton cannot export a library as a .{suffix} file"
        raise UnsupportedError(problem, span=here(), hint="name it .so or .tar")
    if not fcompile and as_path(path).suffix == ".tar":
        return _write_tar(program, path)
    if not fcompile and not any(options.values()):
        return archive.write(program, path)
    with tempfile.TemporaryDirectory() as temporary:
        with replacing(unlinked := Path(workspace_dir or temporary, "lib0.o")) as file:
            file.write(_as_object(program))
        return (fcompile or _link)(os.fspath(path), [str(unlinked)], **options)


def read(path: FilePath) -> Program:
    """Open what `export` wrote, or an object file that `save` did. No code in the file is run to do so."""
    # A file that cannot be mapped is left for `archive.read` to explain.
    with suppress(OSError, ValueError), open(as_path(path), "rb") as file:
        if file.read(2) != b"PK":
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
                if (mark := contents.find(_MARK)) >= 0 and len(contents) > mark + len(_MARK) + _LENGTH.size:
                    (length,) = _LENGTH.unpack_from(contents, start := mark + len(_MARK))
                    start += _LENGTH.size
                    return archive.read_from(io.BytesIO(contents[start : start + length]), str(path))
    return archive.read(path)


def _as_bytes(program: Program) -> bytes:
    archive.write_to(program, file := io.BytesIO())
    return file.getvalue()


def _as_object(program: Program) -> bytes:
    data = _as_bytes(program)
    data = _MARK + _LENGTH.pack(len(data)) + data
    # The symbol is visible so that no linker drops it, and unique so that several can be linked together.
    symbol, escaped = f"baton_program_{hashlib.sha256(data).hexdigest()[:16]}", "\\" + data.hex("\\")
    text = f'target triple = "{program.code.triple}"\n@{symbol} = constant [{len(data)} x i8] c"{escaped}"\n'
    return object_code(text, CpuTarget(program.code.triple, frozenset()))


def _write_tar(program: Program, path: FilePath) -> None:
    """A zip archive is read from its end, so `baton.load` opens this too."""
    member, data = tarfile.TarInfo("lib.baton"), _as_bytes(program)
    member.size = len(data)
    with replacing(path) as file, tarfile.open(fileobj=file, mode="w") as tar:
        tar.addfile(member, io.BytesIO(data))


def _link(
    output: str, objects: Sequence[str], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    compiler = cc or os.environ.get("CXX") or os.environ.get("CC") or "cc"
    hint = "without `cc` and `options`, `export_library` needs no linker"
    try:
        command = [compiler, "-shared", "-o", os.path.abspath(output), *objects, *(options or ())]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BatonError(f"cannot run {compiler}: {error.strerror}", span=here(), hint=hint) from None
    if done.returncode:
        raise BatonError(
            f"{compiler} could not link {output}", span=here(), notes=done.stderr.splitlines(), hint=hint
        )
