"""Time pretrained models through `torch.compile`, beside eager PyTorch and Inductor with freezing."""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks.models import MODELS, image, pretrained, tokens

THREADS = 2
_TURN = 0.2
"""Seconds. The engines share PyTorch's threads, so they can take turns in one process."""


@dataclass(frozen=True)
class Case:
    build: Callable
    inputs: Callable
    trains: bool = False
    autocast: bool = False


_CLASSIFIER = partial(pretrained, "AutoModelForSequenceClassification", "distilbert/distilbert-base-uncased")
CASES = {
    "minilm-16": Case(MODELS["minilm"].build, partial(tokens, 16)),
    "bert-128": Case(MODELS["bert"].build, partial(tokens, 128)),
    "minilm-128-autocast": Case(MODELS["minilm"].build, partial(tokens, 128), autocast=True),
    "resnet18": Case(MODELS["resnet18"].build, image),
    "distilbert-training": Case(_CLASSIFIER, partial(tokens, 128, 4), trains=True),
    "resnet18-training": Case(MODELS["resnet18"].build, partial(image, 8), trains=True),
}


def step(case: Case, module, run, inputs) -> torch.Tensor:
    """Run inference, or a forward and a backward pass."""
    with torch.set_grad_enabled(case.trains), torch.autocast("cpu", enabled=case.autocast):
        result = run(**inputs)[0]
    if case.trains:
        module.zero_grad()
        torch.nn.functional.cross_entropy(result, torch.zeros(len(result), dtype=torch.long)).backward()
    return result.detach().float()


def seconds_for(call: Callable) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _TURN:
        call()
        calls += 1
    return elapsed / calls


def measure(case: Case, rounds: int) -> str:
    module = case.build()[0].eval()
    inputs = {key: torch.from_numpy(value) for key, value in case.inputs().items()}
    torch.compiler.reset()
    ways = {"eager": module, "Inductor": torch.compile(module, options={"freezing": not case.trains})}
    ways["Baton"] = torch.compile(module, backend="baton")
    if not case.trains:
        ways["frozen"] = torch.compile(module, backend="baton", options={"freeze": True})
    calls = {name: partial(step, case, module.train(case.trains), run, inputs) for name, run in ways.items()}
    first, results = {}, {}
    for name, call in calls.items():
        start, results[name] = time.perf_counter(), call()
        first[name] = time.perf_counter() - start
    for name in ways.keys() - {"eager", "Inductor"} if not case.trains else ():  # Dropout differs by engine.
        error = (results[name] - results["eager"]).abs().max() / results["eager"].abs().max()
        assert error < (5e-2 if case.autocast else 1e-4), f"{name} is off by {error}"
    times = [{name: seconds_for(call) for name, call in calls.items()} for _ in range(rounds)]
    milliseconds = ", ".join(f"{name} {1e3 * median(x[name] for x in times):.1f}" for name in ways)
    leads = {name: median(min(x["eager"], x["Inductor"]) / x[name] for x in times) for name in list(ways)[2:]}
    return (
        f"ms: {milliseconds}; lead: {', '.join(f'{name} {x:.2f}x' for name, x in leads.items())}; "
        f"first call: Inductor {first['Inductor']:.0f} s, Baton {first['Baton']:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no case is called {min(unknown)}")
    torch.set_num_threads(THREADS)
    with TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["BATON_CACHE_DIR"] = cache
        for name in options.cases or CASES:
            print(f"{name:<21}{measure(CASES[name], options.rounds)}", flush=True)


if __name__ == "__main__":
    main()
