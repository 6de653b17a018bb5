"""The options that the commands share, and the model that they describe."""

from __future__ import annotations

import enum
import re
from pathlib import Path
from typing import Annotated

import typer

import baton
from baton.runtime.pool import MOST_THREADS


class Fill(enum.Enum):
    RANDOM = "random"
    ZEROS = "zeros"
    ONES = "ones"


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model's file, or a saved .baton file.")]
Inputs = Annotated[Path | None, typer.Option("--inputs", "-i", help="An .npz file by name, or an .npy file.")]
Target = Annotated[str, typer.Option(help="cpu, reference, or a string such as 'llvm -mcpu=haswell'.")]
Level = Annotated[
    int, typer.Option("--opt-level", "-O", min=0, max=3, help="0 compiles each operator alone.")
]
Shapes = Annotated[str | None, typer.Option("--input-shapes", "--shapes", help="As in 'a:[1,3] b:[2]'.")]
Threads = Annotated[int | None, typer.Option(min=1, max=MOST_THREADS, help="By default, one for each core.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

DEFAULT_TARGET, DEFAULT_LEVEL = "cpu", 3

_SHAPE = re.compile(r"[\s,]*([^][]+?)\s*:\s*\[([\d,\s]*)\]\s*")


def parse_shapes(text: str | None) -> dict[str, list[int]]:
    if _SHAPE.sub("", text or ""):
        raise typer.BadParameter(
            f"expected shapes as in 'a:[1,3] b:[2]', not {text!r}", param_hint="--input-shapes"
        )
    return {name: list(map(int, re.findall(r"\d+", extents))) for name, extents in _SHAPE.findall(text or "")}


def compiled(path: Path, target: str, level: int, shapes: str | None, threads: int | None) -> baton.Model:
    from baton.cli.progress import progress_bar  # Running a saved model never loads the compiler.

    fixed = parse_shapes(shapes)
    with progress_bar(path.name) as observer:
        return baton.compile(path, target, opt_level=level, shapes=fixed, threads=threads, observer=observer)


def is_source(path: Path) -> bool:
    """A model may be saved under any other name, so it is the sources that are known by their suffixes."""
    return path.suffix.lower() in (".onnx", ".onnxtxt", ".pt2", ".relay")


def opened(path: Path, target: str, level: int, shapes: str | None, threads: int | None) -> baton.Model:
    if is_source(path):
        return compiled(path, target, level, shapes, threads)
    if (target, level) != (DEFAULT_TARGET, DEFAULT_LEVEL):
        raise typer.BadParameter(
            f"{path} is compiled already; pass its source instead", param_hint="--target or --opt-level"
        )
    return baton.load(path, threads)
