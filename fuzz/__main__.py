"""`make fuzz`. It goes on from the seed at which the last run stopped."""

import contextlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from baton.base.files import replacing
from fuzz import coverage, trials
from fuzz.worker import Worker

_PROGRAMS_PER_OTHER_TRIAL = 4


@dataclass
class Progress:
    next_seed: int = 0
    clean: int = 0
    """Programs in a row, since the last failure of any kind."""
    reached: list[str] = field(default_factory=list)
    """By those."""


def trials_of(seed):
    """A program of operators, and now and then a trial of one of the other kinds in turn."""
    first, *others = trials.KINDS
    turn, rest = divmod(seed, _PROGRAMS_PER_OTHER_TRIAL)
    return [(first, seed)] + [(others[turn % len(others)], turn // len(others))] * (rest == 0)


def main(
    count: Annotated[int, typer.Option(min=0, help="How many seeds to try.")] = 20_000,
    first: Annotated[int | None, typer.Option(min=0, help="Start afresh, from this seed.")] = None,
    kind: Annotated[str | None, typer.Option(help=f"Only one of {', '.join(trials.KINDS)}.")] = None,
    minutes: Annotated[float, typer.Option(min=0, help="Stop after so long.")] = float("inf"),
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
    with contextlib.closing(Worker()) as worker, contextlib.suppress(KeyboardInterrupt):
        while progress.next_seed < start + count and time.monotonic() < deadline:
            reached, failed = set(progress.reached), 0
            for name, seed in [(kind, progress.next_seed)] if kind else trials_of(progress.next_seed):
                outcome = worker.outcome(trials.run, name, seed, folder / f"{name}_{seed}.py")
                reached |= outcome.reached
                if outcome.problem:
                    failed += 1
                    print(f"FAILED --kind {name} --first {seed} --count 1\n{outcome.problem}\n", flush=True)
            failures, following = failures + failed, progress.next_seed + 1
            progress = (
                Progress(following) if failed else Progress(following, progress.clean + 1, sorted(reached))
            )
            with replacing(state) as file:
                file.write(json.dumps(asdict(progress)).encode())
            if following % 100 == 0:
                print(f"seed {following}: {progress.clean} clean in a row", flush=True)
    print(f"seeds {start} to {progress.next_seed - 1}: {failures} failed, {progress.clean} clean in a row")
    if kind in (None, "operators"):
        print(*coverage.summary(progress.reached), sep="\n")
    raise typer.Exit(int(failures > 0))


if __name__ == "__main__":
    typer.run(main)
