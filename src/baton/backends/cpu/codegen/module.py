"""One LLVM module, and its compilation to an object file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite
import llvmlite.binding as llvm

from baton.backends.cpu.codegen.legalize import LEGALIZE
from baton.backends.cpu.target import CpuTarget
from baton.base.errors import internal_error
from baton.base.names import Names
from baton.runtime import jit
from baton.runtime.abi import Word
from baton.runtime.callbacks import Callback
from baton.runtime.program import MachineCode
from baton.scalar import Expr

# Every setting that shapes the object code is in these tables, because `ModuleText.setup` reads them to
# key the cache.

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

# Several threads may fail at once. The first to claim the site gives the whole report.
_REPORT_FAULT = f"""
define internal void @baton.fault(ptr %call, i64 %site, i64 %value, i64 %limit) cold noinline {{
  %site.word = getelementptr i64, ptr %call, i64 {Word.FAULT_SITE:d}
  %claim = cmpxchg ptr %site.word, i64 0, i64 %site monotonic monotonic
  %first = extractvalue {{i64, i1}} %claim, 1
  br i1 %first, label %report, label %exit
report:
  %value.word = getelementptr i64, ptr %call, i64 {Word.FAULT_VALUE:d}
  %limit.word = getelementptr i64, ptr %call, i64 {Word.FAULT_LIMIT:d}
  store i64 %value, ptr %value.word
  store i64 %limit, ptr %limit.word
  br label %exit
exit:
  ret void
}}
!0 = !{{!"branch_weights", i32 1, i32 100000}}
attributes #0 = {{ nounwind "no-builtins" }}
"""


class ModuleText:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.names = Names()
        self.declarations: dict[str, None] = {}
        self.definitions: list[str] = []
        self.callbacks: list[Callback] = []

    def legalize(self, e: Expr) -> Expr:
        return LEGALIZE.rewrite(e, self.target)

    def __str__(self) -> str:
        header = f'target triple = "{self.target.triple}"'
        return "\n\n".join([header, *self.definitions, "\n".join(self.declarations), _REPORT_FAULT])

    def setup(self) -> str:
        """Describe everything besides the text that the object code depends on."""
        versions = llvmlite.__version__, llvm.llvm_version_info
        return repr((versions, list(_OPTIONS), self._machine_settings(), _PIPELINE))

    def machine_code(self) -> MachineCode:
        machine, module = self._optimized()
        with _own_options():
            return self.compiled_as(machine.emit_object(module))

    def compiled_as(self, object_code: bytes) -> MachineCode:
        features = tuple(sorted(self.target.features))
        return MachineCode(self.target.triple, features, object_code, tuple(self.callbacks))

    def assembly(self) -> str:
        machine, module = self._optimized()
        with _own_options():
            return str(machine.emit_assembly(module))

    def _machine_settings(self) -> dict[str, object]:
        return {
            "cpu": "x86-64" if self.target.is_x86 else "generic",
            "features": ",".join(f"+{feature}" for feature in sorted(self.target.features)),
            **_MACHINE,
        }

    def _optimized(self) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
        jit.require_room_to_compile(text := str(self))
        jit.initialize_llvm()
        machine = llvm.Target.from_triple(self.target.triple).create_target_machine(
            **self._machine_settings()
        )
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
