"""Architectures that Baton was not developed against, by each way in from PyTorch.

    python -m benchmarks.architectures [NAME ...] [--routes ROUTE ...] [--dynamic] [--train]

Each is built small from its configuration in `transformers`, with seeded weights. Its compiled outputs must
be within 1e-4 of the largest of eager PyTorch's. With `--dynamic`, the batch and the length of text are
symbolic, and the model runs at other sizes than it was traced at. The ONNX files are left in
build/models/architectures.

With `--train`, a loss and each parameter's gradient are compared instead, through `torch.compile`. Dropout is
off, and batch norms use the batch's statistics.
"""

import argparse
import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import torch
import transformers

import baton
from baton.api.torch_backend import backend
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.attention import AttentionCounter
from benchmarks.engines import OnnxRuntime
from benchmarks.models import EXPORTS
from benchmarks.small_models import ARCHITECTURES
from benchmarks.trial import Trial


class NotExported(Exception):
    """PyTorch's own exporter gave up or went wrong, so there is nothing right for Baton to compile."""


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    except Exception as error:
        raise NotExported(f"PyTorch cannot export it ({summary(error.__cause__ or error)})") from error


@contextlib.contextmanager
def wholly_compiled(trial: Trial, counter: AttentionCounter) -> Iterator[Callable]:
    """Give the model through `torch.compile`, and fail if PyTorch runs a graph or an operator of it."""
    graphs = []

    def counting(module: torch.fx.GraphModule, examples: list) -> Callable:
        graphs.append(None)
        try:
            compiled = backend(module, examples, options={"observer": counter})
        except torch._dynamo.exc.RestartAnalysis:  # PyTorch traces again, with its floats as constants.
            graphs.pop()
            raise
        graphs[-1] = compiled
        return compiled

    torch.compiler.reset()
    # After a graph break a layer is traced for each of its shapes, and beyond this limit it is run eagerly.
    with warnings.catch_warnings(), torch._dynamo.config.patch(recompile_limit=64):
        warnings.filterwarnings("error", "PyTorch runs")
        yield torch.compile(trial, backend=counting, dynamic=trial.is_dynamic)
    # PyTorch swallows some of a back end's errors and runs eagerly, which would pass for agreement.
    if not graphs or None in graphs:
        raise RuntimeError("PyTorch ran part of the model without Baton")


def through_torch_compile(trial: Trial, counter: AttentionCounter) -> float:
    with wholly_compiled(trial, counter) as model:
        return relative_error([x.numpy() for x in model(*trial.given.values())], trial.expected)


@torch.enable_grad()
def through_training(trial: Trial, counter: AttentionCounter) -> float:
    def loss_and_gradients(model: Callable) -> list[np.ndarray]:
        outputs = model(*trial.given.values())
        torch.manual_seed(0)
        loss = sum(torch.nn.functional.mse_loss(y, torch.randn(y.shape)) for y in outputs)
        weights = [x for x in trial.parameters() if x.requires_grad and x.numel()]
        return [
            x.detach().numpy() for x in (loss, *torch.autograd.grad(loss, weights, materialize_grads=True))
        ]

    for module in trial.modules():
        module.training = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    expected = loss_and_gradients(trial)
    with wholly_compiled(trial, counter) as model:
        actual = loss_and_gradients(model)
    # Some gradients are nothing but rounding error, such as that of the bias of attention's keys.
    least = max(np.abs(x).max() for x in expected[1:]) / 100
    return relative_error(actual, expected, least)


def through_torch_export(trial: Trial, counter: AttentionCounter) -> float:
    with exporting():
        program = torch.export.export(trial, trial.examples, dynamic_shapes=trial.dynamic_shapes)
    return relative_error(
        baton.compile(program, observer=counter).run_in_order([*trial.given.values()]), trial.expected
    )


def through_onnx(trial: Trial, counter: AttentionCounter, exporter: str) -> float:
    path = EXPORTS / "architectures" / f"{trial.name}-{exporter}{'-dynamic' * trial.is_dynamic}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    symbolic = (
        {"dynamic_shapes": trial.dynamic_shapes} if exporter == "dynamo" else {"dynamic_axes": trial.axes}
    )
    with exporting():
        torch.onnx.export(
            trial,
            trial.examples,
            path,
            input_names=list(trial.given),
            dynamo=exporter == "dynamo",
            **symbolic,
        )
    used = {x.name for x in onnx.load(path).graph.input}
    inputs = {name: x.numpy() for name, x in trial.given.items() if name in used}

    def require_a_sound_file() -> None:
        """A file is the exporter's fault only if ONNX Runtime cannot get PyTorch's answer from it either."""
        try:
            error = relative_error(OnnxRuntime(1).load(path)(inputs), trial.expected)
        except Exception as refusal:
            raise NotExported(f"ONNX Runtime refuses the export too ({summary(refusal)})") from refusal
        if not error <= TOLERANCE:
            raise NotExported(f"the export is wrong in ONNX Runtime too, by {error:.1e}")

    try:
        error = relative_error([*baton.compile(path, observer=counter).run(inputs).values()], trial.expected)
    except baton.BatonError as fault:
        if not isinstance(fault, baton.InternalError):
            require_a_sound_file()
        raise
    if not error <= TOLERANCE:
        require_a_sound_file()
    return error


ROUTES = {
    "torch.compile": through_torch_compile,
    "torch.export": through_torch_export,
    "onnx-dynamo": partial(through_onnx, exporter="dynamo"),
    "onnx-script": partial(through_onnx, exporter="script"),
    "training": through_training,
}


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


@torch.no_grad()
def run(name: str, route: str, is_dynamic: bool) -> tuple[bool, str]:
    """Whether Baton is without fault, and what happened."""
    counter = AttentionCounter()
    try:
        error = ROUTES[route](Trial(name, is_dynamic), counter)
    except NotExported as reason:
        return True, str(reason)
    except Exception as fault:
        return False, f"FAILED {summary(fault)}"
    return error <= TOLERANCE, f"{error:.1e}{'' if error <= TOLERANCE else ' FAILED'}  {counter}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=[x for x in ROUTES if x != "training"])
    parser.add_argument(
        "--train", dest="routes", action="store_const", const=["training"], help="compare gradients"
    )
    parser.add_argument("--dynamic", action="store_true", help="leave the batch and the length symbolic")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ARCHITECTURES):
        parser.error(f"there is no architecture {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    transformers.logging.set_verbosity_error()
    # When an export fails this prints the whole graph, and the exporter undoes the setting that stops it.
    torch._C._jit_onnx_log = lambda *_: None
    failures = 0
    for name in arguments.names or ARCHITECTURES:
        for route in arguments.routes:
            passed, outcome = run(name, route, arguments.dynamic)
            failures += not passed
            print(f"{name:<16} {route:<14} {outcome}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
