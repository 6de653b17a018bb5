"""Time from a fresh process to its first answer, with a cold and a warm cache, over ONNX Runtime's."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.models import MODELS, exported

NAMES = ("resnet50", "bert", "minilm-dynamic", "piper")

_ENGINES = {
    "ours": "import baton; baton.compile(path).run(inputs)",
    "theirs": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, inputs)",
}
_PROGRAM = """
import os, sys, time
{statements}
print(time.monotonic(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)
os._exit(0)
"""


def first_answer(engine: str, model: Path, inputs: Path, cache: Path) -> tuple[float, int]:
    reading = f"import numpy; path, inputs = {str(model)!r}, dict(numpy.load({str(inputs)!r}))"
    return in_fresh_process(f"{reading}; {_ENGINES[engine]}", BATON_CACHE_DIR=str(cache))


def in_fresh_process(statements: str, **variables: str) -> tuple[float, int]:
    """Return the seconds that a new process takes to run `statements`, and the most bytes that it held."""
    command = [sys.executable, "-c", _PROGRAM.format(statements=statements)]
    environment = os.environ | variables | {"ORT_DISABLE_TELEMETRY": "1"}
    start = time.monotonic()
    end, peak = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()
    return float(end) - start, int(peak) << 10


def measure(name: str, rounds: int) -> tuple[float, float]:
    model, runs = exported(name), []
    for _ in range(rounds):
        with TemporaryDirectory() as folder:
            np.savez(inputs := Path(folder, "inputs.npz"), **MODELS[name].inputs())
            cache = Path(folder, "cache")
            runs.append([first_answer(each, model, inputs, cache) for each in ("ours", "theirs", "ours")])
    cold, theirs, warm = (median(seconds for seconds, _ in column) for column in zip(*runs, strict=True))
    peak = max(size for run in runs for _, size in run[::2])
    print(
        f"{name:<15} ONNX Runtime {theirs:.2f} s; cold {cold:.2f} s ({cold / theirs:.1f}x); "
        f"warm {warm:.2f} s ({warm / theirs:.1f}x); "
        f"peak {peak >> 20} MiB for a file of {model.stat().st_size >> 20} MiB",
        flush=True,
    )
    return cold / theirs, warm / theirs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("models", nargs="*", default=NAMES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    cold, warm = zip(*(measure(name, options.rounds) for name in options.models), strict=True)
    print(f"geometric mean: cold {geometric_mean(cold):.2f}x, warm {geometric_mean(warm):.2f}x")


if __name__ == "__main__":
    main()
