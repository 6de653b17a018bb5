"""The virtual machine's interface."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from baton.base.errors import InputError
from baton.base.span import here
from baton.runtime import archive
from baton.tvm.error import TVMTypeError
from baton.tvm.runtime.arguments import arguments_for
from baton.tvm.runtime.container import shown
from baton.tvm.runtime.library import Library
from baton.tvm.runtime.module import BenchmarkResult, Module, timed


class Executable:
    def __init__(self, mod: Library) -> None:
        self.mod = self.module = self.lib = mod

    def save(self) -> tuple[bytearray, Library]:
        """Each of the two is the whole program."""
        archive.write_to(self.mod.program, file := io.BytesIO())
        return bytearray(file.getbuffer()), self.mod

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Library | None = None) -> Executable:
        program = archive.read_from(io.BytesIO(bytecode), "the bytecode")
        is_same = (
            lib is not None and lib.program.routines == program.routines and lib.program.code == program.code
        )
        return Executable(Library(program, source=lib.source if lib and is_same else None))

    @property
    def globals(self) -> list[str]:
        return [routine.name for routine in self.mod.program.routines]

    @property
    def bytecode(self) -> str:
        return "\n".join(
            line
            for routine in self.mod.program.routines
            for line in [
                f"{routine.name}:",
                *(f"{i:4} {name} {rest}" for i, (name, *rest) in enumerate(routine.code)),
            ]
        )

    def get_function_params(self, func_name: str) -> list[str]:
        return list(self.mod.model.machine.entry(func_name).names)


class VirtualMachine(Module):
    def __init__(
        self, exe: Executable | Library, device: Any = None, memory_cfg: object = None, ctx: Any = None
    ) -> None:
        if not isinstance(exe, Executable | Library):
            raise TVMTypeError(f"cannot run {exe!r}", span=here(), hint="compile it with `relay.vm.compile`")
        self._library, self.module = exe.mod if isinstance(exe, Executable) else exe, self
        self._device, self._machine = self._library.suited(device or ctx), self._library.model.machine
        self._inputs: dict[str, list[Any]] = {}
        self._result: Any = None
        self._results: dict[str, Any] = {}
        """The last of each function. `_result` is the last of all."""

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {name: getattr(self, name) for name in ("invoke", "invoke_stateful", "set_input")}

    def set_input(self, /, func_name: str, *args: Any, **kwargs: Any) -> None:
        entry = self._machine.entry(func_name)
        # The machine itself works on the host, so only a program of one segment takes tensors on the GPU.
        stay = self._device.is_cuda and self._machine.only_segment(entry) is not None
        self._inputs[func_name] = arguments_for(entry, self._library.source, func_name, args, kwargs, stay)

    def invoke(self, /, func_name: str, *args: Any, **kwargs: Any) -> Any:
        self.invoke_stateful(func_name, *args, **kwargs)
        return shown(self._result, self._device)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke_stateful(self, /, func_name: str, *args: Any, **kwargs: Any) -> None:
        if args or kwargs or func_name not in self._inputs:
            self.set_input(func_name, *args, **kwargs)
        self._result = self._machine.call(self._machine.entry(func_name), self._inputs[func_name])
        self._results[func_name] = self._result

    def get_outputs(self) -> list[Any]:
        if self._result is None:
            raise InputError("there are no outputs yet", span=here(), hint="call `invoke_stateful` first")
        results = self._result if isinstance(self._result, tuple) else [self._result]
        return [shown(x, self._device) for x in results]

    def benchmark(
        self,
        device: object,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        self.invoke_stateful(func_name, *args, **kwargs)
        pacing = number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown
        if end_to_end:
            return timed(lambda: self.invoke(func_name, *args, **kwargs), *pacing)
        return timed(lambda: self.invoke_stateful(func_name), *pacing)
