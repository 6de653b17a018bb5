"""The virtual machine: it joins segments where a program branches, calls, or builds values.

Its stack is a list, so recursion is as deep as memory allows, and a tail call replaces its caller's frame.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base.dtype import Array
from baton.base.errors import InputError, did_you_mean
from baton.runtime import containers, jit
from baton.runtime.devices import device_of
from baton.runtime.limits import DEEPEST_RECURSION
from baton.runtime.program import Program, Routine, Signature
from baton.runtime.segment import NativeSegment
from baton.runtime.values import Data, Reference, shape_witness
from baton.runtime.workspaces import countdown


@dataclass(slots=True, eq=False, repr=False)
class Closure:
    """A routine, with the values that it has captured."""

    routine: Routine
    values: Sequence[Any]


@dataclass(frozen=True)
class Wiring:
    """A function that is one segment. Its values are numbered: its inputs, and then the segment's outputs."""

    segment: NativeSegment
    inputs: list[int]
    """The value that each input of the segment is."""
    outputs: list[int]
    """The value that each output of the function is."""


class Machine:
    """A loaded program, and the interpreter of its routines.

    It keeps no values between calls, so any number of threads may use it.
    """

    def __init__(self, program: Program, threads: int) -> None:
        jit.require_runnable(program.code)
        library = jit.link(program.code.objects, [segment.entry for segment in program.segments])
        self.program = program
        self._constants = [constant.view(program.weights) for constant in program.constants]
        self.segments = device_of(program).load_segments(library, self._constants, threads)
        self._own_segments = tuple(self.segments)  # A profiler puts its own functions in the list.
        self._countdown = countdown()

    def replace_constants(self, replacement: Callable[[Array], Array]) -> None:
        """Read each constant from an equal array, `replacement(constant)`. No call may be under way."""
        self._constants = list(map(replacement, self._constants))
        for segment in self._own_segments:
            segment.use_constants(self._constants)

    def end_period(self) -> None:
        """Let go of the arenas that recent calls have not needed, also in branches that they did not take."""
        for segment in self._own_segments:
            segment.end_period()

    def entry(self, name: str) -> Signature:
        entries = {self.program.routines[entry.routine].name: entry for entry in self.program.entries}
        if name not in entries:
            raise InputError(f"the program has no function {name!r}", hint=did_you_mean(name, entries))
        return entries[name]

    def wiring(self, entry: Signature) -> Wiring | None:
        """Return how `entry` calls its one segment, if it does nothing else."""
        match self.program.routines[entry.routine].code:
            case ("segment", made, number, given), ("return", result):
                returned = [result]
            case ("segment", made, number, given), ("tuple", whole, fields), ("return", result) if (
                whole == result
            ):
                returned = list(fields)
            case _:
                return None
        count = len(entry.inputs)
        if list(entry.params) != list(range(count)) or any(
            x.is_optional or x.is_sequence for x in entry.inputs
        ):
            return None
        places = {register: i for i, register in enumerate([*range(1, count + 1), *made])}
        return Wiring(self.segments[number], [places[x] for x in given], [places[x] for x in returned])

    def only_segment(self, entry: Signature) -> NativeSegment | None:
        """Return the segment that `entry` only passes its tensors to and returns the results of, if any."""
        if not (wiring := self.wiring(entry)):
            return None
        count, segment = len(entry.inputs), wiring.segment
        results = range(count, count + len(segment.segment.outputs))
        return segment if (wiring.inputs, wiring.outputs) == ([*range(count)], [*results]) else None

    def call(self, entry: Signature, args: Sequence[Any]) -> Any:
        """Run a function of the program.

        The result may share memory with the arguments and with the program's constants.
        """
        if not next(self._countdown):
            self.end_period()
        routines, segments = self.program.routines, self.segments
        code, r = _frame(Closure(routines[entry.routine], ()), args)
        callers: list[tuple[Any, list[Any], int, int]] = []
        position = 0
        while True:
            instruction = code[position]
            position += 1
            match instruction:
                case "segment", targets, number, sources:
                    for target, value in zip(targets, segments[number]([r[i] for i in sources]), strict=True):
                        r[target] = value
                case "return", source:
                    if not callers:
                        return r[source]
                    value = r[source]
                    code, r, position, target = callers.pop()
                    r[target] = value
                case "tuple", target, sources:
                    r[target] = tuple([r[i] for i in sources])
                case "field", target, source, number:
                    r[target] = r[source][number]
                case "unless", source, label:
                    position = position if r[source] else label
                case "call", target, function, sources:
                    if len(callers) >= DEEPEST_RECURSION:
                        raise InputError(
                            f"{r[function].routine.name} recurses more than {DEEPEST_RECURSION} calls deep"
                        )
                    callers.append((code, r, position, target))
                    (code, r), position = _frame(r[function], [r[i] for i in sources]), 0
                case "tail_call", function, sources:
                    (code, r), position = _frame(r[function], [r[i] for i in sources]), 0
                case "closure", target, number, sources:
                    r[target] = Closure(routines[number], [r[i] for i in sources])
                case "constant", target, number:
                    r[target] = self._constants[number]
                case "move", target, source:
                    r[target] = r[source]
                case "jump", label:
                    position = label
                case "construct", target, tag, name, sources:
                    r[target] = Data(tag, name, tuple([r[i] for i in sources]))
                case "destructure", target, source, tag, label:
                    r[target], position = r[source].fields, position if r[source].tag == tag else label
                case _:
                    _rare(instruction, r)


def _rare(instruction: Sequence[Any], r: list[Any]) -> None:
    match instruction:
        case "reference", target, source:
            r[target] = Reference(r[source])
        case "read", target, source:
            r[target] = r[source].value
        case "write", target, source:
            r[target].value = r[source]
        case "extents", target, source, place:
            try:
                r[target] = shape_witness(r[source])
            except InputError as error:
                error.notes += place
                raise
        case "container", target, name, sources, attrs, place:
            try:
                r[target] = containers.FUNCTIONS[name](*[r[i] for i in sources], **dict(attrs))
            except InputError as error:
                error.notes += place
                raise
        case "fail", message, place:
            raise InputError(message, notes=place)


def _frame(closure: Closure, args: Sequence[Any]) -> tuple[Any, list[Any]]:
    routine = closure.routine
    registers = [closure, *args, *[None] * (routine.registers - 1 - len(args))]
    for register, value in zip(routine.captured, closure.values, strict=True):
        registers[register] = value
    return routine.code, registers
