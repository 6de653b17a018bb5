"""`relax.build` and its virtual machine, which are Relay's with other conventions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from baton.base.errors import InputError
from baton.base.span import here
from baton.tvm.driver import with_lower_passes
from baton.tvm.error import TVMValueError
from baton.tvm.ir.module import IRModule
from baton.tvm.relax.kernels import linked
from baton.tvm.relax.transform import LegalizeOps, meaning_of_pipeline
from baton.tvm.relay.build_module import library_of, prepared
from baton.tvm.runtime import vm
from baton.tvm.runtime.container import shown
from baton.tvm.target import require_plain_build
from baton.tvm.transform import PassContext


class Executable(vm.Executable):
    def export_library(
        self, file_name: Any, fcompile: Any = None, workspace_dir: Any = None, **kwargs: Any
    ) -> Any:
        return self.mod.export_library(file_name, fcompile, workspace_dir=workspace_dir, **kwargs)

    def as_text(self) -> str:
        return self.bytecode


def build(
    mod: IRModule,
    target: Any = None,
    params: Mapping[str, Any] | None = None,
    pipeline: Any = "default_build",
    exec_mode: str = "bytecode",
    system_lib: object = None,
) -> Executable:
    """Every function can be called. Both values of `exec_mode` give the same program."""
    require_plain_build(system_lib=system_lib)
    if exec_mode not in ("bytecode", "compiled"):
        raise TVMValueError(f"exec_mode must be 'bytecode' or 'compiled', not {exec_mode!r}", span=here())
    mod = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    for each in [pipeline] if callable(pipeline) else meaning_of_pipeline(pipeline or "default"):
        mod = each(mod)
    if not mod.native.functions:
        raise TVMValueError(
            "there is no Relax function to build", span=here(), hint="PrimFuncs go to `tvm.build`"
        )
    # A lowering pass sees every kernel, so the operators must become kernels first.
    mod = with_lower_passes(LegalizeOps()(mod) if PassContext.current().lower_passes() else mod)
    module = prepared(linked(mod.native, mod.prim_funcs), params)
    return Executable(library_of(module, target, sorted(module.functions, key=lambda name: name != "main")))


class VirtualMachine(vm.VirtualMachine):
    def __init__(self, rt_mod: Any, device: Any, memory_cfg: object = None, profile: bool = False) -> None:
        super().__init__(rt_mod, device[0] if isinstance(device, list | tuple) else device)
        self._saved: dict[str, Callable[[], Any]] = {}

    def functions(self) -> dict[str, Callable[..., Any]]:
        program = self._machine.program
        names = [program.routines[entry.routine].name for entry in program.entries]
        return {
            **super().functions(),
            **{name: functools.partial(self.invoke, name) for name in names},
            **self._saved,
        }

    def save_function(
        self, func_name: str, saved_name: str, *args: Any, include_return: bool = True, **kwargs: Any
    ) -> None:
        invoke = self.invoke if include_return else self.invoke_stateful
        self._saved[saved_name] = functools.partial(invoke, func_name, *args, **kwargs)

    def time_evaluator(  # type: ignore[override]
        self,
        func_name: str,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        f_preproc: str = "",
    ) -> Callable[..., Any]:
        """It has fewer parameters than a module's, so the later ones are in other places."""
        counts = number, repeat, min_repeat_ms
        return super().time_evaluator(
            func_name, dev, *counts, 100, cooldown_interval_ms, repeats_to_cooldown, 0, f_preproc
        )

    def get_outputs(self, func_name: str = "main") -> Any:
        if func_name not in self._results:
            problem = f"{func_name} has no outputs yet"
            raise InputError(problem, span=here(), hint=f"call `invoke_stateful({func_name!r})` first")
        return self._as_tuples(self._results[func_name])

    def _as_tuples(self, value: Any) -> Any:
        return tuple(map(self._as_tuples, value)) if isinstance(value, tuple) else shown(value, self._device)
