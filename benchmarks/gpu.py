"""Time Baton on a GPU beside `torch.compile` with Inductor's freezing, replayed as a CUDA graph.

Both get the same float16 model and an input on the device. A call lasts until its result is complete.
Without a GPU, `--compile-for 'cuda -arch=sm_90'` does all that comes before running.
"""

import argparse
import copy
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch._inductor.config

import baton
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.cuda.driver import device
from benchmarks.agreement import relative_error
from benchmarks.models import MODELS
from benchmarks.seeded import seeded
from benchmarks.timing import paired_ratio, play_rounds
from benchmarks.worker import time_calls

GOALS = {"resnet18:1": 1.0, "resnet50:1": 1.0, "bert:1": 1.0, "resnet50:32": 0.6, "bert:32": 0.6}
"""The least speed-up over PyTorch, for a model and a batch size."""

_ROUNDS = 12
_TOLERANCE = 1e-2
"""Or three times PyTorch's own error, since an untrained network can magnify rounding."""


class _OneTensor(torch.nn.Module):
    """BERT goes without its mask and pooler, with which PyTorch would launch twice as many kernels."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        model = self.model
        return (model(x) if x.is_floating_point() else model.encoder(model.embeddings(x)))[0]


class Case:
    """Each lives in a process of its own."""

    def __init__(self, label: str) -> None:
        name, batch = label.split(":")
        x = torch.from_numpy(next(iter(MODELS[name].inputs(int(batch)).values())))
        self.module, self.x = _OneTensor(seeded(name)).half(), x.half() if x.is_floating_point() else x
        self.exported = torch.export.export(self.module, (self.x,))

    def compile_ours(self, target: str) -> float:
        start = time.perf_counter()
        self.model = baton.compile(self.exported, target)
        return time.perf_counter() - start

    def compile_theirs(self) -> float:
        # As an option of `torch.compile`, Dynamo would not see it, and would pass the weights as inputs.
        torch._inductor.config.freezing = torch.backends.cudnn.benchmark = True
        self.x, start = self.x.cuda(), time.perf_counter()
        # A tensor of another rank keeps its layout.
        module = copy.deepcopy(self.module).cuda().to(memory_format=torch.channels_last)
        self.slot = self.x.clone(memory_format=torch.channels_last) if self.x.ndim == 4 else self.x.clone()
        self.compiled, self.graph = torch.compile(module), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.no_grad():
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(3):
                    self.compiled(self.slot)
            torch.cuda.synchronize()
            with torch.cuda.graph(self.graph):
                self.result = self.compiled(self.slot)
        return time.perf_counter() - start

    def run_theirs(self, x: torch.Tensor) -> torch.Tensor:
        self.slot.copy_(x)
        self.graph.replay()
        torch.cuda.synchronize()
        return self.result

    def errors(self) -> list[float]:
        """Baton's and PyTorch's, against the same weights in float32."""
        torch.backends.cudnn.allow_tf32 = False
        x = self.x.float() if self.x.is_floating_point() else self.x
        expected = copy.deepcopy(self.module).cuda().float()(x).cpu().numpy()
        self.model(self.x)  # The next call is a replay, as those that are timed are.
        results = torch.from_dlpack(self.model(self.x)), self.run_theirs(self.x)
        return [relative_error([y.float().cpu().numpy()], [expected]) for y in results]

    def times(self) -> tuple[float, float, float]:
        """Baton's seconds, PyTorch's, and the paired speed-up."""
        calls = [(self.model, DeviceArray.shared_with(self.x, "x")), (self.run_theirs, self.x)]
        ours, theirs = zip(*play_rounds([partial(time_calls, *call) for call in calls], _ROUNDS), strict=True)
        return median(ours), median(theirs), paired_ratio(theirs, ours)


_case: Case


def _open(label: str, caches: str) -> None:
    global _case
    folders = ("BATON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    os.environ.update({name: os.path.join(caches, name) for name in folders})
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    _case = Case(label)


def _ask(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_case, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="MODEL:BATCH", help=f"any of {', '.join(GOALS)}")
    parser.add_argument("--compile-for", metavar="TARGET", help="only compile, which needs no GPU")
    options = parser.parse_args()
    if unknown := set(options.cases).difference(GOALS):
        parser.error(f"there is no case {', '.join(unknown)}; choose from {', '.join(GOALS)}")
    if not options.compile_for:
        print(f"{device().name}, PyTorch {torch.__version__}", flush=True)
        if not torch.cuda.is_available():
            sys.exit("This PyTorch cannot use the GPU. Name another environment: make bench-gpu BIN=.../bin")

    with ExitStack() as stack:
        spawn, caches = (
            multiprocessing.get_context("spawn"),
            partial(TemporaryDirectory, ignore_cleanup_errors=True),
        )
        folders = {label: stack.enter_context(caches()) for label in options.cases or GOALS}
        workers = {label: stack.enter_context(ProcessPoolExecutor(1, spawn)) for label in folders}
        for opening in [worker.submit(_open, label, folders[label]) for label, worker in workers.items()]:
            opening.result()

        def ask(label: str, *request: Any) -> Any:
            return workers[label].submit(_ask, *request).result()

        for label in workers:
            seconds = ask(label, Case.compile_ours, options.compile_for or "cuda")
            print(f"{label:<12} Baton's cold compile {seconds:5.1f} s", flush=True)
        if options.compile_for:
            return
        # One after another, these alone would take five minutes.
        for label, compiling in {
            x: worker.submit(_ask, Case.compile_theirs) for x, worker in workers.items()
        }.items():
            print(
                f"{label:<12} PyTorch's cold compile {compiling.result():5.1f} s, beside the others",
                flush=True,
            )
        if not all([_report(label, partial(ask, label)) for label in workers]):  # noqa: C419
            sys.exit("An output is wrong.")


def _report(label: str, ask: Callable[..., Any]) -> bool:
    error, their_error = ask(Case.errors)
    line = f"{label:<12} error {error:.1e} (PyTorch's {their_error:.1e})"
    if not error <= max(_TOLERANCE, 3 * their_error):
        print(f"{line}  WRONG, so not timed", flush=True)
        return False
    ours, theirs, speedup = ask(Case.times)
    line += f"  Baton {ours * 1e3:.3f} ms  PyTorch {theirs * 1e3:.3f} ms  speed-up {speedup:.2f}"
    print(f"{line}  ({'meets' if speedup >= GOALS[label] else 'MISSES'} {GOALS[label]})", flush=True)
    return True


if __name__ == "__main__":
    try:
        main()
    except baton.DeviceError as error:
        sys.exit(f"error: {error}")
