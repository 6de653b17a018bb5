"""Bring object code into this process."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from baton.base import forks
from baton.base.errors import FormatError, UnsupportedError
from baton.base.out_of_memory import require_room_for
from baton.runtime import callbacks, perf_map
from baton.runtime.program import MachineCode

_LINKING_BYTES = 4 << 20
"""What LLVM needs in order to link, beside a few copies of the code."""

_OBJECT_BYTES = 32 << 10
"""Each section of each object file is given whole pages."""

LLVM_LOCK: Any = llvm.ffi.lib._lock
"""The re-entrant lock that llvmlite takes for each call into LLVM, whichever library makes the call."""
forks.hold_across_forks(LLVM_LOCK)


@functools.cache
def initialize_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def all_features() -> frozenset[str]:
    """Return every feature that LLVM knows for CPUs of this one's architecture."""
    return frozenset(llvm.get_host_cpu_features())


def host_triple() -> str:
    return str(llvm.get_process_triple())


def require_room_to_compile(text: str) -> None:
    """Check that there is memory for LLVM to compile `text`.

    Allow twice what LLVM has been seen to take: 6 MiB, and 20 bytes for each byte of IR.
    """
    require_room_for((12 << 20) + 40 * len(text), "generate machine code")


def require_runnable(code: MachineCode) -> None:
    """Refuse code that would be an illegal instruction on this CPU."""
    hint = "compile the model on this machine, or for its CPU with the target 'llvm -mcpu=...'"
    wanted, found = (llvm.get_triple_parts(triple) for triple in (code.triple, host_triple()))
    if (wanted.Arch, wanted.ObjectFormat) != (found.Arch, found.ObjectFormat):
        raise UnsupportedError(f"the model is for {code.triple}, but this is {host_triple()}", hint=hint)
    if missing := sorted(set(code.features) - host_features()):
        raise UnsupportedError(
            f"the model needs CPU features that this CPU lacks: {', '.join(missing)}", hint=hint
        )


def link(objects: Sequence[bytes], symbols: Sequence[str]) -> Any:
    """Load object files, and return the address of each of `symbols`. Dropping that unloads the code."""
    require_room_for(
        _LINKING_BYTES + sum(4 * len(x) + _OBJECT_BYTES for x in objects), "load the machine code"
    )
    builder = llvm.JITLibraryBuilder().add_current_process()
    for each in objects:
        builder.add_object_img(each)
    if callbacks.is_used_by(objects):
        builder.import_symbol(callbacks.SYMBOL, callbacks.ADDRESS)
    for symbol in {*symbols, *perf_map.anchors(objects)}:
        builder.export_symbol(symbol)
    # ORC raises where MCJIT would end the process. A shared one would keep 9 KB of every library for ever.
    initialize_llvm()
    linker = llvm.create_lljit_compiler()
    try:
        library = builder.link(linker, "baton")
    except RuntimeError as error:
        raise FormatError(f"the model's machine code could not be linked: {error}") from None
    library.linker = linker
    perf_map.record(objects, library)
    return library
