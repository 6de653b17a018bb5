"""Time Baton on a GPU beside `torch.compile` with Inductor's freezing, replayed as a CUDA graph.

Both get the same float16 model. A call takes a PyTorch tensor on the device and lasts until its result is a
complete one, so Baton's time includes crossing DLPack both ways.
Without a GPU, `--compile-for 'cuda -arch=sm_90'` does all that comes before running.
"""

import argparse
import copy
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch._inductor.config

import baton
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

    def run_ours(self, x: torch.Tensor) -> torch.Tensor:
        return torch.from_dlpack(self.model(x))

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
        self.run_ours(self.x)  # The next call is a replay, as those that are timed are.
        results = self.run_ours(self.x), self.run_theirs(self.x)
        return [relative_error([y.float().cpu().numpy()], [expected]) for y in results]

    def times(self) -> tuple[float, float, float]:
        """Baton's seconds, PyTorch's, and the paired speed-up."""
        turns = [partial(time_calls, run, self.x) for run in (self.run_ours, self.run_theirs)]
        ours, theirs = zip(*play_rounds(turns, _ROUNDS), strict=True)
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


class _Cases:
    """The cases' processes. One that fails, even by losing the GPU, leaves the others to go on."""

    def __init__(self, labels: list[str], stack: ExitStack) -> None:
        spawn = multiprocessing.get_context("spawn")
        folders = {x: stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)) for x in labels}
        self._workers = {x: stack.enter_context(ProcessPoolExecutor(1, spawn)) for x in labels}
        for label, opening in {x: self._workers[x].submit(_open, x, folders[x]) for x in labels}.items():
            with self.dropping_if_it_fails(label):
                opening.result()

    def left(self) -> list[str]:
        return list(self._workers)

    def ask(self, label: str, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._workers[label].submit(_ask, method, *arguments)

    @contextmanager
    def dropping_if_it_fails(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            print(f"{label:<12} FAILED\n{traceback.format_exc()}", flush=True)
            self._workers.pop(label).shutdown()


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
            sys.exit("This PyTorch cannot use the GPU. Run this with a Python that has a PyTorch for CUDA.")

    with ExitStack() as stack:
        cases = _Cases(labels := list(dict.fromkeys(options.cases or GOALS)), stack)
        for label in cases.left():
            with cases.dropping_if_it_fails(label):
                seconds = cases.ask(label, Case.compile_ours, options.compile_for or "cuda").result()
                print(f"{label:<12} Baton's cold compile {seconds:5.1f} s", flush=True)
        is_right = True
        if not options.compile_for:
            # One after another, these alone would take five minutes.
            for label, compiling in {x: cases.ask(x, Case.compile_theirs) for x in cases.left()}.items():
                with cases.dropping_if_it_fails(label):
                    seconds = compiling.result()
                    print(
                        f"{label:<12} PyTorch's cold compile {seconds:5.1f} s, beside the others", flush=True
                    )
            for label in cases.left():
                with cases.dropping_if_it_fails(label):
                    is_right &= _report(label, partial(cases.ask, label))
        if not is_right or cases.left() != labels:
            sys.exit("A case failed, or its output is wrong.")


def _report(label: str, ask: Callable[..., Future[Any]]) -> bool:
    error, their_error = ask(Case.errors).result()
    line = f"{label:<12} error {error:.1e} (PyTorch's {their_error:.1e})"
    if not error <= max(_TOLERANCE, 3 * their_error):
        print(f"{line}  WRONG, so not timed", flush=True)
        return False
    ours, theirs, speedup = ask(Case.times).result()
    line += f"  Baton {ours * 1e3:.3f} ms  PyTorch {theirs * 1e3:.3f} ms  speed-up {speedup:.2f}"
    print(f"{line}  ({'meets' if speedup >= GOALS[label] else 'MISSES'} {GOALS[label]})", flush=True)
    return True


if __name__ == "__main__":
    try:
        main()
    except baton.DeviceError as error:
        sys.exit(f"error: {error}")
