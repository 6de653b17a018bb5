"""`python -m baton.tvm [--cpu] script.py [arguments]` runs a script that was written for TVM."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from baton.tvm import install
from baton.tvm.runtime.devices import use_cpu_for_gpus

_app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@_app.command(context_settings={"allow_interspersed_args": False, "allow_extra_args": True})
def _parse(
    context: typer.Context,
    script: Annotated[Path, typer.Argument(exists=True, help="The script. What follows it is its own.")],
    cpu: Annotated[bool, typer.Option("--cpu", help="Every GPU target and device means the CPU.")] = False,
) -> None:
    """Run a script with Baton in the place of `tvm` and `topi`."""
    install()
    use_cpu_for_gpus(cpu)
    sys.argv[:] = [str(script), *context.args]
    sys.path[0] = str(script.resolve().parent)
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    _app(prog_name="python -m baton.tvm")
