"""A compiled Relay program. The graph executor and the virtual machine are two ways to call the same one."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from baton.base.errors import InputError, did_you_mean
from baton.base.forks import cached_property
from baton.base.span import here
from baton.frontends.relay.params import decode_params
from baton.graph import Module as Graph
from baton.runtime.model import NativeModel
from baton.runtime.program import Program
from baton.tvm.runtime import exporting
from baton.tvm.runtime.devices import Device, existing
from baton.tvm.runtime.kernels import KernelModule
from baton.tvm.runtime.module import BenchmarkResult, BuiltModule, Module, timed
from baton.tvm.runtime.ndarray import NDArray, empty
from baton.tvm.runtime.threads import num_threads


class Library(BuiltModule):
    def __init__(
        self,
        program: Program,
        name: str = "default",
        source: Graph | None = None,
        llvm_ir: str = "",
        source_form: str = "ll",
    ) -> None:
        """`source` is the typed module. It is not saved, and neither is the LLVM IR."""
        super().__init__(program, llvm_ir, source_form)
        self.entry_name, self.source = name, source

    @cached_property
    def model(self) -> NativeModel:
        """As in TVM, the number of threads is read when they are first needed."""
        return NativeModel(self.program, num_threads())

    def functions(self) -> dict[str, Callable[..., Any]]:
        return dict.fromkeys(["default", self.entry_name], lambda *devices: GraphRunner(self, devices))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        # The name that a program was built under is not saved, so a loaded one answers to any.
        return super().__getitem__(name if self.source else "default")

    def suited(self, device: Any) -> Device:
        """Code for the GPU may take arrays on the host, but code for the CPU never stands in for it."""
        if (found := existing(device)).is_cuda and not self.program.device:
            problem = f"the program was built for the CPU, so it cannot run on {found}"
            raise InputError(problem, span=here(), hint="build it with target='cuda', or use `tvm.cpu()`")
        return found


class GraphRunner(Module):
    """It keeps inputs and outputs between calls. Until they are set or computed, they are zeros."""

    def __init__(self, library: Library, device: Any) -> None:
        self._device, self._model = library.suited(device), library.model
        self._names = [spec.name for spec in self._model.inputs]
        self._inputs = [
            empty(spec.shape, spec.dtype, self._device) if _is_static(spec.shape) else None
            for spec in self._model.inputs
        ]
        self._outputs: list[NDArray] | None = None
        self._has_run = False
        self._awaited: dict[int, NDArray] = {}
        """Outputs that were asked for before there were any. Every run fills them."""
        if all(_is_static(spec.shape) for spec in self._model.outputs):
            self._outputs = [empty(spec.shape, spec.dtype, self._device) for spec in self._model.outputs]

    def functions(self) -> dict[str, Callable[..., Any]]:
        names = (
            "set_input run get_input get_output get_num_inputs get_num_outputs get_input_index load_params"
        )
        return {name: getattr(self, name) for name in names.split()}

    def set_input(self, key: str | int | None = None, value: Any = None, /, **params: Any) -> None:
        """An unknown keyword is ignored: it is usually a weight that has been compiled in."""
        # Inputs may themselves be called `key` and `value`, as attention's are.
        if key is None and isinstance(params.get("key"), str | int):
            key = params.pop("key")
        if key is not None and value is None:
            value = params.pop("value", None)
        known = [(name, x) for name, x in params.items() if name in self._names]
        for name, x in known if key is None else [(key, value), *known]:
            if x is None:
                raise InputError(f"the input {name!r} needs a value", span=here())
            spec = self._model.inputs[position := self._position(name)]
            given = x.data if isinstance(x, NDArray) else np.asarray(x)
            if not _is_static(spec.shape):
                self._inputs[position] = empty(given.shape, spec.dtype, self._device)
            elif given.shape != spec.shape or (isinstance(x, NDArray) and given.dtype != spec.dtype):
                problem = f"the input must be {spec}, but is {given.dtype}{list(given.shape)}"
                raise InputError(problem, span=here())
            self.get_input(position).copyfrom(x)

    def run(self, **input_dict: Any) -> None:
        if input_dict:
            self.set_input(**input_dict)
        results = self._model.run_in_order([self.get_input(i).data for i in range(len(self._names))])
        self._outputs = [NDArray(x, self._device) for x in results]
        for index, early in self._awaited.items():
            early.copyfrom(self._outputs[index])
        self._has_run = True

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        if (found := self._inputs[position := self._position(index)]) is None:
            raise InputError(f"the input {self._names[position]!r} has not been set", span=here())
        return out.copyfrom(found) if out else found

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        if self._outputs is None:
            raise InputError("there is no output yet", span=here(), hint="call `run` first")
        if index not in range(len(self._outputs)):
            raise InputError(f"there is no output {index!r}; there are {len(self._outputs)}", span=here())
        if not self._has_run and not out:
            self._awaited[index] = self._outputs[index]
        return out.copyfrom(self._outputs[index]) if out else self._outputs[index]

    def get_num_inputs(self) -> int:
        return len(self._names)

    def get_num_outputs(self) -> int:
        return len(self._model.outputs)

    def get_input_index(self, name: str) -> int:
        return self._names.index(name) if name in self._names else -1

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, str]]:
        specs = self._model.inputs
        return {x.name: x.shape for x in specs}, {x.name: x.dtype.name for x in specs}

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        self.set_input(**decode_params(params_bytes))

    def benchmark(
        self,
        device: object = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **inputs: Any,
    ) -> BenchmarkResult:
        self.set_input(**inputs)
        call = (lambda: self.run(**inputs)) if end_to_end else self[func_name]
        return timed(call, number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)

    def _position(self, key: Any) -> int:
        if key not in (self._names if isinstance(key, str) else range(len(self._names))):
            problem = f"there is no input {key!r}; the inputs are {', '.join(map(repr, self._names))}"
            raise InputError(problem, span=here(), hint=did_you_mean(str(key), self._names))
        return self._names.index(key) if isinstance(key, str) else int(key)


def _is_static(shape: tuple[int | str, ...]) -> bool:
    return all(isinstance(extent, int) for extent in shape)


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Module:
    """The contents of the file tell its format, so `fmt` is not needed."""
    program = exporting.read(path)
    return Library(program) if program.routines else KernelModule(program)
