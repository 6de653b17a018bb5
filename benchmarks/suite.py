"""Check Baton's answers on real models, then time it beside ONNX Runtime and OpenVINO.

For a quick look at one model: python -m benchmarks.suite resnet18 --no-check --sets 1 --rounds 8
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.agreement import TOLERANCE, check
from benchmarks.engines import DEFAULT_THREADS, ENGINES, Baton, Engine, OnnxRuntime
from benchmarks.models import MODELS, exported, origin_of_weights
from benchmarks.timing import DEFAULT_ROUNDS, DEFAULT_SETS, Comparison, compare
from benchmarks.worker import WorkerError

OPT_LEVELS = range(4)

console = Console(highlight=False, markup=False, soft_wrap=True)


def main() -> None:
    options = parse_arguments()
    engines = [ENGINES[name](options.threads) for name in options.engines]
    subject, *peers = engines

    paths = {name: exported(name) for name in options.models}
    for name, path in paths.items():
        console.print(f"{name} weights: {origin_of_weights(path)}")

    if options.check and not check_answers(paths, engines):
        sys.exit(f"Not timed: an output is not within {TOLERANCE:.0e} of ONNX Runtime's.")

    console.print(f"\nTiming with threads={options.threads}, rounds={options.rounds}, sets={options.sets}")
    results = {}
    for name, path in paths.items():
        console.print(f"  {name}")
        inputs = MODELS[name].inputs()
        results[name] = compare(subject, peers, path, inputs, rounds=options.rounds, sets=options.sets)
    console.print(tabulate(results, subject, peers), soft_wrap=False)
    console.print(f"Speed-up: a peer's latency over {subject.name}'s, as the median over adjacent turns.")
    console.print(f"Control: the same for {peers[0].name} against itself. Ideally it is 1.00.")


def check_answers(paths: dict[str, Path], engines: Sequence[Engine]) -> bool:
    """Print each engine's error and cold compile time on each model. Return whether all agree."""
    candidates: dict[str, Engine] = {}
    for engine in engines:
        if isinstance(engine, Baton):
            candidates |= {f"Baton, level {level}": replace(engine, opt_level=level) for level in OPT_LEVELS}
        elif not isinstance(engine, OnnxRuntime):
            candidates[engine.name] = engine

    console.print("\nErrors are against ONNX Runtime, as a fraction of its largest output.")
    console.print("A cold compile has a fresh process, an empty cache and nothing on PATH.")
    all_passed = True
    for name, path in paths.items():
        for label, engine in candidates.items():
            result = check(engine, path, MODELS[name].inputs())
            all_passed &= result.passed
            console.print(
                f"  {name:<12} {label:<15} error {result.error:<8.1e} "
                f"cold compile {result.cold_seconds:5.1f} s  {'ok' if result.passed else 'WRONG'}",
                style=None if result.passed else "red",
            )
    return all_passed


def tabulate(results: dict[str, Comparison], subject: Engine, peers: Sequence[Engine]) -> Table:
    engines = [subject, *peers]
    headers = [f"{engine.name} ms" for engine in engines]
    headers += [f"speed-up over {peer.name}" for peer in peers]
    table = Table(
        Column("model", no_wrap=True),
        *(Column(header, justify="right") for header in [*headers, "control"]),
        box=box.SIMPLE,
        collapse_padding=True,
    )
    for name, result in results.items():
        latencies = [f"{result.latency[engine] * 1e3:.2f}" for engine in engines]
        speedups = [f"{result.speedup[peer]:.2f}" for peer in peers]
        table.add_row(name, *latencies, *speedups, f"{result.control:.2f}")
    if len(results) > 1:
        means = [geometric_mean(result.speedup[peer] for result in results.values()) for peer in peers]
        table.add_row("geometric mean", *[""] * len(engines), *(f"{mean:.2f}" for mean in means))
    return table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)} (default: all)")
    parser.add_argument(
        "--engines",
        nargs="+",
        choices=ENGINES,
        default=list(ENGINES),
        help="the first is compared with the others (default: all)",
    )
    parser.add_argument("--threads", type=positive, default=DEFAULT_THREADS, help="threads for each engine")
    parser.add_argument("--rounds", type=positive, default=DEFAULT_ROUNDS, help="turns for each process")
    parser.add_argument("--sets", type=positive, default=DEFAULT_SETS, help="fresh processes for each engine")
    parser.add_argument(
        "--no-check", dest="check", action="store_false", help="skip the output checks and cold compiles"
    )
    options = parser.parse_args()

    options.models = options.models or list(MODELS)
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"no model is called {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    if not 2 <= len(options.engines) == len(set(options.engines)):
        parser.error("--engines needs two or more engines, each named once")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


if __name__ == "__main__":
    try:
        main()
    except WorkerError as error:
        sys.exit(str(error))
