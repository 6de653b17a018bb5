"""Write a model's shared library, header, weights and example. docs/deploying.md describes them."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import unicodedata
from pathlib import Path
from tempfile import TemporaryDirectory

import llvmlite.binding as llvm

from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import as_path, replacing, require_writable
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.overwrites import protecting_inputs
from baton.export import c_text
from baton.export.wiring import wiring_of
from baton.runtime import jit, weights_file
from baton.runtime.archive import object_names
from baton.runtime.model import Model, NativeModel, StatefulModel
from baton.runtime.pool import pool_object
from baton.runtime.program import MachineCode


@reporting_lack_of_memory()
def export_c(model: Model, folder: str | os.PathLike[str], name: str = "model") -> list[Path]:
    """Write `libNAME.so`, `NAME.h`, `NAME.safetensors` and `example.c`, and give their paths."""
    if not isinstance(model, Model):
        problem = f"expected what `baton.compile` or `baton.load` gives, not a {type(model).__name__}"
        raise BatonError(problem)
    if isinstance(model, StatefulModel):
        raise UnsupportedError(
            "a model with state cannot be exported to C", hint="leave out `state`, and pass it in and out"
        )
    if not isinstance(model, NativeModel) or not model.device.is_host:
        raise UnsupportedError(
            "only a model compiled for a CPU can be exported to C", hint="use the target 'cpu'"
        )
    program, folder, name = model.program, as_path(folder), identifier(name)
    wiring, header = wiring_of(program), c_text.header(program, name)
    sources = {"model.h": header, "tables.h": c_text.tables(program, wiring, name)}
    files = {
        f"lib{name}.so": _linked(program.code, sources, f"lib{name}.so"),
        f"{name}.h": header.encode(),
        "example.c": c_text.example(program, name).encode(),
    }
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise BatonError(f"cannot make the folder {folder}: {error.strerror}") from None
    paths = [folder / file_name for file_name in (*files, f"{name}.safetensors")]
    # All are checked first, since the library and its weights are of use only together.
    with protecting_inputs(model.sources):
        for path in paths:
            require_writable(path)
    with replacing(paths[-1]) as file:
        weights_file.write(program.weights, file)
    for file_name, contents in files.items():
        with replacing(folder / file_name) as file:
            file.write(contents)
    return paths


def identifier(name: str) -> str:
    """As near to `name` as C allows."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    joined = "_".join(re.findall("[A-Za-z0-9]+", plain))
    return joined if joined[:1].isalpha() else f"model_{joined}".rstrip("_")


def compiler_for(triple: str) -> list[str]:
    """`$CC`, or else the system's compiler or Debian's cross-compiler."""
    architecture, host = (llvm.get_triple_parts(x).Arch for x in (triple, jit.host_triple()))
    usual = "cc" if architecture == host else f"{architecture}-linux-gnu-gcc"
    command = shlex.split(os.environ.get("CC", "")) or [usual]
    if not (found := shutil.which(command[0])):
        problem = f"exporting to C needs a C compiler for {triple}, and there is no {command[0]} on the PATH"
        raise BatonError(problem, hint="install one, or name it in the variable CC")
    return [os.path.abspath(found), *command[1:]]


def _linked(code: MachineCode, headers: dict[str, str], library: str) -> bytes:
    inputs = {
        "library.c": c_text.source("library.c").encode(),
        **dict(zip(object_names(), code.objects, strict=False)),
        "pool.o": pool_object(code.triple),
    }
    # The pool's threads never exit, so their code must never be unloaded.
    flags = [f"-Wl,-soname,{library},-z,defs,-z,nodelete"]
    if llvm.get_triple_parts(code.triple).ObjectFormat == "MachO":
        flags = [f"-Wl,-install_name,@rpath/{library}"]
    command = [*compiler_for(code.triple), "-O2", "-shared", "-fPIC", "-pthread", *flags]
    with TemporaryDirectory() as folder:
        for file_name, contents in {**inputs, **{k: text.encode() for k, text in headers.items()}}.items():
            Path(folder, file_name).write_bytes(contents)
        command += [*inputs, "-lm", "-o", library]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            problem = f"{command[0]} could not link {library} for {code.triple}"
            raise BatonError(problem, notes=done.stderr.splitlines()[:20])
        return Path(folder, library).read_bytes()
