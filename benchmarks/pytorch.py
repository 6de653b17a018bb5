"""Time models of the suite through `torch.compile`, with and without `freeze`, beside eager PyTorch."""

import statistics
import time

import torch

from benchmarks.models import MODELS

NAMES = ("resnet18", "resnet50", "minilm", "bert")
THREADS, ROUNDS, CALLS = 2, 12, 4
_SPINNING = 0.25
"""Seconds for one engine's idle threads to fall asleep before the next has its turn."""


def turn(function, inputs) -> float:
    time.sleep(_SPINNING)
    function(**inputs)
    start = time.perf_counter()
    for _ in range(CALLS):
        function(**inputs)
    return (time.perf_counter() - start) / CALLS


def measure(name: str) -> str:
    module = MODELS[name].build()[0].eval()
    inputs = {key: torch.from_numpy(value) for key, value in MODELS[name].inputs().items()}
    torch.compiler.reset()
    ways = [
        torch.compile(module, backend="baton", options={"threads": THREADS, "freeze": freeze})
        for freeze in (False, True)
    ]
    for way in ways:
        torch.testing.assert_close(way(**inputs)[0], module(**inputs)[0], rtol=1e-3, atol=1e-3)
    rounds = [[turn(way, inputs) for way in (module, *ways)] for _ in range(ROUNDS)]
    default, frozen = (statistics.median(times[0] / times[i] for times in rounds) for i in (1, 2))
    return f"{name}: {default:.2f}x eager PyTorch's speed by default, and {frozen:.2f}x with freeze"


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    with torch.no_grad():
        for name in NAMES:
            print(measure(name), flush=True)
