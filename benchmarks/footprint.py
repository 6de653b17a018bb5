"""Memory, and time from a fresh process to the first answer, beside ONNX Runtime."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import baton
from benchmarks.engines import DEFAULT_THREADS, Baton, Engine, OnnxRuntime
from benchmarks.models import MODELS, exported
from benchmarks.worker import start_worker


def report(name: str, label: str, engine: Engine, path: Path) -> None:
    with TemporaryDirectory() as cache:
        start = time.perf_counter()
        with start_worker(engine, path, MODELS[name].inputs(), {"BATON_CACHE_DIR": cache}) as worker:
            answered = time.perf_counter() - start
            print(
                f"{name:<10} {label:<24} loaded in {worker.load_seconds:5.2f} s, first answer after"
                f" {answered:5.2f} s, peak {worker.peak_bytes >> 20:5} MiB"
            )


def main() -> None:
    for name in sys.argv[1:] or ["resnet50", "bert"]:
        path = exported(name)
        with TemporaryDirectory() as folder:
            baton.compile(path).save(saved := Path(folder) / "model.baton")
            report(name, "ONNX Runtime", OnnxRuntime(DEFAULT_THREADS), path)
            report(name, "Baton, saved", Baton(DEFAULT_THREADS), saved)
            report(name, "Baton, compiling cold", Baton(DEFAULT_THREADS), path)


if __name__ == "__main__":
    main()
