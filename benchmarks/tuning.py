"""Check on ResNet-18 that tuning does no harm, and that it recovers from deliberately bad tiles."""

import argparse
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import baton
from baton.api.compile import checked_module, tunable_for
from baton.backends.plans import key_of
from baton.tuning import records
from baton.tuning.records import Outcome, Record
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import DEFAULT_THREADS
from benchmarks.seeded_resnet import seeded_resnet18
from benchmarks.timing import DEFAULT_ROUNDS, DEFAULT_SETS, paired_ratio, play_rounds

NOISE = 0.01
RECOVERED_WITHIN = 0.05


def write_bad_records(model, path: Path, threads: int) -> None:
    """Choose for each kernel the smallest register tile and the smallest task, without Winograd."""
    backend = tunable_for("cpu", threads, 3, None)

    def size(plan):
        return plan.winograd, plan.width, plan.height or np.inf, plan.band or np.inf

    def choose(function):
        for key, call in {key_of(call): call for call in backend.planned_calls(function)}.items():
            worst = min(backend.candidates(call), key=size)
            records.append(path, Record(key, backend.conditions, Outcome.CHOSEN, asdict(worst)))
        return {}

    backend.compile(checked_module(model, None, ()), choose)


def slowdown(model, image, tuning: Path | None, threads: int, sets: int) -> float:
    """Its latency with `tuning` over that without. Each set has fresh copies, elsewhere in memory."""

    def take_turn(compiled, seconds):
        stamps = [time.perf_counter()]
        while stamps[-1] - stamps[0] < seconds:
            compiled(image)
            stamps.append(time.perf_counter())
        return list(np.diff(stamps))

    turns = []
    for _ in range(sets):
        tuned, default = (baton.compile(model, threads=threads, tuning=path) for path in (tuning, None))
        if not relative_error([tuned(image)], [default(image)]) <= TOLERANCE:
            sys.exit(f"With {tuning}, the answer is wrong.")
        turns += play_rounds([partial(take_turn, tuned), partial(take_turn, default)], DEFAULT_ROUNDS)
    return paired_ratio(*zip(*turns, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="the budget of each of the two runs")
    parser.add_argument("--threads", type=int, default=DEFAULT_THREADS)
    parser.add_argument("--sets", type=int, default=DEFAULT_SETS, help="of timings, for each ratio")
    parser.add_argument("--write-bad", type=Path, metavar="FILE", help="only write the bad tiles, as records")
    args = parser.parse_args()
    model = seeded_resnet18()
    if args.write_bad:
        write_bad_records(model, args.write_bad, args.threads)
        return
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)
    measure = partial(slowdown, model, image, threads=args.threads, sets=args.sets)

    def tuned(start: str, path: Path) -> float:
        report = baton.tune(model, path, seconds=args.seconds, threads=args.threads)
        work = f"{report.trials} candidates in {report.seconds:.0f} s, {report.improved} plans kept"
        print(f"  tuned from {start:<12}{(ratio := measure(path)):.3f}  ({work})", flush=True)
        return ratio

    print(f"ResNet-18 on {args.threads} threads: latency over the untuned model's")
    with TemporaryDirectory() as folder:
        fresh, bad = Path(folder, "fresh.jsonl"), Path(folder, "bad.jsonl")
        write_bad_records(model, bad, args.threads)
        print(f"  untuned, as a control  {(control := measure(None)):.3f}")
        print(f"  bad tiles              {(before := measure(bad)):.3f}", flush=True)
        recovered, improved = tuned("bad tiles", bad), tuned("the default", fresh)
    checks = {
        "The bad tiles are slower than the default by over 5%": before > 1 + RECOVERED_WITHIN,
        "From bad tiles, tuning comes within 5% of the default": recovered <= 1 + RECOVERED_WITHIN,
        "From the default, tuning is no slower, within the noise": improved <= 1 + NOISE + abs(control - 1),
    }
    for claim, holds in checks.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
