"""`baton check`."""

from __future__ import annotations

import json
import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import baton
from baton.base.errors import did_you_mean
from baton.base.overwrites import announce_input
from baton.cli import arrays, options
from baton.cli.options import AsJson, Inputs, Settings

EXAMPLES = options.examples(
    "baton check resnet18.onnx", "baton check resnet18.onnx --pass passes.py:pool_first"
)


@options.with_settings(but=["dump"])
def check(
    model: options.SourcePath,
    inputs: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The script for a fault. By default, a temporary file."),
    ] = None,
    passes: Annotated[
        list[str] | None,
        typer.Option("--pass", metavar="FILE:NAME", help="A pass of your own, to run first."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="The time to spend on shrinking a fault.")] = 120,
    *,
    settings: Settings,
    as_json: AsJson = False,
) -> None:
    """Compare a compiled model with the reference.

    On a fault, name the step to blame, shrink the graph, write a script that shows it, and exit with 1.
    """
    options.require_source(model)
    if output:
        options.check_output(output)
    keywords = settings.keywords
    keywords |= {
        "tuning": settings.records,
        "passes": list(map(_users_pass, passes or ())),
        "seconds": seconds,
    }
    stored = arrays.InputFile(inputs) if inputs else None
    report = baton.check(model, stored, script=output or True, **keywords)
    facts = {name: value for name, value in vars(report).items() if name != "reduced_inputs"}
    print(json.dumps({"ok": report.ok, **facts}, default=str) if as_json else report)
    raise typer.Exit(0 if report.ok else 1)


def _users_pass(text: str) -> Any:
    file, _, name = text.rpartition(":")
    if not file or not name:
        raise typer.BadParameter(
            f"expected FILE:NAME, as in passes.py:fold, not {text!r}", param_hint="--pass"
        )
    if not Path(file).is_file():
        raise baton.BatonError(f"there is no file {file}")
    # As for any script, so that it finds its neighbours.
    sys.path.insert(0, str(Path(file).resolve().parent))
    announce_input(file)
    known = set(sys.modules)
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise baton.BatonError(f"cannot run {file}: {type(error).__name__}: {error}") from None
    for module in sys.modules.keys() - known:
        if neighbour := getattr(sys.modules[module], "__file__", None):
            announce_input(neighbour)
    if name not in names:
        raise baton.BatonError(f"{file} does not define {name!r}", hint=did_you_mean(name, names))
    if not callable(names[name]):
        raise baton.BatonError(f"{name!r} in {file} is not a function from module to module")
    return names[name]
