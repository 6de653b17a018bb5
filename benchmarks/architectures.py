"""Architectures that Baton was not developed against, by each way in from PyTorch.

    python -m benchmarks.architectures [NAME ...] [--routes torch.compile onnx-dynamo onnx-script]

Each is built small from its configuration in `transformers`, with seeded weights. Its compiled outputs must
be within 1e-4 of the largest of eager PyTorch's.
"""

import argparse
import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers

import baton
from baton.api.torch_backend import backend
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.small_models import ARCHITECTURES, Trial


class NotExported(Exception):
    """PyTorch's own exporter gave up, so there is nothing for Baton to compile."""


def through_torch_compile(trial: Trial) -> list[np.ndarray]:
    graphs = []

    def counting(module: torch.fx.GraphModule, examples: list) -> Callable:
        graphs.append(None)
        compiled = backend(module, examples)
        graphs[-1] = compiled
        return compiled

    torch.compiler.reset()
    outputs = torch.compile(trial, backend=counting)(*trial.inputs)
    # PyTorch swallows some of a back end's errors and runs eagerly, which would pass for agreement.
    if not graphs or None in graphs:
        raise RuntimeError("PyTorch ran part of the model without Baton")
    return [x.numpy() for x in outputs]


def through_onnx(trial: Trial, dynamo: bool) -> list[np.ndarray]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                torch.onnx.export(trial, trial.inputs, path, input_names=trial.names, dynamo=dynamo)
        except Exception as error:
            raise NotExported(summary(error.__cause__ or error)) from error
        model = baton.compile(path)
    given = dict(zip(trial.names, trial.inputs, strict=True))
    return list(model.run({spec.name: given[spec.name] for spec in model.inputs}).values())


ROUTES = {
    "torch.compile": through_torch_compile,
    "onnx-dynamo": lambda trial: through_onnx(trial, dynamo=True),
    "onnx-script": lambda trial: through_onnx(trial, dynamo=False),
}


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


@torch.no_grad()
def run(name: str, route: str) -> tuple[bool, str]:
    """Whether Baton is without fault, and what happened."""
    trial = Trial(ARCHITECTURES[name])
    expected = [x.numpy() for x in trial(*trial.inputs)]
    try:
        error = relative_error(ROUTES[route](trial), expected)
    except NotExported as reason:
        return True, f"PyTorch cannot export it ({reason})"
    except Exception as fault:
        return False, f"FAILED {summary(fault)}"
    return error <= TOLERANCE, f"{error:.1e}" + ("" if error <= TOLERANCE else " FAILED")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ARCHITECTURES):
        parser.error(f"there is no architecture {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    transformers.logging.set_verbosity_error()
    torch._C._jit_set_onnx_log_enabled(False)  # It prints the whole graph when an export fails.
    failures = 0
    for name in arguments.names or ARCHITECTURES:
        for route in arguments.routes:
            passed, outcome = run(name, route)
            failures += not passed
            print(f"{name:<16} {route:<14} {outcome}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
