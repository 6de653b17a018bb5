"""Compile a module of LLVM IR to an object file, or to assembly."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite
import llvmlite.binding as llvm

from baton.backends.cpu.target import CpuTarget
from baton.base.errors import internal_error
from baton.runtime import jit
from baton.runtime.program import MachineCode

LLVM_VERSION = f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"

_OPTIONS = {
    # The instruction scheduler hoists a tile's loads until its accumulators spill, halving the speed.
    "-enable-misched=false": "-enable-misched=true",
    # This pass folds a masked load into its user, and a later one may take it out again without its mask.
    "-disable-peephole=true": "-disable-peephole=false",
}
"""LLVM's command-line options, each with the one that restores LLVM's default."""

# The small code model aborts at random, when the sections land more than 2 GB apart.
_MACHINE = {"opt": 2, "reloc": "pic", "codemodel": "large"}

# Vectorising and unrolling were decided by the schedule; LLVM only cleans up.
_PIPELINE = {
    "speed_level": 1,
    "loop_unrolling": False,
    "loop_vectorization": False,
    "loop_interleaving": False,
}


def object_code(text: str, target: CpuTarget) -> bytes:
    machine, module = _optimized(text, target)
    with _own_options():
        return bytes(machine.emit_object(module))


def assembly(text: str, target: CpuTarget) -> str:
    machine, module = _optimized(text, target)
    with _own_options():
        return str(machine.emit_assembly(module))


def assembly_for(text: str, code: MachineCode) -> str:
    """Return the assembly of a module, for the CPU that `code` was compiled for."""
    return assembly(text, CpuTarget(code.triple, frozenset(code.features)))


@functools.lru_cache(maxsize=8)
def _machine_for(target: CpuTarget) -> llvm.TargetMachine:
    """Return LLVM's target machine, which is kept.

    Setting one up takes longer than compiling a small kernel. llvmlite's lock keeps its users apart.
    """
    jit.initialize_llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu="x86-64" if target.is_x86 else "generic",
        features=",".join(f"+{feature}" for feature in sorted(target.features)),
        **_MACHINE,
    )


def _optimized(text: str, target: CpuTarget) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    jit.require_room_to_compile(text)
    machine = _machine_for(target)
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise internal_error("generating LLVM IR", str(error)) from None
    tuning = llvm.create_pipeline_tuning_options()
    for name, value in _PIPELINE.items():
        setattr(tuning, name, value)
    builder = llvm.create_pass_builder(machine, tuning)
    manager = builder.getModulePassManager()
    try:
        manager.run(module, builder)
    finally:
        # llvmlite's own `close` finds an empty `_dispose` in another base class, and so leaks the passes.
        llvm.NewPassManager._dispose(manager)
        manager.detach()
    return machine, module


@contextmanager
def _own_options() -> Iterator[None]:
    """Apply Baton's options to the code that is emitted within the block, and to no other.

    LLVM keeps its options for the whole process, which Baton may share with numba or another user of
    llvmlite. Holding llvmlite's lock keeps their threads out of LLVM until the defaults are back.
    """
    with jit.LLVM_LOCK:
        try:
            for option in _OPTIONS:
                llvm.set_option("baton", option)
            yield
        finally:
            for default in _OPTIONS.values():
                llvm.set_option("baton", default)
