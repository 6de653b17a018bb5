"""`make fuzz`. It goes on from the seed at which the last run stopped."""

import contextlib
import json
import os
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from baton.base.files import replacing
from fuzz import coverage, trials
from fuzz.worker import in_order

_PROGRAMS_PER_OTHER_TRIAL = 4
_ONLY_BY_NAME = "torch_program"
"""It needs PyTorch, which the others do without."""


@dataclass
class Progress:
    next_seed: int = 0
    clean: int = 0
    """Programs in a row, since the last failure of any kind."""
    reached: list[str] = field(default_factory=list)
    """By those."""

    def after(self, outcomes):
        if any(outcome.problem for outcome in outcomes):
            return Progress(self.next_seed + 1)
        reached = set(self.reached).union(*(outcome.reached for outcome in outcomes))
        return Progress(self.next_seed + 1, self.clean + 1, sorted(reached))


def trials_of(seed):
    """A program of operators, and now and then a trial of one of the other kinds in turn."""
    first, *others = (kind for kind in trials.KINDS if kind != _ONLY_BY_NAME)
    turn, rest = divmod(seed, _PROGRAMS_PER_OTHER_TRIAL)
    return [(first, seed)] + [(others[turn % len(others)], turn // len(others))] * (rest == 0)


def main(
    count: Annotated[int, typer.Option(min=0, help="How many seeds to try.")] = 20_000,
    first: Annotated[int | None, typer.Option(min=0, help="Start afresh, from this seed.")] = None,
    kind: Annotated[str | None, typer.Option(help=f"Only one of {', '.join(trials.KINDS)}.")] = None,
    minutes: Annotated[float, typer.Option(min=0, help="Stop after so long.")] = float("inf"),
    jobs: Annotated[int, typer.Option(min=1, help="How many processes to use.")] = 1,
    folder: Annotated[Path, typer.Option(help="For progress, and the faults' scripts.")] = Path("build/fuzz"),
):
    if kind not in (None, *trials.KINDS):
        raise typer.BadParameter(f"the kinds are {', '.join(trials.KINDS)}", param_hint="--kind")
    folder.mkdir(parents=True, exist_ok=True)
    state = folder / f"{kind or 'progress'}.json"
    progress = (
        Progress(**json.loads(state.read_text()))
        if first is None and state.exists()
        else Progress(first or 0)
    )
    start, deadline, failures = progress.next_seed, time.monotonic() + 60 * minutes, 0
    verdicts = Counter()

    def outcomes_of(worker, seed):
        wanted = [(kind, seed)] if kind else trials_of(seed)
        return {(name, n): worker.trial(name, n, folder / f"{name}_{n}.py") for name, n in wanted}

    results = in_order(outcomes_of, range(start, start + count), jobs)
    with contextlib.closing(results), contextlib.suppress(KeyboardInterrupt):
        for outcomes in results:
            for (name, seed), outcome in outcomes.items():
                verdicts.update(x for x in outcome.reached if x.startswith("outcome "))
                if outcome.problem:
                    failures += 1
                    print(f"FAILED --kind {name} --first {seed} --count 1\n{outcome.problem}\n", flush=True)
            progress = progress.after(outcomes.values())
            with replacing(state) as file:
                file.write(json.dumps(asdict(progress)).encode())
            if progress.next_seed % 100 == 0:
                print(f"seed {progress.next_seed}: {progress.clean} clean in a row", flush=True)
            if time.monotonic() > deadline:
                break
    print(f"seeds {start} to {progress.next_seed - 1}: {failures} failed, {progress.clean} clean in a row")
    for verdict, times in verdicts.most_common():
        print(f"{times} {verdict.removeprefix('outcome ')}")
    if kind in (None, "operators"):
        print(*coverage.summary(progress.reached), sep="\n")
    raise typer.Exit(int(failures > 0))


if __name__ == "__main__":
    # For the workers. NumPy's idle threads spin, and the references' products are too small for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    typer.run(main)
