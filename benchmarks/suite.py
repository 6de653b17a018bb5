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
from benchmarks.chart import chart
from benchmarks.engines import DEFAULT_THREADS, ENGINES, Baton, Engine, OnnxRuntime
from benchmarks.models import MODELS, SUITE, exported, origin_of_weights
from benchmarks.peak import Peak, operations
from benchmarks.timing import DEFAULT_ROUNDS, DEFAULT_SETS, Comparison, compare
from benchmarks.worker import WorkerError

_NARROW_TOLERANCE = 0.1

console = Console(highlight=False, markup=False, soft_wrap=True, width=130)


def main() -> None:
    options = parse_arguments()
    engines = [configured(ENGINES[name](options.threads), options) for name in options.engines]
    subject, *peers = engines

    paths = {name: exported(name, options.batch) for name in options.models}
    for name, path in paths.items():
        console.print(f"{name} weights: {origin_of_weights(path)}")

    if options.check and not check_answers(paths, engines, options):
        sys.exit("Not timed: an output is too far from ONNX Runtime's.")

    console.print(f"\nTiming with threads={options.threads}, rounds={options.rounds}, sets={options.sets}")
    results, shares, peak = {}, {}, Peak(options.target, options.threads)
    for name, path in paths.items():
        inputs, effort = MODELS[name].inputs(options.batch), {"rounds": options.rounds, "sets": options.sets}
        results[name] = compare(subject, peers, path, inputs, gauge=peak.measure, **effort)
        shares[name] = operations(path) / results[name].capacity
        console.print(f"  {name}: {results[name].lead:.2f}")
    console.print(tabulate(results, shares, subject, peers), soft_wrap=False)
    if options.chart:
        options.chart.write_text(chart({name: result.lead for name, result in results.items()}))
    console.print(f"Speed-up: a peer's latency over {subject.name}'s, as the median over adjacent turns.")
    console.print("Lead: the lesser speed-up. Peak: direct arithmetic, as a share of the multiply-add peak.")
    console.print(f"Control: the same for {peers[0].name} against itself. Ideally it is 1.00.")


def configured(engine: Engine, options: argparse.Namespace) -> Engine:
    """ONNX Runtime has no choice of precision, and only Baton has a target."""
    return replace(
        engine, **{name: vars(options)[name] for name in ("precision", "target") if hasattr(engine, name)}
    )


def check_answers(paths: dict[str, Path], engines: Sequence[Engine], options: argparse.Namespace) -> bool:
    """Print each engine's error and cold compile time on each model. Return whether all agree."""
    candidates: dict[str, Engine] = {}
    for engine in engines:
        if isinstance(engine, Baton):
            candidates |= {f"Baton, level {n}": replace(engine, opt_level=n) for n in options.levels}
        elif not isinstance(engine, OnnxRuntime):
            candidates[engine.name] = engine

    console.print("\nErrors are against ONNX Runtime, as a fraction of its largest output.")
    console.print("A cold compile has a fresh process, an empty cache and nothing on PATH.")
    all_passed = True
    for name, path in paths.items():
        for label, engine in candidates.items():
            result = check(engine, path, MODELS[name].inputs(options.batch))
            passed = result.error <= (_NARROW_TOLERANCE if options.precision or "int8" in name else TOLERANCE)
            all_passed &= passed
            console.print(
                f"  {name:<12} {label:<15} error {result.error:<8.1e} "
                f"cold compile {result.cold_seconds:5.1f} s  {'ok' if passed else 'WRONG'}",
                style=None if passed else "red",
            )
    return all_passed


def tabulate(
    results: dict[str, Comparison], shares: dict[str, float], subject: Engine, peers: Sequence[Engine]
) -> Table:
    engines = [subject, *peers]
    headers = [f"{engine.name} ms" for engine in engines]
    headers += [f"speed-up over {peer.name}" for peer in peers]
    table = Table(
        Column("model", no_wrap=True),
        *(Column(header, justify="right") for header in [*headers, "lead", "peak", "control"]),
        box=box.SIMPLE,
        collapse_padding=True,
    )
    for name, result in results.items():
        latencies = [f"{result.latency[engine] * 1e3:.2f}" for engine in engines]
        speedups = [f"{result.speedup[peer]:.2f}" for peer in peers]
        table.add_row(
            name,
            *latencies,
            *speedups,
            f"{result.lead:.2f}",
            f"{shares[name]:.0%}" if shares[name] else "",
            f"{result.control:.2f}",
        )
    if len(results) > 1:
        means = [geometric_mean(result.speedup[peer] for result in results.values()) for peer in peers]
        means.append(geometric_mean(result.lead for result in results.values()))
        table.add_row("geometric mean", *[""] * len(engines), *(f"{mean:.2f}" for mean in means))
    return table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)} (default: the suite)")
    parser.add_argument(
        "--engines",
        nargs="+",
        choices=ENGINES,
        default=list(ENGINES),
        help="the first is compared with the others (default: all)",
    )
    parser.add_argument("--threads", type=positive, default=DEFAULT_THREADS, help="threads for each engine")
    parser.add_argument("--batch", type=positive, default=1)
    parser.add_argument("--precision", choices=["bf16"], help="for Baton and OpenVINO")
    parser.add_argument("--target", default="cpu", help="Baton's, such as 'llvm -mcpu=haswell'")
    parser.add_argument("--levels", type=int, nargs="+", default=[3], help="Baton's levels to check")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the leads in")
    parser.add_argument("--rounds", type=positive, default=DEFAULT_ROUNDS, help="turns for each process")
    parser.add_argument("--sets", type=positive, default=DEFAULT_SETS, help="fresh processes for each engine")
    parser.add_argument(
        "--no-check", dest="check", action="store_false", help="skip the output checks and cold compiles"
    )
    options = parser.parse_args()

    options.models = options.models or list(SUITE)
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
