"""The parts of an exported library's C that differ from model to model."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

import numpy as np

from baton.export.wiring import Origin, Wiring
from baton.runtime import abi, weights_file
from baton.runtime.limits import HIGHEST_RANK
from baton.runtime.pool import MOST_THREADS
from baton.runtime.program import CallLayout, Check, Program, Segment, TensorSpec
from baton.runtime.workspaces import CALLS_PER_PERIOD

_NO_SEGMENT = Segment("", (), (), (), abi.HEADER_WORDS, (), ())
_NEVER_CHOSEN = {"cx16", "neon"}
"""Features that make no difference to the instructions that Baton's code has."""


def source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def header(program: Program, name: str) -> str:
    entry = program.entries[0]
    listed = [
        f" *   {side}[{number}]  {_in_comment(spec)}"
        for side, specs in (("inputs", entry.inputs), ("outputs", entry.outputs))
        for number, spec in enumerate(specs)
    ]
    return Template(source("model.h.in")).substitute(
        name=name,
        NAME=name.upper(),
        tensors="\n".join(listed),
        inputs=len(entry.inputs),
        outputs=len(entry.outputs),
        highest_rank=HIGHEST_RANK,
    )


def example(program: Program, name: str) -> str:
    entry, fills = program.entries[0], []
    for number, spec in enumerate(entry.inputs):
        shape = [n if isinstance(n, int) else "n" for n in spec.shape]
        value = (
            "i % 2" if spec.dtype.kind in "biu" else "i % 17 / 8.0 - 1" if spec.dtype.itemsize > 2 else "0"
        )
        fills += [
            f"  // {_in_comment(spec)}",
            f"  inputs[{number}] = (baton_tensor){{.shape = {_braced(shape or [0])}}};",
            f"  FILL({number}, {_c_type(spec.dtype)}, {value});",
        ]
    shows = [f"  SHOW({number}, {_c_type(spec.dtype)});" for number, spec in enumerate(entry.outputs)]
    return Template(source("example.c.in")).substitute(
        name=name, NAME=name.upper(), fills="\n".join(fills), shows="\n".join(shows)
    )


def tables(program: Program, wiring: Wiring, name: str) -> str:
    """What library.c includes."""
    entry, segment = program.entries[0], wiring.segment or _NO_SEGMENT
    layout = CallLayout.of(segment.inputs, segment.outputs, len(segment.constants))
    start, symbols = weights_file.header_of(program.weights), _Symbols()
    described = [_spec(spec, symbols) for spec in (*entry.inputs, *entry.outputs)]
    checks = [segment.checks, *(step.checks for step in segment.steps)]
    numbers = {
        **{f"WORD_{word.name}": word.value for word in abi.Word},
        **{f"STATUS_{status.name}": status.value for status in abi.Status},
        **{f"AT_{part.upper()}": word for part, word in vars(layout).items()},
        "CONVENTION": abi.VERSION,
        "ALIGNMENT": abi.ALIGNMENT,
        "MOST_THREADS": MOST_THREADS,
        "CALLS_PER_PERIOD": CALLS_PER_PERIOD,
        "INPUTS": len(entry.inputs),
        "OUTPUTS": len(entry.outputs),
        "SYMBOLS": symbols.count,
        "OPERANDS": len(segment.inputs),
        "RESULTS": len(segment.outputs),
        "CONSTANTS": len(segment.constants),
        "WORDS": segment.words,
        "STEPS": len(segment.steps),
        "WEIGHTS_START": len(start),
        "FILE_BYTES": len(start) + len(program.weights),
        "FILE_CHECKSUM": zlib.adler32(program.weights.data, zlib.adler32(start)),
    }
    features = " ".join(f'X("{x}")' for x in program.code.features if x not in _NEVER_CHOSEN)
    lines = [
        f"#define PUBLIC(word) {name}_##word",
        f"#define EACH_FEATURE(X) {features}",
        *([f"#define SEGMENT {segment.entry}"] if wiring.segment else []),
        *(f"#define {key} INT64_C({value})" for key, value in numbers.items()),
        _array(f"const baton_spec {name}_inputs", described[: len(entry.inputs)]),
        _array(f"const baton_spec {name}_outputs", described[len(entry.inputs) :]),
        _array("static const int input_of_operand", wiring.operands),
        _array(
            "static const int output_of_result",
            [wiring.outputs.index(Origin("result", n)) for n in range(len(segment.outputs))],
        ),
        _array("static const struct origin origins", [_origin(x, program) for x in wiring.outputs]),
        _array("static const int64_t offsets", [program.constants[n].offset for n in segment.constants]),
        _array("static const struct check checks", [_check(x) for some in checks for x in some]),
        _array("static const int first_checks", np.cumsum([0, *map(len, checks)]).tolist()),
    ]
    return "\n".join(lines) + "\n"


class _Symbols:
    """A negative number for each symbolic extent."""

    def __init__(self) -> None:
        self.count = 0
        self._numbers: dict[str, int] = {}

    def number(self, extent: int | str) -> int:
        if isinstance(extent, int):
            return extent
        if extent == "?" or extent not in self._numbers:
            self.count += 1
            self._numbers[extent] = -self.count
        return self._numbers[extent]


def _spec(spec: TensorSpec, symbols: _Symbols) -> str:
    shape = f"(const int64_t[]){_braced([*map(symbols.number, spec.shape)] or [0])}"
    texts = map(_string, (spec.name, spec.dtype.name, str(spec)))
    return _braced([*texts, spec.dtype.itemsize, len(spec.shape), shape])


def _origin(origin: Origin, program: Program) -> str:
    at = program.constants[origin.number].offset if origin.kind == "constant" else origin.number
    return _braced([f"FROM_{origin.kind.upper()}", at])


def _check(check: Check) -> str:
    place = "".join(f"\n  {line}" for line in check.place)
    return _braced([_string(check.what), _string(place), int(check.is_index)])


def _array(declaration: str, items: Sequence[object]) -> str:
    """C has no empty arrays."""
    return f"{declaration}[{len(items) or 1}] = {_braced(items or [0])};"


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _string(text: str) -> str:
    plain = bytes(range(32, 127)).translate(None, b'"\\?')
    return '"' + "".join(chr(x) if x in plain else f"\\{x:03o}" for x in text.encode()) + '"'


def _in_comment(spec: TensorSpec) -> str:
    """A model's names must not be able to end the comment."""
    printable = "".join(x if x.isprintable() else " " for x in str(spec))
    return printable.replace("*/", "* /").replace("/*", "/ *")


def _c_type(dtype: np.dtype[np.generic]) -> str:
    others = {"bool": "uint8_t", "float32": "float", "float64": "double"}
    return others.get(dtype.name) or ("uint16_t" if "float" in dtype.name else f"{dtype.name}_t")
