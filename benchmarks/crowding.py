"""Latency when threads outnumber the free cores, as a multiple of one thread's under the same load."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import baton
from baton.runtime.pool import available_cores
from benchmarks.seeded_resnet import seeded_resnet18
from benchmarks.worker import time_calls


def main() -> None:
    cores, inputs = available_cores(), {"image": np.ones((1, 3, 224, 224), np.float32)}
    with TemporaryDirectory() as folder:
        onnx.save(seeded_resnet18(), path := Path(folder) / "resnet.onnx")
        baton.compile(path).save(saved := path.with_suffix(".baton"))
        models = {threads: baton.load(saved, threads) for threads in (1, cores, 4 * cores)}
    for busy in (0, cores // 2, cores):
        with ExitStack() as stack:
            for _ in range(busy):
                stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
            time.sleep(0.2)
            rounds = [
                [mean(time_calls(model.run, inputs, 0.25)) for model in models.values()] for _ in range(3)
            ]
        alone, *others = np.mean(rounds, axis=0)
        ratios = [f"{n} threads {t / alone:.2f}" for n, t in zip(list(models)[1:], others, strict=True)]
        print(f"{busy} busy processes: 1 thread {alone * 1e3:.1f} ms; {', '.join(ratios)}")


if __name__ == "__main__":
    main()
