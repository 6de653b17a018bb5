"""Plant one fault at a time in Baton, and see whether the fuzzer finds it and `check` names it."""

import contextlib
from typing import Annotated

import typer

from fuzz.plants import PLANTS, run
from fuzz.worker import Worker

_MOST_MISNAMED = 2


def main(
    names: Annotated[list[str] | None, typer.Argument(help="By default, every fault.")] = None,
    count: Annotated[int, typer.Option(help="How many programs to try on each.")] = 500,
    verbose: Annotated[bool, typer.Option(help="Print each report.")] = False,
):
    names, caught, named = names or [*PLANTS], 0, 0
    for name in names:
        # A new process, since a fault may linger in what Baton memoises.
        with contextlib.closing(Worker()) as worker:
            outcomes = ((seed, worker.outcome(run, name, seed)) for seed in range(count))
            seed, outcome = next((pair for pair in outcomes if pair[1].problem), (None, None))
        if outcome is None:
            print(f"MISSED    {name}", flush=True)
            continue
        is_named = outcome.culprit in PLANTS[name].culprits.split("|")
        caught, named = caught + (outcome.culprit is not None), named + is_named
        print(
            f"{'named   ' if is_named else 'MISNAMED'}  {name}: {outcome.culprit}, at seed {seed}", flush=True
        )
        if verbose or not is_named:
            print(outcome.problem, flush=True)
    print(f"of {len(names)} faults, {caught} were caught and {named} named")
    raise typer.Exit(int(caught < len(names) or named < len(names) - _MOST_MISNAMED))


if __name__ == "__main__":
    typer.run(main)
