"""How each stage's time grows with a program's length: a chain of operators, and one ten times as long."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from baton import tvm
from baton.tvm import relay

STAGES = ("build", "infer", "print", "parse", "compile", "run")
_SHAPE = (4, 16)
_STEPS = [
    (lambda x, y: relay.add(x, y), np.add),
    (lambda x, y: relay.tanh(x), lambda x, y: np.tanh(x)),
    (lambda x, y: relay.multiply(x, y), np.multiply),
    (lambda x, y: relay.nn.relu(x), lambda x, y: np.maximum(x, 0)),
    (lambda x, y: relay.subtract(y, x), lambda x, y: y - x),
]
"""Each as Relay and as NumPy. The chain repeats them."""


def time_stages(length: int) -> dict[str, float]:
    """The processor time of each stage, in seconds. The answer is checked against NumPy's."""
    seconds: dict[str, float] = {}

    def stage(name: str, work: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = work()
        seconds[name] = time.process_time() - start
        return result

    def chain(x: Any, y: Any, language: int) -> Any:
        for i in range(length):
            x = _STEPS[i % len(_STEPS)][language](x, y)
        return x

    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, *_SHAPE)).astype("float32")
    variables = [relay.var(name, shape=_SHAPE) for name in "xy"]
    written = stage("build", lambda: tvm.IRModule.from_expr(chain(*variables, 0)))
    typed = stage("infer", lambda: relay.transform.InferType()(written))
    text = stage("print", typed.astext)
    parsed = stage("parse", lambda: relay.fromtext(text))
    with tvm.transform.PassContext(opt_level=3):
        runner = stage("compile", lambda: relay.build(parsed, "llvm"))["default"](tvm.cpu())
    stage("run", lambda: runner.run(x=x, y=y))
    np.testing.assert_allclose(runner.get_output(0).numpy(), chain(x, y, 1), atol=1e-5)
    return seconds


def _when_warm(length: int) -> dict[str, float]:
    """A short chain goes first, so that what a process pays only once does not flatter the ratio."""
    for count in (len(_STEPS), length):
        with TemporaryDirectory() as cache:
            os.environ["BATON_CACHE_DIR"] = cache
            seconds = time_stages(count)
    return seconds


def report(short: int = 2_000, long: int = 20_000, repeats: int = 3) -> None:
    """Each run has a fresh process and an empty kernel cache."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = list(pool.map(_when_warm, [short, long] * repeats))
    print(f"A chain of operators, in seconds of processor time (median of {repeats})")
    print(f"  {'stage':<9}{short:>9,}{long:>9,}{'ratio':>8}")
    for name, stages in [*((name, [name]) for name in STAGES), ("in all", STAGES)]:
        few, many = (median(sum(map(run.get, stages)) for run in runs[start::2]) for start in (0, 1))
        print(f"  {name:<9}{few:9.3f}{many:9.3f}{many / few:7.1f}x")
