"""The options that the commands share, and the model that they describe."""

from __future__ import annotations

import enum
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import baton
from baton.base.files import require_writable
from baton.base.formats import LISTED_SUFFIXES, is_source, refuse_foreign_format
from baton.base.overwrites import announce_input, protecting_inputs
from baton.runtime.pool import MOST_THREADS


class Fill(enum.Enum):
    RANDOM = "random"
    ZEROS = "zeros"
    ONES = "ones"


class Format(enum.Enum):
    BATON = "baton"
    C = "c"


class NarrowType(enum.Enum):
    AUTOCAST = "autocast"
    BF16 = "bf16"
    FP16 = "fp16"
    TF32 = "tf32"
    INT8 = "int8"


class WeightType(enum.Enum):
    INT8 = "int8"
    INT4 = "int4"


_SOURCES = f"an {LISTED_SUFFIXES} file"

SourcePath = Annotated[Path, typer.Argument(metavar="MODEL", help=f"The source: {_SOURCES}.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help=f"A saved model, or {_SOURCES}.")]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs", "-i", help="An .npz file by name, or an .npy file. By default they are made up."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Command = Callable[..., None]

_EXTENT = r"(?:0|[1-9]\d*)\b\s*,?\s*"  # Neither [1,000] nor [1,,3] can be taken for two extents.
_SHAPE = re.compile(rf"[\s,]*([^][]+?)\s*:\s*\[\s*((?:{_EXTENT})*)\]\s*")
_SIZE = re.compile(r"[\s,]*([^\s,][^:=]*?)\s*[:=]\s*(\d{1,18})\b\s*")


def examples(*lines: str) -> str:
    """The end of a command's help. The backspace keeps each line whole."""
    return "\n  ".join([f"\b\nExample{'s' * (len(lines) > 1)}:", *lines])


def parse_shapes(text: str | None) -> dict[str, list[int]]:
    if _SHAPE.sub("", text or ""):
        raise typer.BadParameter(
            f"expected shapes as in 'a:[1,3] b:[2]', not {text!r}", param_hint="--input-shapes"
        )
    shapes: dict[str, list[int]] = {}
    for name, extents in _SHAPE.findall(text or ""):
        if name in shapes:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--input-shapes")
        shapes[name] = list(map(int, re.findall(r"\d+", extents)))
    return shapes


def parse_sizes(text: str | None) -> dict[str, int]:
    pairs = _SIZE.findall(text or "")
    if _SIZE.sub("", text or "") or len(dict(pairs)) < len(pairs):
        problem = f"expected each extent once, as in 'batch:1 sequence:128', not {text!r}"
        raise typer.BadParameter(problem, param_hint="--typical")
    return {name: int(size) for name, size in pairs}


def parse_state(pairs: list[str] | None) -> dict[str, str]:
    state: dict[str, str] = {}
    for text in pairs or ():
        name, _, output = text.partition("=")
        if not (name and output):
            raise typer.BadParameter(
                f"expected IN=OUT, as in past=present, not {text!r}", param_hint="--state"
            )
        if name in state:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--state")
        state[name] = output
    return state


@dataclass(frozen=True)
class Settings:
    """How to compile a source. Each field is an option of the commands that are `with_settings`."""

    target: Annotated[
        str, typer.Option(help="cpu, cuda, reference, or as in 'llvm -mcpu=haswell' and 'cuda -arch=sm_90'.")
    ] = "cpu"
    opt_level: Annotated[
        int, typer.Option("--opt-level", "-O", min=0, max=3, help="0 compiles each operator alone.")
    ] = 3
    shapes: Annotated[
        str | None, typer.Option("--input-shapes", "--shapes", help="As in 'a:[1,3] b:[2]'.")
    ] = None
    typical: Annotated[
        str | None, typer.Option(help="The usual sizes of symbolic extents, as in 'batch:1 sequence:128'.")
    ] = None
    threads: Annotated[
        int | None, typer.Option(min=1, max=MOST_THREADS, help="By default, one for each core.")
    ] = None
    precision: Annotated[
        NarrowType | None, typer.Option(help="Let matrix products and convolutions multiply in this type.")
    ] = None
    weights: Annotated[
        WeightType | None, typer.Option(help="Quantise the weights of matrix products to this type.")
    ] = None
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="IN=OUT", help="An input that takes an output of the call before. Repeat for each."
        ),
    ] = None
    records: Annotated[
        Path | None, typer.Option("--tuning-records", help="A file that `baton tune` wrote.")
    ] = None
    dump: Annotated[
        Path | None,
        typer.Option("--dump-ir", metavar="DIR", help="Write the IR after every pass to this folder."),
    ] = None

    @property
    def keywords(self) -> dict[str, Any]:
        """Those that `baton.compile` and `baton.tune` share."""
        return {
            "target": self.target,
            "opt_level": self.opt_level,
            "shapes": parse_shapes(self.shapes),
            "typical": parse_sizes(self.typical),
            "threads": self.threads,
            "precision": self.precision and self.precision.value,
            "weights": self.weights and self.weights.value,
            "state": parse_state(self.state),
        }


def with_group(group: type, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Spread a command's parameter `settings` into one for each field of a dataclass. Typer has no groups."""
    fields = inspect.signature(group, eval_str=True).parameters
    shared = {name: x.replace(kind=x.KEYWORD_ONLY) for name, x in fields.items() if name not in but}

    def spread(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> None:
            settings = group(**{name: given.pop(name) for name in shared})
            command(**given, settings=settings)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [x for name in own for x in (shared.values() if name == "settings" else [own[name]])]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return gather

    return spread


def with_settings(*, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the options in `Settings`.

    The command then runs with its input files protected, and prints nothing into the midst of its output.
    """

    def protect(command: Command) -> Command:
        @functools.wraps(command)
        def protected(*, settings: Settings, **given: Any) -> None:
            with protecting_inputs(), ExitStack() as stack:
                for path in filter(None, [given["model"], given.get("inputs"), settings.records]):
                    announce_input(path)
                if _is_standard_output(given.get("output")):
                    stack.enter_context(redirect_stdout(sys.stderr))
                command(**given, settings=settings)

        return with_group(Settings, but)(protected)

    return protect


def _is_standard_output(output: Path | None) -> bool:
    try:
        return output is not None and not output.is_char_device() and output.samefile("/dev/stdout")
    except OSError:
        return False


def compiled(path: Path, settings: Settings) -> baton.Model:
    from baton.cli.progress import progress_bar  # Running a saved model never loads the compiler.
    from baton.debug.dump import Dump

    keywords = settings.keywords
    with progress_bar(path.name) as bar:
        observer = Dump(settings.dump, bar) if settings.dump else bar
        return baton.compile(path, **keywords, tuning=settings.records, observer=observer)


def require_source(path: Path) -> None:
    if path.suffix.lower() == ".baton":
        raise compiled_already(path, "MODEL")
    require_existing(path)


def require_existing(model: Path) -> None:
    """Call this before checking an output, whose default is in the model's folder and would get the blame."""
    try:
        model.stat()
    except OSError as error:
        raise baton.FormatError(f"cannot read {model}: {error.strerror}") from None


def compiled_already(path: Path, parameter: str) -> typer.BadParameter:
    return typer.BadParameter(f"{path} is compiled already; pass its source instead", param_hint=parameter)


def opened(path: Path, settings: Settings) -> baton.Model:
    if is_source(path):
        return compiled(path, settings)
    is_retargeted = (settings.target, settings.opt_level) != (Settings.target, Settings.opt_level)
    for name, is_given in {
        "--target or --opt-level": is_retargeted,
        "--precision": settings.precision,
        "--weights": settings.weights,
        "--state": settings.state,
        "--typical": settings.typical,
        "--tuning-records": settings.records,
        "--dump-ir": settings.dump,
    }.items():
        if is_given:
            raise compiled_already(path, name)
    with explaining_unreadable(path):
        return baton.load(path, settings.threads)


@contextmanager
def explaining_unreadable(path: Path) -> Iterator[None]:
    """If `path` turns out to be no saved model, give advice that suits the command line."""
    try:
        yield
    except baton.FormatError as error:
        if os.path.isdir(path) or "`baton.load`" in (error.hint or ""):  # That advice is for Python.
            refuse_foreign_format(path)
            error.hint = f"MODEL is what `baton compile` wrote, or {_SOURCES}"
        raise


def check_output(output: Path, is_folder: bool = False) -> None:
    """Before the work starts, so that a slip costs neither a file nor a long compilation."""
    if not is_folder:
        require_writable(output)
    if sources := list(filter(is_source, [output, Path(os.path.realpath(output))])):
        problem = f"cannot write {output}: the suffix {sources[0].suffix} is for a model's source"
    elif not os.path.isdir(output.parent):
        problem = f"cannot write {output}: there is no folder {output.parent}"
    elif is_folder and os.path.exists(output) and not output.is_dir():
        problem = f"cannot write {output}: it is not a folder"
    else:
        return
    raise baton.BatonError(problem, hint="choose another with -o")
