"""`relax.build` and its virtual machine, which are Relay's with other conventions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.ir.module import IRModule
from baton.tvm.relax.kernels import linked
from baton.tvm.relax.transform import meaning_of_pipeline
from baton.tvm.relay.build_module import library_of, prepared
from baton.tvm.runtime import vm


class Executable(vm.Executable):
    def export_library(self, file_name: Any, *_: object, **__: object) -> None:
        self.mod.export_library(file_name)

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
    """Every function can be called. There is one `exec_mode`, whatever its name."""
    mod = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    for each in [pipeline] if callable(pipeline) else meaning_of_pipeline(pipeline or "default"):
        mod = each(mod)
    if not mod.native.functions:
        raise TVMValueError(
            "there is no Relax function to build", span=here(), hint="PrimFuncs go to `tvm.build`"
        )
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
        self._saved[saved_name] = functools.partial(self.invoke, func_name, *args, **kwargs)

    def get_outputs(self, func_name: str = "main") -> Any:
        outputs = super().get_outputs()
        return tuple(outputs) if isinstance(self._result, tuple) else outputs[0]
