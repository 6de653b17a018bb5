"""Follow a model's routine, to see whether it is one native call and where each tensor comes from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

from baton.base.errors import UnsupportedError
from baton.runtime import callbacks
from baton.runtime.arguments import leaves, nested
from baton.runtime.program import Program, Segment

_HINT = "save it as a .baton file, and run it from Python"


class Origin(NamedTuple):
    kind: Literal["input", "constant", "result", "output"]
    number: int


@dataclass(frozen=True)
class _Tensor:
    """A leaf among the tuples in the registers."""

    origin: Origin


@dataclass(frozen=True)
class Wiring:
    segment: Segment | None
    """None if nothing is computed."""
    operands: list[int]
    """The model's input for each of the segment's."""
    outputs: list[Origin]
    """A result that is returned again is a copy of the earlier output."""


def wiring_of(program: Program) -> Wiring:
    _require_straight_line(program)
    entry = program.entries[0]
    inputs: Any = [_Tensor(Origin("input", number)) for number in range(len(entry.inputs))]
    r: dict[int, Any] = dict(enumerate(nested(entry.params, inputs), 1))
    segment, operands, outputs = None, [], []
    for instruction in program.routines[entry.routine].code:
        match instruction:
            case "segment", targets, number, sources if segment is None:
                segment, operands = program.segments[number], [r[i].origin.number for i in sources]
                r |= {target: _Tensor(Origin("result", i)) for i, target in enumerate(targets)}
            case "constant", target, number:
                r[target] = _Tensor(Origin("constant", number))
            case "tuple", target, sources:
                r[target] = tuple([r[i] for i in sources])
            case "field", target, source, number:
                r[target] = r[source][number]
            case "return", source:
                outputs = [tensor.origin for tensor in leaves(r[source])]
            case ("nothing",):
                pass
            case name, *_:
                _refuse(f"a step that needs the virtual machine ({name})")
    for position, origin in enumerate(outputs):
        if origin.kind == "result" and (first := outputs.index(origin)) < position:
            outputs[position] = Origin("output", first)
    return Wiring(segment, operands, outputs)


def _require_straight_line(program: Program) -> None:
    callbacks.require_absent(program.code.objects, "exported to C")
    code = [instruction for routine in program.routines for instruction in routine.code]
    # Every branch ends in a `fail` that says where it was written, and every loop has a branch.
    for name, what in [
        ("fail", "control flow"),
        ("extents", "an extent that depends on data"),
        ("container", "a sequence or an optional"),
    ]:
        for instruction in code:
            if instruction[0] == name:
                _refuse(what, instruction[-1])
    entry = program.entries[0]
    for spec in (*entry.inputs, *entry.outputs):
        if spec.is_sequence or spec.is_optional:
            _refuse("a sequence or an optional", (str(spec),))
    if len(program.routines) > 1:
        _refuse(f"control flow: it calls the function {program.routines[1].name!r}")


def _refuse(what: str, place: tuple[str, ...] = ()) -> NoReturn:
    raise UnsupportedError(f"cannot export to C a model with {what}", notes=place, hint=_HINT)
