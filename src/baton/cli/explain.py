"""`baton explain`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

import baton
from baton.cli import arrays, options
from baton.cli.options import AsJson, Inputs, Settings

EXAMPLES = options.examples("baton explain resnet18.onnx -o report.html")


@options.with_settings(but=["dump"])
def explain(
    model: options.SourcePath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, MODEL with the suffix .html.")
    ] = None,
    inputs: Inputs = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for; 0 runs nothing.")] = 2.0,
    *,
    settings: Settings,
    as_json: AsJson = False,
) -> None:
    """Write a page that shows where a model's time goes.

    It has the graph, each kernel's time, schedule and code, what each pass changed, and the memory plan.
    """
    from rich.console import Console

    options.require_source(model)
    output = output or model.parent / f"{model.stem}.html"
    options.check_output(output)
    keywords = settings.keywords
    stored = arrays.InputFile(inputs) if inputs else None
    # It is drawn once a second only, so that it does not disturb the times.
    with Console(stderr=True).status("compiling and measuring", refresh_per_second=1):
        baton.explain(model, output, inputs=stored, seconds=seconds, tuning=settings.records, **keywords)
    print(json.dumps({"output": str(output)}) if as_json else f"wrote {output}")
