"""Check that the numbers in a program refer to parts of it. Compiled code takes them on trust."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from baton.base.dtype import dtype_of
from baton.runtime import containers
from baton.runtime.abi import ALIGNMENT
from baton.runtime.program import CallLayout, Program, Routine, Segment, Signature
from baton.runtime.seeds import SEED_SOURCES

INSTRUCTIONS = {
    "nothing": "",
    "segment": "registers segment registers",
    "constant": "register constant",
    "move": "register register",
    "tuple": "register registers",
    "field": "register register number",
    "jump": "label",
    "unless": "register label",
    "closure": "register routine registers",
    "call": "register register registers",
    "tail_call": "register registers",
    "return": "register",
    "construct": "register number text registers",
    "destructure": "register register number label",
    "reference": "register register",
    "read": "register register",
    "write": "register register",
    "extents": "register register list",
    "container": "register function registers list list",
    "fail": "text list",
}
"""The kinds of each instruction's operands."""

_LARGEST_COUNT = 1 << 26
"""The limit on a routine's registers and a call block's words. Both are allocated before anything runs."""


def validate(program: Program) -> None:
    """Check a program's numbers, and raise a `ValueError` that names any part at fault."""
    if not program.entries:
        raise ValueError("it has no entry")
    for entry in program.entries:
        # A program of hand-written kernels has no routines: its entries are segments.
        _require_below([entry.routine], len(program.routines or program.segments), "an entry's routine")
        if program.routines:
            _require_below(_positions(entry.params), len(entry.inputs), "a parameter's input")
        if entry.seeds and not (entry.seeds in SEED_SOURCES and entry.inputs):
            raise ValueError(f"an entry cannot have {entry.seeds!r} as its seeds")
    for number, constant in enumerate(program.constants):
        end = constant.offset + math.prod(constant.shape) * dtype_of(constant.dtype).size
        if min((constant.offset, *constant.shape)) < 0 or end > len(program.weights):
            raise ValueError(f"constant {number} lies outside the weights")
        if constant.offset % ALIGNMENT:
            raise ValueError(f"constant {number} is not aligned")
    if (device := program.device) and (
        len(device.sizes) != len(device.modules) or sum(device.sizes) != len(device.cubins)
    ):
        raise ValueError("the sizes of the cubins do not add up")
    for entry in program.entries:
        _validate_state(entry)
    for segment in program.segments:
        _validate_segment(segment, program)
    for routine in program.routines:
        _validate_routine(routine, program)


def _validate_state(entry: Signature) -> None:
    if not (state := entry.state):
        return
    _require_below([len(state.inputs)], len(entry.inputs) + 1, "the number of inputs")
    results = [*state.results, *(slot.result for slot in state.slots if slot.result != -1)]
    _require_below(results, len(entry.outputs), "an output of the model")
    for slot in state.slots:
        _require_below([slot.input], len(state.inputs), "the input of a state")
        _require_below([slot.output], len(state.outputs), "the output of a state")
        if slot.axis != -1:
            _require_below([slot.axis], len(state.inputs[slot.input].shape), "the axis of a state")
            _require_below([slot.length], len(entry.inputs), "the length of a state")


def _validate_segment(segment: Segment, program: Program) -> None:
    _require_below(segment.constants, len(program.constants), f"a constant of {segment.entry}")
    layout = CallLayout.of(segment.inputs, segment.outputs, len(segment.constants))
    if not layout.private <= segment.words < _LARGEST_COUNT:
        raise ValueError(f"the call block of {segment.entry} cannot have {segment.words} words")
    for output, given in segment.aliases:
        _require_below([output], len(segment.outputs), f"an output of {segment.entry}")
        _require_below([given], len(segment.inputs), f"an input of {segment.entry}")
    for launch in (launch for step in segment.steps for launch in step.launches):
        _require_below(
            [launch.blocks, *launch.operands], segment.words, f"a word that {launch.function} reads"
        )


def _validate_routine(routine: Routine, program: Program) -> None:
    _require_below([routine.registers], _LARGEST_COUNT, f"the number of registers of {routine.name}")
    _require_below(routine.captured, routine.registers, f"a register that {routine.name} captures")
    is_register = _below(routine.registers)
    fits: dict[str, Callable[[Any], bool]] = {
        "register": is_register,
        "registers": lambda x: isinstance(x, tuple) and all(map(is_register, x)),
        "label": _below(len(routine.code) + 1),  # A branch that returns still has a jump to its end.
        "segment": _below(len(program.segments)),
        "constant": _below(len(program.constants)),
        "routine": _below(len(program.routines)),
        "number": _below(_LARGEST_COUNT),
        "function": lambda x: x in containers.FUNCTIONS,
        "text": lambda x: isinstance(x, str),
        "list": lambda x: isinstance(x, tuple),
    }
    for position, (name, *operands) in enumerate(routine.code):
        place = f"instruction {position} of {routine.name}"
        if name not in INSTRUCTIONS:
            raise ValueError(f"{place} is {name!r}, which this Baton does not know")
        if len(kinds := INSTRUCTIONS[name].split()) != len(operands):
            raise ValueError(f"{place} has {len(operands)} operands, and {name} takes {len(kinds)}")
        for kind, operand in zip(kinds, operands, strict=True):
            if not fits[kind](operand):
                raise ValueError(f"{place} cannot have {operand!r} as its {kind}")
        if name == "segment":
            targets, segment, sources = operands[0], program.segments[operands[1]], operands[2]
            if (len(sources), len(targets)) != (len(segment.inputs), len(segment.outputs)):
                raise ValueError(f"{place} does not fit the inputs and outputs of {segment.entry}")


def _positions(params: Any) -> list[Any]:
    if isinstance(params, tuple):
        return [position for part in params for position in _positions(part)]
    return [] if params is None else [params]


def _below(limit: int) -> Callable[[Any], bool]:
    return lambda x: type(x) is int and 0 <= x < limit


def _require_below(numbers: Iterable[Any], limit: int, what: str) -> None:
    for number in numbers:
        if not _below(limit)(number):
            raise ValueError(f"{what} is {number!r}, outside [0, {limit})")
