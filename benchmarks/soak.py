"""Long runs that a server depends on: right answers from many threads, flat memory, and linear compiling."""

import gc
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import numpy as np
import psutil

import baton
from baton import graph, ops
from benchmarks.worker import peak_bytes

FLAT = 2 << 20
"""Bytes by which the process may grow and still count as flat."""


def layers(widths, seed=0):
    """A stack of dense layers on a symbolic batch, and NumPy's version of it."""
    random = np.random.default_rng(seed)
    weights = [
        random.normal(0, m**-0.5, (m, n)).astype("float32")
        for m, n in zip([32, *widths], widths, strict=False)
    ]
    y = x = graph.Var("x", type=graph.f32[graph.symbol("n"), 32])
    for w in weights:
        y = ops.tanh(ops.matmul(y, graph.constant(w)))

    def answer(x):
        for w in weights:
            x = np.tanh(x @ w)
        return x

    return graph.Module.of([x], y), answer


def batch(rows):
    return np.random.default_rng(rows).standard_normal((rows, 32), np.float32)


def many_threads(threads=8, calls=1000):
    module, answer = layers([256, 256, 32])
    model = baton.compile(module)

    def count_wrong(number):
        given = [batch(1 + number + 100 * size) for size in range(3)]
        cases = [(x, answer(x)) for x in given]
        return sum(not np.allclose(model(x), y, atol=1e-4) for x, y in (cases[i % 3] for i in range(calls)))

    with ThreadPoolExecutor(threads) as pool:
        wrong = sum(pool.map(count_wrong, range(threads)))
    return f"{threads} threads of {calls:,} calls: {wrong} wrong answers", not wrong


def growth(step, warm_up, count):
    sizes = []
    for numbers in (range(warm_up), range(warm_up, warm_up + count)):
        for number in numbers:
            step(number)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    return sizes[1] - sizes[0]


def many_calls(count=100_000):
    model, inputs = baton.compile(layers([64, 32])[0]), [batch(rows) for rows in (1, 40, 7)]
    grown = growth(lambda number: model(inputs[number % 3]), 1000, count)
    return f"{count:,} calls: the process grew by {grown >> 10} KiB", grown < FLAT


def many_models(count=200):
    """Their shapes recur, since new ones would go on filling the compiler's memo tables to their bounds."""

    def cycle(number):
        module, answer = layers([16 + number % 10], number)
        with TemporaryDirectory() as empty:
            os.environ["BATON_CACHE_DIR"] = empty
            np.testing.assert_allclose(baton.compile(module)(batch(3)), answer(batch(3)), atol=1e-4)

    grown = growth(cycle, 100, count)
    return f"{count} models compiled, called and dropped: the process grew by {grown >> 10} KiB", grown < FLAT


def compiling_cost(widths):
    """Processor time and added peak memory, after a first compile has paid what a process pays once."""
    baton.compile(layers([8])[0])
    start, before = time.process_time(), psutil.Process().memory_info().rss
    baton.compile(layers(widths)[0])
    return time.process_time() - start, peak_bytes() - before


def more_layers():
    lines, passed = [], True
    for kind, widths in {"equal": [128] * 2000, "different": range(101, 201)}.items():
        # All ten tenths, round the whole: they have the same layers, and meet the same drift of the machine.
        tenths = np.reshape(widths, (10, -1)).tolist()
        costs = [in_a_fresh_process(compiling_cost, each) for each in (*tenths[:5], widths, *tenths[5:])]
        many, few = costs.pop(5), np.mean(costs, axis=0)
        time_ratio, memory_ratio = np.divide(many, few)
        passed &= max(time_ratio, memory_ratio) <= 12
        lines.append(
            f"{len(widths):,} {kind} layers: {many[0]:.1f} s and {many[1] >> 20} MiB,"
            f" {time_ratio:.1f} and {memory_ratio:.1f} times a tenth of them"
        )
    return "\n".join(lines), passed


def in_a_fresh_process(function, *arguments):
    with TemporaryDirectory() as cache, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        os.environ["BATON_CACHE_DIR"] = cache
        return pool.submit(function, *arguments).result()


def main():
    checks = {check.__name__: check for check in (many_threads, many_calls, many_models, more_layers)}
    failed = []
    for name in sys.argv[1:] or checks:
        report, passed = in_a_fresh_process(checks[name])
        print(report, flush=True)
        failed += [name] * (not passed)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
