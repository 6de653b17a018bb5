"""A compiled model, as its users see it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import BatonError, FormatError, InputError, UnsupportedError
from baton.base.forks import Lock, cached_property
from baton.base.out_of_memory import lack_of_memory, reporting_lack_of_memory
from baton.base.overwrites import protecting_inputs
from baton.runtime import archive, callbacks
from baton.runtime.arguments import checked_arrays, forms_of, in_order, leaves, nested, owned
from baton.runtime.destinations import checked_destinations, delivered
from baton.runtime.devices import device_of
from baton.runtime.machine import Machine, Wiring
from baton.runtime.memory import aligned
from baton.runtime.pool import MOST_THREADS, Pool, available_cores
from baton.runtime.program import Program, Signature, State, StateSlot
from baton.runtime.seeds import SEED_SOURCES
from baton.runtime.segment import ForeignInputs, NativeSegment, NewOutputs
from baton.runtime.session import Binding, Session, Stepper
from baton.runtime.workspaces import countdown

_Bound = tuple[Callable[[list[Any]], list[Any]], Sequence[StateSlot]]


class Model:
    """A compiled model, as `baton.compile` and `baton.load` return it.

    It may be called from several threads at once.
    """

    def __init__(self, signature: Signature, function: Callable[[Sequence[Any]], Any]) -> None:
        self.inputs, self.outputs = list(signature.inputs), list(signature.outputs)
        self.seed = self.inputs.pop() if signature.seeds else None
        """The further input of a model that draws random numbers. A call may give it, by name."""
        self._next_seed = SEED_SOURCES[signature.seeds]() if signature.seeds else None
        self.state: dict[str, str] = {}
        """The name of each input that is state, with that of the output which gives its next value."""
        self._specs = signature.inputs
        self._input_names = [spec.name for spec in self.inputs]
        self._output_names = [spec.name for spec in self.outputs]
        self._params, self._function = signature.params, function

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Run on inputs given by position or name. One output comes back bare, several as a tuple."""
        outputs = self.run_in_order(self._in_order(by_position, by_name))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Run on inputs given by name. The outputs come by name, in the model's order.

        Those named in `out` are written into its arrays.
        """
        if not isinstance(inputs, (dict, Mapping)):  # The first is far quicker to test for.
            problem = f"run takes a mapping from input names to arrays, not a {type(inputs).__name__}"
            raise InputError(problem, hint="call the model itself to pass inputs by position")
        values = self._in_order((), inputs)
        outputs = self.run_in_order(values) if out is None else self._run_into(self._seeded(values), out)
        return dict(zip(self._output_names, outputs, strict=False))

    def _in_order(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> Sequence[Any]:
        if self.seed and self.seed.name in by_name:
            return in_order([*self._input_names, self.seed.name], by_position, by_name)
        return in_order(self._input_names, by_position, by_name)

    def _seeded(self, values: Sequence[Any]) -> Sequence[Any]:
        return [*values, self._next_seed()] if self._next_seed and len(values) == len(self.inputs) else values

    def run_in_order(self, values: Sequence[Any]) -> list[Array]:
        """Run on a list of all the inputs, which a seed may follow, and give a list of all the outputs."""
        arrays = checked_arrays(self._specs, self._seeded(values))
        try:
            return owned(leaves(self._function(nested(self._params, arrays))), arrays)
        except MemoryError as error:
            raise lack_of_memory(error) from None

    def _run_into(self, values: Sequence[Any], out: Mapping[str, Array]) -> list[Array]:
        destinations = checked_destinations(self.outputs, out, values)
        return delivered(self.outputs, self.run_in_order(values), destinations)

    def session(self, state: Mapping[str, Any] | None = None) -> Session:
        """Return a session, which keeps the model's state between calls. It starts from `state`, if given."""
        stateless = State(tuple(self.inputs), tuple(self.outputs), tuple(range(len(self.outputs))), ())
        return Session(self.stepper(stateless), state)

    def stepper(self, state: State, initial: Callable[[], Mapping[str, Array]] = dict) -> Stepper:
        def bind(buffers: Mapping[int, Any]) -> Binding:
            run, changing = self._bound(state, buffers)

            def call(arrays: list[Any], seed: Any) -> list[Any]:
                if self.seed:
                    arrays = [
                        *arrays,
                        *checked_arrays([self.seed], self._seeded(arrays)[-1:] if seed is None else [seed]),
                    ]
                return run(arrays)

            return Binding(call, changing)

        seed = self.seed.name if self.seed else None
        return Stepper(state, self.inputs, bind, self._place_state, initial, seed)

    def _bound(self, state: State, buffers: Mapping[int, Any]) -> _Bound:
        """Return a function for calls on these buffers of state, and the states that it gives new ones."""
        return self._call_unchecked, [slot for slot in state.slots if slot.result >= 0]

    def _place_state(self, value: Any) -> Any:
        return value

    def _call_unchecked(self, arrays: list[Any]) -> list[Any]:
        """Native code checks the extents itself, but the reference does not."""
        return leaves(self._function(nested(self._params, checked_arrays(self._specs, arrays))))

    def compiled_call(self, inputs: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        """Return the model and the inputs to time. With state, those of a new session's first step."""
        return self, dict(inputs)

    def allocate_outputs_with(self, allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array]) -> None:
        """Take the memory of outputs from `allocate(shape, dtype)`, where that spares the caller a copy."""

    def at_addresses(self) -> Callable[[ForeignInputs, NewOutputs[Any]], Any] | None:
        """Return the cheapest way to call the model on tensors of another library, if it has one.

        Only a model that is one segment does. The inputs include the seed. The outputs are on its device.
        """
        return None

    def segment_on_host(self) -> NativeSegment | None:
        """Return the model's one segment, if that is all of it and runs on the CPU."""
        return None

    def share_work_with(self, pool: Pool) -> None:
        """Run the CPU's parallel loops on `pool`, in place of the process's own."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically, for `baton.load`.

        A model for the reference target refuses.
        """
        raise UnsupportedError(
            "a model for the reference target has no code to save", hint="use the target 'cpu'"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        raise UnsupportedError(
            "a model for the reference target cannot be pickled", hint="use the target 'cpu'"
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<baton.Model ({inputs}) -> ({outputs})>"


class _Linked:
    """A program that is loaded at its first call, so that a model for another CPU can still be saved."""

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._threads = program, threads
        self._linking = Lock()
        self._machine: Machine | None = None

    @cached_property
    def machine(self) -> Machine:
        # Threads that make their first calls together must not each copy the weights to a GPU.
        with self._linking:
            self._machine = self._machine or Machine(self._program, self._threads)
        return self._machine

    def __call__(self, args: Sequence[Any]) -> Any:
        return self.machine.call(self._program.entries[0], args)


class NativeModel(Model):
    """A model that runs compiled code, on the CPU or a device."""

    def __init__(self, program: Program, threads: int | None = None, sources: Iterable[Path] = ()) -> None:
        self.program, self.threads = program, thread_count(threads)
        self.device = device_of(program)
        self.sources = tuple(sources)
        """The files that it was compiled from, which saving it must not overwrite."""
        self._asked_threads = threads
        self._accepted: list[Any] | None = None
        self._countdown = countdown()  # Of the calls that bypass the machine, which counts its own.
        super().__init__(program.entries[0], _Linked(program, self.threads))

    @property
    def machine(self) -> Machine:
        assert isinstance(self._function, _Linked)
        return self._function.machine

    @cached_property
    def _wiring(self) -> Wiring | None:
        return self.machine.wiring(self.program.entries[0])

    @cached_property
    def _only_segment(self) -> NativeSegment | None:
        return self.machine.only_segment(self.program.entries[0])

    def run_in_order(self, values: Sequence[Any]) -> list[Array]:
        if self.seed:
            values = self._seeded(values)
        if not self.device.is_host and any(map(self.device.holds, values)):
            return self._run_on_device(values)
        # For a small model, the virtual machine and the checks would each take longer than the native code.
        if not (segment := self._only_segment):
            return super().run_in_order(values)
        if forms_of(values) != self._accepted or len(values) != len(self._specs):
            values = checked_arrays(self._specs, values)
            self._accepted = forms_of(values)
        if not next(self._countdown):
            self.machine.end_period()
        return segment(values)

    def _run_into(self, values: Sequence[Any], out: Mapping[str, Array]) -> list[Array]:
        if not (segment := self._only_segment):
            return super()._run_into(values, out)
        # An input that is not NumPy's may still share its memory, which only its array shows.
        arrays = checked_arrays(self._specs, values)
        destinations = checked_destinations(self.outputs, out, [*values, *arrays])
        if not next(self._countdown):
            self.machine.end_period()
        return delivered(self.outputs, segment(arrays, destinations), destinations)

    def allocate_outputs_with(self, allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array]) -> None:
        if segment := self.segment_on_host():
            segment.new_output = allocate

    def at_addresses(self) -> Callable[[ForeignInputs, NewOutputs[Any]], Any] | None:
        if not (segment := self._only_segment) or (segment.segment.aliases and not self.device.is_host):
            return None

        def call(inputs: ForeignInputs, new_outputs: NewOutputs[Any]) -> Any:
            if not next(self._countdown):
                self.machine.end_period()
            return segment.at_addresses(inputs, new_outputs)

        return call

    def segment_on_host(self) -> NativeSegment | None:
        return self._only_segment if self.device.is_host else None

    def share_work_with(self, pool: Pool) -> None:
        for segment in self.machine.segments if self.device.is_host else ():
            segment.use_pool(pool)

    def _call_unchecked(self, arrays: list[Any]) -> list[Any]:
        return leaves(self._function(nested(self._params, arrays)))

    def _bound(self, state: State, buffers: Mapping[int, Any]) -> _Bound:
        if not (wiring := self._wiring):
            return super()._bound(state, buffers)
        count, inputs, outputs = len(self._specs), wiring.inputs, wiring.outputs
        in_place = {(count + output, inputs[given]) for output, given in wiring.segment.segment.aliases}
        changing = {
            x.input: x for x in state.slots if x.result >= 0 and (outputs[x.result], x.input) not in in_place
        }
        fixed = {i: buffers[x] for i, x in enumerate(inputs) if x in buffers and x not in changing}
        run = wiring.segment.with_fixed_inputs(fixed, {outputs[x.result] - count for x in changing.values()})

        def call(arrays: list[Any]) -> list[Any]:
            if not next(self._countdown):
                self.machine.end_period()
            values = arrays + run(list(map(arrays.__getitem__, inputs)))
            results = list(map(values.__getitem__, outputs))
            for position in state.results:  # One that is a state as well is still on the device.
                results[position] = np.asarray(results[position])
            return results

        return call, list(changing.values())

    def _place_state(self, value: Any) -> Any:
        """The virtual machine works on the host's arrays, so a model that needs it has its state there."""
        return self.device.place(value) if self._wiring else value

    def _run_on_device(self, values: Sequence[Any]) -> list[Any]:
        """Run on inputs of which some are on the device, and leave the outputs there."""
        device, pairs = self.device, zip(self._specs, values, strict=True)
        arrays = [device.adopt(x, spec.name) if device.holds(x) else x for spec, x in pairs]
        if segment := self._only_segment:
            if not next(self._countdown):
                self.machine.end_period()
            return segment(checked_arrays(self._specs, arrays, as_they_are=device.array_type))
        return list(map(device.place, super().run_in_order(arrays)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        with protecting_inputs(self.sources):
            archive.write(self.program, path)

    def __reduce__(self) -> tuple[Any, ...]:
        callbacks.require_absent(self.program.code.objects, "pickled")
        # Unless threads were asked for, the machine that it goes to uses its own cores.
        return _unpickled, (self.program, self._asked_threads)


class _Intercepted(Exception):
    """It carries the arguments of a call that is not to be made."""


class StatefulModel(Model):
    """A model compiled with `state`. A plain call is a new session's first, and returns the state."""

    def __init__(self, inner: Model, state: State, initial: Callable[[], Mapping[str, Array]] = dict) -> None:
        self.inner, self._stepper = inner, inner.stepper(state, initial)
        names = tuple([spec.name for spec in state.inputs])
        super().__init__(Signature(0, names, state.inputs, state.outputs, ()), tuple)
        self.seed = inner.seed
        self.state = state.names

    def session(self, state: Mapping[str, Any] | None = None) -> Session:
        return Session(self._stepper, state)

    def _in_order(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> Sequence[Any]:
        left_out = [name for name in self._input_names[len(by_position) :] if name in self.state]
        return super()._in_order(by_position, dict.fromkeys(left_out) | dict(by_name))

    def run_in_order(self, values: Sequence[Any]) -> list[Array]:
        given = zip([*self._input_names, self.seed.name if self.seed else ""], values, strict=False)
        outputs = (session := self.session()).run(
            {n: x for n, x in given if x is not None or n not in self.state}
        )
        outputs |= {self.state[name]: x for name, x in session.state.items()}
        return [outputs[name] for name in self._output_names]

    def compiled_call(self, inputs: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        def intercept(arrays: Sequence[Any]) -> None:
            raise _Intercepted(*arrays)

        specs, others = tuple(self.inner.inputs), dict(inputs)
        found = {x.name: others.pop(x.name) for x in [self.seed] if x and x.name in others}
        stand_in = Model(Signature(0, (), specs, (), tuple(range(len(specs)))), intercept)
        try:
            Session(stand_in.stepper(self._stepper.state, self._stepper.initial)).run(others)
        except _Intercepted as call:
            found = {spec.name: x for spec, x in zip(specs, call.args, strict=True)} | found
        return self.inner, found

    def save(self, path: str | os.PathLike[str]) -> None:
        self.inner.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.inner.__reduce__()


def model_of(program: Program, threads: int | None = None, sources: Iterable[Path] = ()) -> Model:
    """Return the model that runs a program. Its second entry, if it has state, gives the first values."""
    model = NativeModel(program, threads, sources)
    if not (state := program.entries[0].state):
        return model

    def initial() -> dict[str, Array]:
        return {
            spec.name: x
            for entry in program.entries[1:]
            for spec, x in zip(entry.outputs, leaves(model.machine.call(entry, [])), strict=True)
        }

    return StatefulModel(model, state, initial)


@reporting_lack_of_memory()
def _unpickled(program: Program, threads: int | None) -> Model:
    return model_of(replace(program, weights=aligned(program.weights)), threads)


@reporting_lack_of_memory()
def load(path: str | os.PathLike[str], threads: int | None = None, *, mmap: bool = False) -> Model:
    """Open a model that `Model.save` wrote. It holds machine code: trust it as you would a program.

    With `mmap`, the weights are mapped instead of read, so processes that load one file share their memory.
    The file must then not be written in place while the model lives.
    """
    if not (program := archive.read(path, mmap)).routines:
        raise FormatError(f"{path} holds kernels, not a model", hint="open it with `baton.kernels.load`")
    model = model_of(program, threads)
    _ = native_of(model).machine  # A model that cannot run here is refused now.
    return model


def native_of(model: Model) -> NativeModel:
    """Return the compiled function of a model for a native target, whether or not it has state."""
    native = model.inner if isinstance(model, StatefulModel) else model
    assert isinstance(native, NativeModel)
    return native


def thread_count(threads: int | None) -> int:
    """Check a requested number of threads. None means the cores that this process may use."""
    if threads is None:
        return available_cores()
    if not hasattr(threads, "__index__") or not 1 <= threads <= MOST_THREADS:
        raise BatonError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return int(threads)
