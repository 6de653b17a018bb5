"""Time the matrix product of docs/schedules.md beside NumPy's, on the same number of threads."""

import argparse
import contextlib
import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.engines import DEFAULT_THREADS, Inputs, Outputs, Run
from benchmarks.pages import DOCS, run_page
from benchmarks.timing import compare
from benchmarks.worker import WorkerError

SIZE = 1024
GOAL = 0.8
STEPS = ("naive", "tiled", "packed", "vectorised", "threaded")
"""The page's names for its kernel, as each section leaves it."""

BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Tutorial:
    step: str
    threads: int

    def load(self, path: Path) -> Run:
        from baton import kernels

        with contextlib.redirect_stdout(io.StringIO()):
            matmul = kernels.compile(run_page(path)[self.step], threads=self.threads)
        product = np.empty((SIZE, SIZE), "float32")

        def run(inputs: Inputs) -> Outputs:
            matmul(inputs["a"], inputs["b"], product)
            return [product]

        return run


@dataclass(frozen=True)
class NumPy:
    def load(self, path: Path) -> Run:
        product = np.empty((SIZE, SIZE), "float32")
        return lambda inputs: [np.matmul(inputs["a"], inputs["b"], out=product)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=DEFAULT_THREADS)
    parser.add_argument("--steps", action="store_true", help="time the earlier kernels too, briefly")
    options = parser.parse_args()
    # A BLAS reads these when it is loaded, so they hold in the workers, which inherit them.
    os.environ.update(dict.fromkeys(BLAS_THREADS, str(options.threads)))

    page, peer = DOCS / "schedules.md", NumPy()
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), "float32")
    inputs, expected = {"a": a, "b": b}, a.astype("float64") @ b
    print(f"{'kernel':<12}{'Baton ms':>10}{'NumPy ms':>10}{'speed-up':>10}{'control':>9}")
    for step in STEPS if options.steps else STEPS[-1:]:
        ours = Tutorial(step, options.threads)
        if not np.allclose(*ours.load(page)(inputs), expected, rtol=1e-4):
            sys.exit(f"the {step} kernel does not give NumPy's answer")
        rounds, sets = (16, 2) if step == STEPS[-1] else (2, 1)
        timing = compare(ours, [peer], page, inputs, rounds=rounds, sets=sets)
        times = "".join(f"{timing.latency[engine] * 1e3:10.1f}" for engine in (ours, peer))
        print(f"{step:<12}{times}{timing.speedup[peer]:10.2f}{timing.control:9.2f}")
    if timing.speedup[peer] < GOAL:
        sys.exit(f"that is less than {GOAL} of NumPy's speed")


if __name__ == "__main__":
    try:
        main()
    except WorkerError as error:
        sys.exit(str(error))
