"""Keep a model's state from one call to the next.

A decoder has dozens of buffers of state, and a call for each token. So whatever depends only on where the
buffers lie is worked out when one of them moves, and a usual call has no loop over them in Python.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import InputError, did_you_mean
from baton.base.forks import Lock, cached_property
from baton.base.interrupts import deferring_interrupts
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.runtime import formulas
from baton.runtime.arguments import checked_arrays, in_order, owned
from baton.runtime.memory import aligned_array
from baton.runtime.program import State, StateSlot, TensorSpec

_LEAST_ROOM = 64


class Binding(NamedTuple):
    """The compiled function, made ready for one set of buffers."""

    call: Callable[[list[Any], Any], list[Any]]
    """It takes checked inputs, and a seed or None. Its results may share their memory."""
    changing: Sequence[StateSlot]
    """The states whose next value is a new array. The others are updated where they lie, or never."""


@dataclass(frozen=True)
class Stepper:
    """What the sessions of one model share. A state is known by its position among the inputs."""

    state: State
    inputs: Sequence[TensorSpec]
    """Those of the compiled function, without a seed."""
    bind: Callable[[Mapping[int, Any]], Binding]
    place: Callable[[Any], Any]
    """It puts a state where the model keeps it, which may be a device. `np.asarray` brings it back."""
    initial: Callable[[], Mapping[str, Array]] = dict
    """It gives the values of those states that do not start empty or at zero."""
    seed: str | None = None

    @cached_property
    def axes(self) -> dict[int, int]:
        """The axis of each state that is appended to in place."""
        return {slot.input: slot.axis for slot in self.state.slots if slot.length >= 0}

    @cached_property
    def rewritten(self) -> int:
        """How many states a call changes, other than by appending in place."""
        return sum(slot.result >= 0 > slot.length for slot in self.state.slots)

    @cached_property
    def by_length(self) -> dict[int, list[int]]:
        """The growing states that are equally long, by the input that tells the program how long."""
        return self._growing_by(lambda slot: slot.length)

    @cached_property
    def by_next_length(self) -> dict[str, list[int]]:
        return self._growing_by(lambda slot: slot.next_length)

    @cached_property
    def extents(self) -> list[tuple[int, int]]:
        """The input and the axis of each extent that a formula can name."""
        tensors = [(i, x) for i, x in enumerate(self.inputs) if not (x.is_sequence or x.is_optional)]
        return [(i, axis) for i, spec in tensors for axis in range(len(spec.shape))]

    def _growing_by(self, key: Callable[[StateSlot], Any]) -> dict[Any, list[int]]:
        groups: dict[Any, list[int]] = {}
        for slot in self.state.slots:
            if slot.length >= 0:
                groups.setdefault(key(slot), []).append(slot.input)
        return groups


@dataclass
class _Held:
    buffers: dict[int, Any] = field(default_factory=dict)
    lengths: dict[int, int] = field(default_factory=dict)
    """How much is in use of each buffer that is appended to. The rest is spare room."""
    binding: Binding | None = None
    """It is dropped whenever a buffer moves, other than those that it says are changing."""

    def __or__(self, other: _Held) -> _Held:
        return _Held(self.buffers | other.buffers, self.lengths | other.lengths)


@dataclass
class _Extents:
    """The extents of a call's inputs, one input after another. Each is looked up only if it is asked for."""

    places: Sequence[tuple[int, int]]
    arguments: Mapping[int, Any]

    def __getitem__(self, number: int) -> int:
        position, axis = self.places[number]
        return int(self.arguments[position].shape[axis])


class Session:
    """One sequence of calls of a model, with the state between them. Calls from several threads take turns.

    A call that raises an error leaves the state as it was.
    """

    def __init__(self, stepper: Stepper, state: Mapping[str, Any] | None = None) -> None:
        self._stepper, self._lock = stepper, Lock()
        specs, slots = stepper.state.inputs, stepper.state.slots
        self._slots = {specs[slot.input].name: slot for slot in slots}
        self._plain = [i for i, spec in enumerate(specs) if spec.name not in self._slots]
        self.inputs = [specs[i] for i in self._plain]
        next_values = {slot.output for slot in slots}
        self.outputs = [x for i, x in enumerate(stepper.state.outputs) if i not in next_values]
        self._held = _Held()
        self.reset(state)

    @reporting_lack_of_memory()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run the model, and return those of its outputs that are no state.

        `inputs` needs only those that are no state. A state that it does give replaces the session's.
        """
        if not isinstance(inputs, (dict, Mapping)):  # The first is far quicker to test for.
            raise InputError(f"run takes a mapping from input names to arrays, not a {type(inputs).__name__}")
        stepper, others = self._stepper, {name: x for name, x in inputs.items() if name not in self._slots}
        seed = others.pop(stepper.seed, None) if stepper.seed else None
        given = checked_arrays(self.inputs, in_order([spec.name for spec in self.inputs], (), others))
        with self._lock:
            held = self._held
            if replaced := {name: inputs[name] for name in inputs if name in self._slots}:
                held = held | self._taken_in(replaced)
            if len(held.buffers) < len(self._slots):
                held = held | self._first_values(held, given)
            others_by_position = dict(zip(self._plain, given, strict=True)) | self._length_inputs(held)
            lengths = self._next_lengths(held.buffers | others_by_position)
            binding = self._with_room_for(held, lengths)
            by_position = held.buffers | others_by_position
            arguments = list(map(by_position.__getitem__, range(len(stepper.inputs))))
            # A scatter in place cannot be undone, so the call that makes one is seen through.
            scatters = len(binding.changing) < stepper.rewritten
            with deferring_interrupts() if scatters else nullcontext():
                results = self._call(binding, arguments, seed, held)
                taken = {*map(id, arguments)}
                new = {x.input: _kept(results[x.result], arguments[x.input], taken) for x in binding.changing}
                outputs = owned([results[i] for i in stepper.state.results], [*arguments, *new.values()])
                self._held = _Held(held.buffers | new, lengths, binding)
        return {spec.name: x for spec, x in zip(self.outputs, outputs, strict=True)}

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state, by the name of its input. One that has no value yet is left out."""
        with self._lock:
            specs, held = self._stepper.state.inputs, self._held
            return {
                specs[i].name: np.array(self._in_use(held, i), specs[i].dtype, order="C")
                for i in held.buffers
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
            held, axes = self._held, {x.input: x.axis for x in self._slots.values() if x.axis >= 0}
            if not axes:
                raise InputError("none of the model's states is appended to, so there is nothing to truncate")
            # The reference target keeps no spare room, so there it is the arrays that are cut.
            plain = {i: x for i, x in held.buffers.items() if i in axes and i not in held.lengths}
            lengths = held.lengths | {i: x.shape[axes[i]] for i, x in plain.items()}
            most = min(lengths.get(i, 0) for i in axes)
            if not (hasattr(length, "__index__") and 0 <= length <= most):
                raise InputError(f"the state has {most} entries, so it cannot be truncated to {length!r}")
            cut = {i: _start_of(x, axes[i], length).copy() for i, x in plain.items()}
            self._held = _Held(held.buffers | cut, dict.fromkeys(held.lengths, int(length)), held.binding)

    def __repr__(self) -> str:
        return f"<baton.Session of {', '.join(self._slots) or 'no state'}>"

    def _call(self, binding: Binding, arguments: list[Any], seed: Any, held: _Held) -> list[Any]:
        """Make a call. Where its error would show buffers and their spare room, show a state instead."""
        try:
            return binding.call(arguments, seed)
        except InputError as error:
            stepper = self._stepper
            hidden = tuple([f"{stepper.inputs[i]} was given" for i in (*stepper.axes, *stepper.by_length)])
            if any(note.startswith(hidden) for note in error.notes):
                first = next(iter(stepper.axes))
                state = f"the state {stepper.state.inputs[first]} is {list(self._in_use(held, first).shape)}"
                error.notes = [*(note for note in error.notes if not note.startswith(hidden)), state]
                error.hint = error.hint or "to start on inputs of another batch size, reset the session"
            raise

    def _taken_in(self, values: Mapping[str, Any]) -> _Held:
        """Check and copy the states that the caller gives."""
        for name in values.keys() - self._slots.keys():
            raise InputError(f"there is no state {name!r}", hint=did_you_mean(str(name), self._slots))
        slots, held = [self._slots[name] for name in values], _Held()
        arrays = checked_arrays([self._stepper.state.inputs[x.input] for x in slots], list(values.values()))
        for slot, array in zip(slots, arrays, strict=True):
            (copy := aligned_array(array.shape, self._stepper.inputs[slot.input].dtype))[...] = array
            held.buffers[slot.input] = copy
            if slot.length >= 0:
                held.lengths[slot.input] = array.shape[slot.axis]
        return held

    def _first_values(self, held: _Held, given: Sequence[Any]) -> _Held:
        """Return the states that have no value yet. Their symbolic extents follow from the other inputs."""
        state, initial = self._stepper.state, self._stepper.initial()
        missing = {name: slot for name, slot in self._slots.items() if slot.input not in held.buffers}
        values = {name: x for name, x in initial.items() if name in missing}
        known = [*zip(self.inputs, given, strict=True)]
        known += [(state.inputs[i], self._in_use(held, i)) for i in held.buffers]
        sizes = {n: m for spec, x in known for n, m in zip(spec.shape, np.shape(x), strict=False) if n != "?"}
        for name, slot in missing.items():
            if name not in values:
                spec, after = state.inputs[slot.input], state.outputs[slot.output].shape
                # An extent that a call changes starts at 0. Any other that is not known is a batch.
                shape = [
                    n if isinstance(n, int) else sizes.get(n, int(n == m))
                    for n, m in zip(spec.shape, after, strict=True)
                ]
                values[name] = np.broadcast_to(np.zeros((), spec.dtype), shape)
        return self._taken_in(values)

    def _length_inputs(self, held: _Held) -> dict[int, Array]:
        """Return the inputs that tell the compiled function how much of each buffer is in use."""
        stepper, inputs = self._stepper, {}
        for position, states in stepper.by_length.items():
            length = held.lengths[states[0]]
            if len({*map(held.lengths.get, states)}) > 1:
                odd = next(i for i in states if held.lengths[i] != length)
                extent, name = stepper.inputs[position].name, stepper.state.inputs[odd].name
                raise InputError(
                    f"the extent {extent} is {held.lengths[odd]} in {name!r}, but {length} elsewhere"
                )
            inputs[position] = np.empty((length, 0), np.uint8)
        return inputs

    def _next_lengths(self, arguments: Mapping[int, Any]) -> dict[int, int]:
        lengths: dict[int, int] = {}
        extents = _Extents(self._stepper.extents, arguments)
        for formula, states in self._stepper.by_next_length.items():
            lengths |= dict.fromkeys(states, formulas.evaluate(formula, extents))
        return lengths

    def _with_room_for(self, held: _Held, lengths: Mapping[int, int]) -> Binding:
        """Enlarge and place the buffers as need be, and return the function that is ready for them."""
        stepper, buffers = self._stepper, held.buffers
        for states in stepper.by_length.values():
            needed = max(map(lengths.__getitem__, states))
            if held.binding and needed <= buffers[states[0]].shape[stepper.axes[states[0]]]:
                continue
            # States that are equally long have equal room, which the program knows by one name.
            room = max(buffers[i].shape[stepper.axes[i]] for i in states)
            room = room if room >= needed else max(needed, 2 * room, _LEAST_ROOM)
            held.binding = None  # It would keep the old buffers, which are let go of one by one.
            for i in states:
                if buffers[i].shape[stepper.axes[i]] != room:
                    buffers[i] = stepper.place(_with_room(self._in_use(held, i), stepper.axes[i], room))
        if not held.binding:
            buffers |= {i: stepper.place(x) for i, x in buffers.items()}
            held.binding = stepper.bind(buffers)
        return held.binding

    def _in_use(self, held: _Held, position: int) -> Array:
        """Return a state's value, in the host's memory and without its spare room."""
        whole, axis = np.asarray(held.buffers[position]), self._stepper.axes.get(position)
        return whole if axis is None else _start_of(whole, axis, held.lengths[position])


def _start_of(x: Array, axis: int, length: int) -> Array:
    return x[*[slice(None)] * axis, :length]


def _with_room(x: Array, axis: int, room: int) -> Array:
    larger = aligned_array((*x.shape[:axis], room, *x.shape[axis + 1 :]), x.dtype)
    _start_of(larger, axis, x.shape[axis])[...] = x
    return larger


def _kept(result: Any, before: Any, taken: set[int]) -> Any:
    """Return a state's next value, in memory that only the session has."""
    is_new = id(result) not in taken
    taken.add(id(result))
    if not isinstance(result, np.ndarray):  # A device's array is never a view.
        return result if is_new else result.copy()
    is_own = (isinstance(before, np.ndarray) and np.may_share_memory(result, before)) or (
        is_new and result.base is None
    )
    return result if is_own else np.array(result, order="C")
