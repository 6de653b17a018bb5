"""Keep a model's state from one call to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import InputError, did_you_mean
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.runtime import formulas
from baton.runtime.arguments import checked_arrays, in_order, owned
from baton.runtime.memory import aligned_array
from baton.runtime.program import State, StateSlot, TensorSpec

_LEAST_ROOM = 64


@dataclass(frozen=True)
class Stepper:
    """What the sessions of one model share."""

    state: State
    inputs: Sequence[TensorSpec]
    """Those of the compiled function, without a seed."""
    call: Callable[[list[Any], Any], list[Any]]
    """It takes checked inputs, and a seed or None. Its results may share their memory."""
    initial: Callable[[], Mapping[str, Array]] = dict
    """It gives the values of those states that do not start empty or at zero."""
    seed: str | None = None


@dataclass(frozen=True)
class _Held:
    array: Array
    length: int = -1
    """If the state is appended to, how much of `array` is in use. The rest is spare room."""


class Session:
    """One sequence of calls of a model, with the state between them. Calls from several threads take turns.

    A call that raises an error leaves the state as it was.
    """

    def __init__(self, stepper: Stepper, state: Mapping[str, Any] | None = None) -> None:
        self._stepper, self._lock = stepper, threading.Lock()
        specs, slots = stepper.state.inputs, stepper.state.slots
        self._slots = {specs[slot.input].name: slot for slot in slots}
        self._plain = [i for i, spec in enumerate(specs) if spec.name not in self._slots]
        self.inputs = [specs[i] for i in self._plain]
        self.outputs = [x for i, x in enumerate(stepper.state.outputs) if all(i != y.output for y in slots)]
        self._held: dict[str, _Held] = {}
        self.reset(state)

    @reporting_lack_of_memory()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run the model, and return those of its outputs that are no state.

        `inputs` needs only those that are no state. A state that it does give replaces the session's.
        """
        if not isinstance(inputs, Mapping):
            raise InputError(f"run takes a mapping from input names to arrays, not a {type(inputs).__name__}")
        stepper, others = self._stepper, {name: x for name, x in inputs.items() if name not in self._slots}
        seed = others.pop(stepper.seed, None) if stepper.seed else None
        given = checked_arrays(self.inputs, in_order([spec.name for spec in self.inputs], (), others))
        with self._lock:
            held = self._held | self._taken_in({name: inputs[name] for name in inputs if name in self._slots})
            if len(held) < len(self._slots):
                held |= self._first_values(held, given)
            arguments, lengths = self._arguments(held, given)
            results = stepper.call(arguments, seed)
            taken = {*map(id, arguments)}
            after = {
                name: held[name]
                if slot.result < 0
                else _Held(_kept(results[slot.result], arguments[slot.input], taken), lengths.get(name, -1))
                for name, slot in self._slots.items()
            }
            outputs = owned(
                [results[i] for i in stepper.state.results], [*arguments, *(x.array for x in after.values())]
            )
            self._held = after
        return {spec.name: x for spec, x in zip(self.outputs, outputs, strict=True)}

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state, by the name of its input. One that has no value yet is left out."""
        with self._lock:
            specs = self._stepper.state.inputs
            return {
                name: np.array(_in_use(x, self._slots[name]), specs[self._slots[name].input].dtype, order="C")
                for name, x in self._held.items()
            }

    @reporting_lack_of_memory()
    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start again, from copies of these values. The other states start as in a new session."""
        if not isinstance(state, Mapping | None):
            raise InputError(f"a session's state is a mapping from input names, not a {type(state).__name__}")
        held = self._taken_in(state or {})
        with self._lock:
            self._held = held

    def truncate(self, length: int) -> None:
        """Keep only the first `length` entries of each state that grows, such as a KV cache."""
        with self._lock:
            growing = {name: self._held.get(name) for name, slot in self._slots.items() if slot.axis >= 0}
            if not growing:
                raise InputError("none of the model's states is appended to, so there is nothing to truncate")
            most = min(x.length if x else 0 for x in growing.values())
            if not (hasattr(length, "__index__") and 0 <= length <= most):
                raise InputError(f"the state has {most} entries, so it cannot be truncated to {length!r}")
            self._held = self._held | {
                name: replace(x, length=int(length)) for name, x in growing.items() if x
            }

    def __repr__(self) -> str:
        return f"<baton.Session of {', '.join(self._slots) or 'no state'}>"

    def _taken_in(self, values: Mapping[str, Any]) -> dict[str, _Held]:
        """Check and copy the states that the caller gives."""
        for name in values.keys() - self._slots.keys():
            raise InputError(f"there is no state {name!r}", hint=did_you_mean(str(name), self._slots))
        slots = [self._slots[name] for name in values]
        arrays = checked_arrays([self._stepper.state.inputs[x.input] for x in slots], list(values.values()))
        held = {}
        for name, slot, array in zip(values, slots, arrays, strict=True):
            (copy := aligned_array(array.shape, self._stepper.inputs[slot.input].dtype))[...] = array
            held[name] = _Held(copy, array.shape[slot.axis] if slot.axis >= 0 else -1)
        return held

    def _first_values(self, held: Mapping[str, _Held], given: Sequence[Any]) -> dict[str, _Held]:
        """Return the states that have no value yet. Their symbolic extents follow from the other inputs."""
        state, initial = self._stepper.state, self._stepper.initial()
        values = {name: x for name, x in initial.items() if name in self._slots and name not in held}
        known = [*zip(self.inputs, given, strict=True)]
        known += [
            (state.inputs[self._slots[name].input], _in_use(x, self._slots[name])) for name, x in held.items()
        ]
        sizes = {n: m for spec, x in known for n, m in zip(spec.shape, np.shape(x), strict=False) if n != "?"}
        for name, slot in self._slots.items():
            if name not in held and name not in values:
                spec, after = state.inputs[slot.input], state.outputs[slot.output].shape
                # An extent that a call changes starts at 0. Any other that is not known is a batch.
                shape = [
                    n if isinstance(n, int) else sizes.get(n, int(n == m))
                    for n, m in zip(spec.shape, after, strict=True)
                ]
                values[name] = np.broadcast_to(np.zeros((), spec.dtype), shape)
        return self._taken_in(values)

    def _arguments(self, held: dict[str, _Held], given: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
        """Return the compiled function's inputs, and the length that each growing state will have."""
        arguments: list[Any] = [None] * len(self._stepper.inputs)
        for position, x in zip(self._plain, given, strict=True):
            arguments[position] = x
        growing = {name: slot for name, slot in self._slots.items() if slot.axis >= 0}
        for name, slot in self._slots.items():
            arguments[slot.input] = held[name].array
        for name, slot in growing.items():
            if arguments[slot.length] is None:
                arguments[slot.length] = np.empty((held[name].length, 0), np.uint8)
            elif (other := len(arguments[slot.length])) != held[name].length:
                extent = self._stepper.inputs[slot.length].name
                raise InputError(
                    f"the extent {extent} is {held[name].length} in {name!r}, but {other} elsewhere"
                )
        pairs = zip(self._stepper.inputs, arguments, strict=True)
        extents = [n for spec, x in pairs if not (spec.is_sequence or spec.is_optional) for n in x.shape]
        values = {x: formulas.evaluate(x, extents) for x in {slot.next_length for slot in growing.values()}}
        lengths = {name: values[slot.next_length] for name, slot in growing.items()}
        # States that are equally long have equal room, which the program knows by one name.
        rooms = dict.fromkeys([slot.length for slot in growing.values()], 0)
        for name, slot in growing.items():
            room = held[name].array.shape[slot.axis]
            room = room if room >= lengths[name] else max(lengths[name], 2 * room, _LEAST_ROOM)
            rooms[slot.length] = max(rooms[slot.length], room)
        for name, slot in growing.items():
            if held[name].array.shape[slot.axis] != rooms[slot.length]:
                arguments[slot.input] = _with_room(held[name], slot, rooms[slot.length])
                if self._held.get(name) is held[name]:  # Let go of the old buffers one by one.
                    self._held[name] = held[name] = replace(held[name], array=arguments[slot.input])
        return arguments, lengths


def _in_use(held: _Held, slot: StateSlot) -> Array:
    return held.array if slot.axis < 0 else held.array[*[slice(None)] * slot.axis, : held.length]


def _with_room(held: _Held, slot: StateSlot, room: int) -> Array:
    shape = (*held.array.shape[: slot.axis], room, *held.array.shape[slot.axis + 1 :])
    larger = _Held(aligned_array(shape, held.array.dtype), held.length)
    _in_use(larger, slot)[...] = _in_use(held, slot)
    return larger.array


def _kept(result: Array, before: Array, taken: set[int]) -> Array:
    """Return a state's next value, in memory that only the session has."""
    is_own = np.may_share_memory(result, before) or (result.base is None and id(result) not in taken)
    taken.add(id(result))
    return result if is_own else np.array(result, order="C")
