"""`python -m baton.tvm [--cpu] script.py [arguments]` runs a script that was written for TVM."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from baton.base.errors import DeviceError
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
    try:
        runpy.run_path(str(script), run_name="__main__")
    except DeviceError as error:
        sys.exit(f"error: {error}")  # The script is not at fault, and the message has its line.
    except Exception as error:
        # As Python would report it, from the script's own frames on. Typer would swallow some kinds.
        trace = error.__traceback__ and error.__traceback__.tb_next
        while trace and trace.tb_frame.f_globals is vars(runpy):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


if __name__ == "__main__":
    _app(prog_name="python -m baton.tvm")
