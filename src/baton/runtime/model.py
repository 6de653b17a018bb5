"""A compiled model, as its users see it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton.base.dtype import Array
from baton.base.errors import BatonError, InputError, UnsupportedError
from baton.runtime import archive, jit
from baton.runtime.arguments import checked_arrays, in_order
from baton.runtime.pool import MOST_THREADS, available_cores
from baton.runtime.program import Program, TensorSpec
from baton.runtime.segment import NativeSegment

Runner = Callable[[Sequence[Array]], Sequence[Array]]


class Model:
    """What `baton.compile` and `baton.load` return. It may be called from several threads at once."""

    def __init__(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], runner: Runner) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._input_names = [spec.name for spec in inputs]
        self._runner = runner

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Run on inputs given by position or name. One output comes back bare, several as a tuple."""
        outputs = self._runner(checked_arrays(self.inputs, in_order(self._input_names, by_position, by_name)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run on inputs given by name. The outputs come by name, in the model's order."""
        if not isinstance(inputs, Mapping):
            problem = f"run takes a mapping from input names to arrays, not a {type(inputs).__name__}"
            raise InputError(problem, hint="call the model itself to pass inputs by position")
        outputs = self._runner(checked_arrays(self.inputs, in_order(self._input_names, (), inputs)))
        return {spec.name: output for spec, output in zip(self.outputs, outputs, strict=True)}

    def save(self, path: str | os.PathLike[str]) -> None:
        raise UnsupportedError(
            "a model for the reference target has no code to save", hint="use target='cpu'"
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<baton.Model ({inputs}) -> ({outputs})>"


class NativeModel(Model):
    def __init__(self, program: Program, threads: int | None = None) -> None:
        super().__init__(program.inputs, program.outputs, self._link_and_run)
        self.program, self.threads = program, thread_count(threads)

    def link(self) -> None:
        """Load the code. It waits for the first call, so that a model for another CPU can still be saved."""
        program = self.program
        jit.require_runnable(program.code)
        library = jit.link(program.code.object, [segment.entry for segment in program.segments])
        constants = [constant.view(program.weights) for constant in program.constants]
        self._runner = NativeSegment(program.segments[0], library, constants, self.threads)

    def _link_and_run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        self.link()
        return self._runner(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        archive.write(self.program, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeModel, (self.program, self.threads)


def load(path: str | os.PathLike[str], threads: int | None = None) -> Model:
    """Open a model that `Model.save` wrote. It holds machine code: trust it as you would a program."""
    model = NativeModel(archive.read(path), threads)
    model.link()
    return model


def thread_count(threads: int | None) -> int:
    if threads is None:
        return available_cores()
    if not hasattr(threads, "__index__") or not 1 <= threads <= MOST_THREADS:
        raise BatonError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return int(threads)
