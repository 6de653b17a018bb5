"""The commands. Each exits 0, or 1 with a message if the model or input is at fault, or 2 on wrong usage."""

from __future__ import annotations

import errno
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import baton
from baton.base.files import is_stream
from baton.base.formats import is_source
from baton.base.interrupts import is_work_abandoned
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.cli import arrays, check, explain, info, kernels, language, options
from baton.cli.options import (
    AsJson,
    Fill,
    Format,
    Inputs,
    ModelPath,
    Settings,
)
from baton.cli.summary import compiled_summary, lines_of, report, tensor_facts
from baton.runtime.arguments import checked_arrays, in_order
from baton.runtime.model import NativeModel
from baton.runtime.profile import with_fixed_seed

_WARM_UP_SECONDS = 0.2
_INTERRUPTED = 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=options.examples("baton run resnet18.onnx --print-time", "baton compile --help"),
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"baton {baton.__version__}")
        raise typer.Exit


@app.callback()
def common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile tensor programs to native code, and run them."""


@app.command(
    epilog=options.examples(
        "baton compile resnet18.onnx -o resnet18.baton",
        "baton compile resnet18.onnx --input-shapes 'image:[1,3,224,224]'",
        "baton compile resnet18.onnx --format c -o resnet18-c",
    )
)
@options.with_settings()
def compile(
    model: options.SourcePath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="By default, MODEL with the suffix .baton, or a folder MODEL-c."),
    ] = None,
    kind: Annotated[
        Format,
        typer.Option("--format", "-f", help="c writes a folder: a library, a header, weights, an example."),
    ] = Format.BATON,
    *,
    settings: Settings,
    as_json: AsJson = False,
) -> None:
    """Compile a model and save it.

    With --format c, MODEL may also be a saved model.
    """
    output = output or model.parent / (model.stem + ("-c" if kind is Format.C else ".baton"))
    if kind is Format.BATON:
        options.require_source(model)
        if output.suffix.lower() in (".so", ".dylib", ".dll"):
            raise typer.BadParameter("for a shared library, use --format c with a folder", param_hint="-o")
    options.require_existing(model)
    options.check_output(output, is_folder=kind is Format.C)
    start = time.perf_counter()
    if kind is Format.C and settings.shapes and not is_source(model):
        raise options.compiled_already(model, "--input-shapes")
    if kind is Format.C:
        baton.export_c(compiled := options.opened(model, settings), output, model.stem)
    else:
        (compiled := options.compiled(model, settings)).save(output)
    seconds = time.perf_counter() - start
    facts, rows = compiled_summary(compiled, settings if is_source(model) else None)
    lines = [f"wrote {output} in {seconds:.1f} s", *lines_of(rows)]
    report({"output": str(output), "seconds": seconds, **facts}, lines, as_json)


@app.command(epilog=options.examples("baton run resnet18.baton --inputs in.npz -o out.npz"))
@options.with_settings()
def run(
    model: ModelPath,
    inputs: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "--outputs", "-o", help="An .npz file, or an .npy file for one."),
    ] = None,
    fill: Annotated[
        Fill, typer.Option("--fill-mode", help="The inputs' values, if no file is given.")
    ] = Fill.RANDOM,
    print_time: Annotated[bool, typer.Option("--print-time", help="Also time the model.")] = False,
    *,
    settings: Settings,
    as_json: AsJson = False,
) -> None:
    """Run a model, compiling it first unless it is a saved one."""
    if output:
        options.require_existing(model)
        options.check_output(output)
        if output.suffix.lower() not in (".npz", ".npy") and not is_stream(output):
            raise typer.BadParameter(f"expected an .npz or .npy file, not {output}", param_hint="-o")
    stored = arrays.InputFile(inputs) if inputs else None
    opened = options.opened(model, settings)
    arrays.require_tensors(opened.outputs)
    given = arrays.inputs_for(opened, stored, settings, fill)
    if stored is None and not settings.shapes:  # A state then starts as in a new session.
        given = {name: x for name, x in given.items() if name not in opened.state}
    results = opened.run(given)
    if output:
        arrays.save(output, results)
    facts: dict[str, Any] = {"outputs": {name: tensor_facts(x) for name, x in results.items()}}
    lines = [f"{name}: {x.dtype}{list(x.shape)} {arrays.glimpse(x)}" for name, x in results.items()]
    if print_time:
        facts |= _timed(opened, given, 1.0)
        lines += _timing_lines(facts)
    report(facts, lines, as_json)


@app.command(
    epilog=options.examples("baton bench resnet18.onnx --threads 2", "baton bench resnet18.baton --profile")
)
@options.with_settings()
def bench(
    model: ModelPath,
    inputs: Inputs = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep running it.")] = 2.0,
    profile: Annotated[bool, typer.Option("--profile", help="Also rank its kernels by time.")] = False,
    *,
    settings: Settings,
    as_json: AsJson = False,
) -> None:
    """Measure a model's latency."""
    stored = arrays.InputFile(inputs) if inputs else None
    opened = options.opened(model, settings)
    given = arrays.inputs_for(opened, stored, settings, Fill.RANDOM)
    facts = _timed(opened, given, seconds)
    lines = _timing_lines(facts)
    symbols = [name for name in _symbols_in(opened) if name not in settings.keywords["typical"]]
    if stored is None and not settings.shapes and symbols:
        lines.append(f"{', '.join(symbols)} taken as 1; choose sizes with --input-shapes or --inputs")
    if profile:
        facts["kernels"] = kernels.ranked(opened, given, seconds)
        lines += ["", *kernels.table(facts["kernels"])]
    report(facts, lines, as_json)


app.command(epilog=info.EXAMPLES)(info.info)
app.command(epilog=check.EXAMPLES)(check.check)
app.command(epilog=explain.EXAMPLES)(explain.explain)
app.command(epilog=language.CHAT_EXAMPLES)(language.chat)
app.command(epilog=language.GENERATE_EXAMPLES)(language.generate)


@app.command(epilog=options.examples("baton tune resnet18.onnx -o records.jsonl --seconds 300"))
@options.with_settings(but=["records", "dump"])
def tune(
    model: options.SourcePath,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The records to add to. By default, MODEL with the suffix .jsonl."
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="The time budget.")] = 300,
    trials: Annotated[int | None, typer.Option(min=0, help="Stop after so many candidates.")] = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds after which a candidate has hung.")] = 30,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Measure on this Dask cluster.")
    ] = None,
    inputs: Inputs = None,
    *,
    settings: Settings,
    as_json: AsJson = False,
) -> None:
    """Measure plans for a model's kernels, for --tuning-records. Run it again to resume."""
    from baton.cli.tuning import summary, tuning_progress

    output = output or model.parent / f"{model.stem}.jsonl"
    options.require_source(model)
    options.check_output(output)
    keywords = settings.keywords
    keywords |= {"seconds": seconds, "trials": trials, "timeout": timeout, "scheduler": scheduler}
    stored = arrays.InputFile(inputs) if inputs else None
    with tuning_progress(seconds, output) as progress:
        outcome = baton.tune(model, output, inputs=stored, progress=progress, **keywords)
    facts = {name: value for name, value in vars(outcome).items() if name not in ("stage", "latest")}
    report({"output": str(output), **facts}, summary(outcome, output), as_json)


def _timed(model: baton.Model, inputs: dict[str, Any], seconds: float) -> dict[str, Any]:
    """A model for a GPU is timed with its tensors there, and one with state by repeating one step."""
    described = {spec.name: tensor_facts(inputs[spec.name]) for spec in model.inputs if spec.name in inputs}
    model, inputs = model.compiled_call(with_fixed_seed(model, inputs))
    if isinstance(model, NativeModel) and not model.device.is_host:
        specs = model.program.entries[0].inputs
        checked = checked_arrays(specs, in_order([spec.name for spec in specs], (), inputs))
        inputs = {spec.name: model.device.place(x) for spec, x in zip(specs, checked, strict=True)}
    for duration in (min(_WARM_UP_SECONDS, seconds), seconds):
        stamps = [time.perf_counter()]
        while len(stamps) < 2 or stamps[-1] - stamps[0] < duration:
            model.run(inputs)
            stamps.append(time.perf_counter())
    best, median, slow = np.percentile(np.diff(stamps) * 1e3, [0, 50, 90])
    return {
        "inputs": described,
        "runs": len(stamps) - 1,
        "median_ms": median,
        "best_ms": best,
        "p90_ms": slow,
    }


def _timing_lines(facts: dict[str, Any]) -> list[str]:
    median, best, slow = (f"{facts[name]:.4g} ms" for name in ("median_ms", "best_ms", "p90_ms"))
    shapes = ", ".join(f"{name}: {x['dtype']}{list(x['shape'])}" for name, x in facts["inputs"].items())
    return [
        f"median {median}, best {best}, 90th percentile {slow}, over {facts['runs']} runs",
        f"timed on {shapes or 'no inputs'}",
    ]


def _symbols_in(model: baton.Model) -> list[str]:
    return list({n: None for spec in model.inputs for n in spec.shape if isinstance(n, str)})


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with reporting_lack_of_memory():
            app(prog_name="baton")
    except baton.BatonError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        print(f"error: cannot write the output: {error.strerror}", file=sys.stderr)
        os._exit(1)  # Python would try to flush the output again.
    finally:
        if is_work_abandoned():
            os._exit(_INTERRUPTED)
