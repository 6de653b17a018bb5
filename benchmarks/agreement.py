"""Check an engine's answer before its speed is believed."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.engines import Engine, Inputs, OnnxRuntime, Outputs
from benchmarks.worker import start_worker

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Check:
    error: float
    cold_seconds: float
    """The time to import the engine and compile, with an empty cache and no program on PATH."""

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE  # False for NaN.


def check(engine: Engine, path: Path, inputs: Inputs) -> Check:
    """Start `engine` cold, and measure its outputs against ONNX Runtime's."""
    with start_worker(OnnxRuntime(engine.threads), path, inputs) as reference:
        expected = reference.outputs
    with TemporaryDirectory() as cache, TemporaryDirectory() as no_programs:
        cold = {"BATON_CACHE_DIR": cache, "PATH": no_programs}
        with start_worker(engine, path, inputs, cold) as worker:
            return Check(relative_error(worker.outputs, expected), worker.load_seconds)


def relative_error(actual: Outputs, expected: Outputs, least: float = 0) -> float:
    """The largest difference in any output, as a fraction of its largest magnitude, or of `least` if more."""
    if [(x.dtype, x.shape) for x in actual] != [(x.dtype, x.shape) for x in expected]:
        return np.inf
    errors = [
        np.abs(a - e).max() / np.abs(e).max(initial=least) for a, e in zip(actual, expected, strict=True)
    ]
    return float(np.max(errors))  # NumPy's max, unlike Python's, keeps a NaN wherever it stands.
