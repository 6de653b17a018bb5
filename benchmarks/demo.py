"""Compile a ResNet-18 with seeded weights, check its answer and time it beside ONNX Runtime."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.agreement import TOLERANCE, check
from benchmarks.engines import DEFAULT_THREADS, Baton, OnnxRuntime
from benchmarks.seeded_resnet import seeded_resnet18
from benchmarks.timing import compare
from benchmarks.worker import WorkerError


def main() -> None:
    baton, peer = Baton(DEFAULT_THREADS), OnnxRuntime(DEFAULT_THREADS)
    inputs = {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)}

    with TemporaryDirectory() as folder:
        path = Path(folder) / "resnet18.onnx"
        onnx.save(seeded_resnet18(), path)

        print(f"Compiling ResNet-18 (seeded weights, 1x3x224x224, float32) for {baton.threads} threads")
        result = check(baton, path, inputs)
        print(f"  compiled in {result.cold_seconds:.1f} s, from an empty cache and with no C compiler")
        print(f"  differs from {peer.name} by {result.error:.1e} of the largest logit")
        if not result.passed:
            sys.exit(f"The answer is wrong: the difference must be at most {TOLERANCE:.0e}.")

        print("Timing both, in alternating turns")
        timing = compare(baton, [peer], path, inputs, rounds=24, sets=1)

    for engine, seconds in timing.latency.items():
        print(f"  {engine.name:<13}{seconds * 1e3:6.1f} ms")
    print(f"Baton runs at {timing.speedup[peer]:.2f}x the speed of {peer.name}.")
    print(f"As a control, {peer.name} against itself measures {timing.control:.2f}x.")


if __name__ == "__main__":
    try:
        main()
    except WorkerError as error:
        sys.exit(str(error))
