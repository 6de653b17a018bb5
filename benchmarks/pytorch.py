"""Time pretrained models through `torch.compile`, beside eager PyTorch and Inductor with freezing."""

import argparse
import copy
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import torch
import transformers

from benchmarks.models import MODELS, image, pretrained, tokens

THREADS = 2
_TURN = 0.2
"""Seconds. The engines share PyTorch's threads, so they can take turns in one process."""

_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_REVIEWS = [
    " ".join(["The plot was thin, but the acting more than made up for it."] * n) for n in (1, 4, 2, 7)
]


def forward(module, inputs, autocast: bool = False) -> torch.Tensor:
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
        return module(**inputs)[0].float()


def train(module, inputs, autocast: bool = False) -> torch.Tensor:
    """Run a forward and a backward pass."""
    module.zero_grad()
    with torch.autocast("cpu", enabled=autocast):
        result = module(**inputs)[0].float()
    torch.nn.functional.cross_entropy(result, torch.zeros(len(result), dtype=torch.long)).backward()
    return result.detach()


def generate(module, inputs) -> torch.Tensor:
    return module.generate(**inputs, min_new_tokens=24, max_new_tokens=24, do_sample=False, pad_token_id=0)


@cache
def _pipeline(module):
    return transformers.pipeline("text-classification", module, tokenizer=_SENTIMENT)


def classify(module, _inputs) -> torch.Tensor:
    return torch.tensor([x["score"] for x in _pipeline(module)(_REVIEWS)])


@dataclass(frozen=True)
class Case:
    build: Callable
    inputs: Callable
    step: Callable = forward
    tolerance: float = 1e-4

    @property
    def trains(self) -> bool:
        return getattr(self.step, "func", self.step) is train

    @property
    def ways(self) -> list[str]:
        return ["eager", "Inductor", "Baton", *["frozen"] * (not self.trains)]

    def calls(self, *ways: str) -> dict[str, Callable]:
        """Return a function that takes one step, for each way. They share one set of weights."""
        module = self.build()[0].train(self.trains)
        inputs = {key: torch.from_numpy(value) for key, value in self.inputs().items()}
        settings = {
            "Inductor": {"options": {"freezing": not self.trains}},
            "Baton": {"backend": "baton"},
            "frozen": {"backend": "baton", "options": {"freeze": True}},
        }
        twins = {way: copy.copy(module) for way in ways}
        for way in twins.keys() - {"eager"}:
            twins[way].forward = torch.compile(twins[way].forward, **settings[way])
        return {way: partial(self.step, twin, inputs) for way, twin in twins.items()}


def _model(name: str) -> Callable:
    return MODELS[name].build


_CLASSIFIER = partial(pretrained, "AutoModelForSequenceClassification")
_AUTOCAST = partial(forward, autocast=True), 5e-2
CASES = {
    "minilm-16": Case(_model("minilm"), partial(tokens, 16)),
    "minilm-4x512": Case(_model("minilm"), partial(tokens, 512, 4)),
    "bert-128": Case(_model("bert"), partial(tokens, 128)),
    "pipeline": Case(partial(_CLASSIFIER, _SENTIMENT), dict, classify),
    "generate": Case(
        partial(pretrained, "AutoModelForCausalLM", "distilbert/distilgpt2"), partial(tokens, 16), generate
    ),
    "resnet18": Case(_model("resnet18"), image),
    "resnet50": Case(_model("resnet50"), image),
    "minilm-128-autocast": Case(_model("minilm"), partial(tokens, 128), *_AUTOCAST),
    "resnet50-autocast": Case(_model("resnet50"), image, *_AUTOCAST),
    "distilbert-training": Case(
        partial(_CLASSIFIER, "distilbert/distilbert-base-uncased"), partial(tokens, 128, 4), train
    ),
    "resnet18-training": Case(_model("resnet18"), partial(image, 8), train),
}
CASES |= {
    f"{name}-autocast": replace(case, step=partial(train, autocast=True))
    for name, case in CASES.items()
    if case.trains
}


def seconds_for(call: Callable, least: float = _TURN) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < least or not calls:
        call()
        calls += 1
    return elapsed / calls


def measure(name: str, rounds: int) -> float:
    """Print a case's times, and return Baton's lead at its default options."""
    case = CASES[name]
    torch.compiler.reset()
    calls, first = case.calls(*case.ways), {}
    for way, call in calls.items():
        first[way] = seconds_for(call, 0)
    # Dropout differs by engine.
    for way in () if case.trains else case.ways[2:]:
        actual, expected = calls[way](), calls["eager"]()
        error = (actual - expected).abs().max() / expected.abs().max()
        assert error < case.tolerance, f"{way} is off by {error}"
    times = [{way: seconds_for(call) for way, call in calls.items()} for _ in range(rounds)]
    milliseconds = ", ".join(f"{way} {1e3 * median(x[way] for x in times):.1f}" for way in calls)
    leads = {way: median(min(x["eager"], x["Inductor"]) / x[way] for x in times) for way in case.ways[2:]}
    print(
        f"{name:<30}ms: {milliseconds}; lead: {', '.join(f'{way} {x:.2f}x' for way, x in leads.items())}; "
        f"cold first call: Inductor {first['Inductor']:.1f} s, Baton {first['Baton']:.1f} s",
        flush=True,
    )
    return leads["Baton"]


def measure_alone(name: str) -> None:
    """Print a fresh process's first call, with the caches that `measure` has warmed, and its peak memory."""
    figures = []
    for way in CASES[name].ways[:3]:
        command = [sys.executable, "-m", "benchmarks.pytorch", name, "--alone", way]
        seconds, peak = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        figures.append(f"{way} {seconds:.1f} s, {peak >> 10} MiB")
    print(f"{'':<30}warm first call and peak memory: {'; '.join(figures)}", flush=True)


def run_alone(name: str, way: str) -> None:
    call = CASES[name].calls(way)[way]
    seconds = [seconds_for(call, 0) for _ in range(3)]
    # Unlike `getrusage`, this does not count the memory of the process that started this one.
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps([seconds[0], peak]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--fresh", action="store_true", help="also run each way in a process of its own")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no case is called {min(unknown)}")
    torch.set_num_threads(THREADS)
    torch._dynamo.config.recompile_limit = 32  # The ways share each function's allowance.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if options.alone:
        run_alone(*options.cases, options.alone)
        return
    leads = {"inference": [], "training": []}
    with TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["BATON_CACHE_DIR"] = folder
        for name in options.cases or CASES:
            leads["training" if CASES[name].trains else "inference"].append(measure(name, options.rounds))
            if options.fresh:
                measure_alone(name)
    for kind, values in leads.items():
        if values:
            print(f"{kind}: geometric mean {geometric_mean(values):.2f}x, least {min(values):.2f}x")


if __name__ == "__main__":
    main()
