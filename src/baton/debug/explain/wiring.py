"""Trace each value that enters a segment, and each output of the model, back to where it was made.

The virtual machine's routines only pass values along. This follows them through moves, tuples, calls and
loops, on every branch at once. It stops at sequences, data types and references.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from baton.base.node import post_order
from baton.runtime.program import Program, Routine

_SELF, _RETURNED = 0, -1
"""The register that holds the running closure, and a made-up one for what a routine returns."""

_DEEPEST = 6
"""How far into nested tuples a value is traced. A generic function's callers can make the nesting endless."""


class Result(NamedTuple):
    """One of a segment's results."""

    segment: int
    position: int


Origin = Result | str
"""A string is the name of one of the model's inputs."""


class _Value(NamedTuple):
    """What a register holds, or with a `path`, a field of the nested tuples there."""

    routine: int
    register: int
    path: tuple[int, ...] = ()


class Wiring:
    def __init__(self, program: Program) -> None:
        self._origins: dict[_Value, Origin] = {}
        self._copies = defaultdict[_Value, list[_Value]](list)
        self._field_counts: dict[_Value, int] = {}
        self._operands: dict[int, list[_Value]] = {}
        self._entry = entry = program.entries[0]
        pending = [(_Value(entry.routine, register), x) for register, x in enumerate(entry.params, 1)]
        for value, described in pending:
            if isinstance(described, tuple):
                self._field_counts[value] = len(described)
                pending += [(_field(value, i), part) for i, part in enumerate(described)]
            elif described is not None:
                self._origins[value] = entry.inputs[described].name
        for number, routine in enumerate(program.routines):
            self._read(number, routine, program)

    def of_operands(self, segment: int) -> list[list[Origin]]:
        """Return where each input of a segment may come from."""
        return list(map(self._traced, self._operands[segment]))

    def of_outputs(self) -> list[list[Origin]]:
        """Return where each output of the model may come from."""
        pending, leaves = [_Value(self._entry.routine, _RETURNED)], []
        while pending:
            value = pending.pop()
            copies = list(post_order([value], self._sources))
            count = max(self._field_counts.get(x, 0) for x in copies)
            if count and len(value.path) < _DEEPEST:
                pending += [_field(value, i) for i in reversed(range(count))]
            else:
                leaves.append(value)
        # A tuple that came out of a data type or a reference hides how many outputs it holds.
        is_whole = len(leaves) == len(self._entry.outputs)
        return list(map(self._traced, leaves)) if is_whole else [[] for _ in self._entry.outputs]

    def _read(self, number: int, routine: Routine, program: Program) -> None:
        callees = {_SELF: number}

        def at(register: int) -> _Value:
            return _Value(number, register)

        def call(target: int, function: int, sources: Any) -> None:
            if (callee := callees.get(function)) is not None:
                self._copies[at(target)].append(_Value(callee, _RETURNED))
                for register, source in enumerate(sources, 1):
                    self._copies[_Value(callee, register)].append(at(source))

        for instruction in routine.code:
            match instruction:
                case "segment", targets, segment, sources:
                    self._origins |= {at(x): Result(segment, i) for i, x in enumerate(targets)}
                    self._operands[segment] = list(map(at, sources))
                case ("move", target, source) | ("extents", target, source, _):
                    self._copies[at(target)].append(at(source))
                case "return", source:
                    self._copies[at(_RETURNED)].append(at(source))
                case "tuple", target, sources:
                    self._field_counts[at(target)] = len(sources)
                    for i, source in enumerate(sources):
                        self._copies[_field(at(target), i)].append(at(source))
                case "field", target, source, i:
                    self._copies[at(target)].append(_field(at(source), i))
                case "closure", target, callee, sources:
                    callees[target] = callee
                    for register, source in zip(program.routines[callee].captured, sources, strict=True):
                        self._copies[_Value(callee, register)].append(at(source))
                case "call", target, function, sources:
                    call(target, function, sources)
                case "tail_call", function, sources:
                    call(_RETURNED, function, sources)

    def _traced(self, value: _Value) -> list[Origin]:
        return [self._origins[x] for x in post_order([value], self._sources) if x in self._origins]

    def _sources(self, value: _Value) -> Iterator[_Value]:
        """A copy of a tuple is a copy of each of its fields, too."""
        if len(value.path) > _DEEPEST:
            return
        for depth in range(len(value.path) + 1):
            for source in self._copies.get(value._replace(path=value.path[:depth]), ()):
                yield source._replace(path=source.path + value.path[depth:])


def _field(value: _Value, position: int) -> _Value:
    return value._replace(path=(*value.path, position))
