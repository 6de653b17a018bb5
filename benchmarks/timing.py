"""Compare the latencies of engines on a machine whose speed drifts.

A shared machine can change speed nearly twofold within seconds, so timings taken apart do not compare.
Here the engines take short turns, and a ratio is only ever formed from two adjacent turns. The median of
those ratios ignores the rounds that a burst of noise split. One process can also be lucky in where its
memory lands, so the rounds are repeated over several fresh sets of processes.

A second copy of one peer runs as the control: its distance from 1.0 is the error of the method on the day.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.engines import Engine, Inputs, Outputs
from benchmarks.worker import start_worker

TURN_SECONDS = 0.12
DEFAULT_ROUNDS = 32
DEFAULT_SETS = 4


@dataclass(frozen=True)
class Comparison:
    latency: dict[Engine, float]
    """The median seconds a call, for each engine."""
    speedup: dict[Engine, float]
    """Each peer's latency over the subject's, paired: above 1, the subject is the faster."""
    control: float
    """The first peer's latency over that of its own copy, paired."""
    capacity: float = 0
    """The gauge's rate times the subject's latency, paired: what the machine could do during one call."""
    outputs: dict[Engine, Outputs] = field(default_factory=dict, compare=False, repr=False)
    """What each engine's first call gave."""

    @property
    def lead(self) -> float:
        """The speed-up over the faster peer."""
        return min(self.speedup.values())


def compare(
    subject: Engine,
    peers: Sequence[Engine],
    path: Path,
    inputs: Inputs,
    *,
    rounds: int = DEFAULT_ROUNDS,
    sets: int = DEFAULT_SETS,
    gauge: Callable[[float], float] | None = None,
) -> Comparison:
    """Time `subject` against one or two `peers` on the model at `path`.

    `gauge` measures the machine for so many seconds. It has a turn in each round too.
    """
    if len(peers) not in (1, 2):
        raise ValueError(f"a turn has two neighbours, so there can be 1 or 2 peers, not {len(peers)}")
    # Every pair that is compared stands side by side.
    lineup = [peers[0], peers[0], subject, *peers[1:]]
    turns: list[list[float]] = []
    for _ in range(sets):
        with ExitStack() as stack:
            workers = [stack.enter_context(start_worker(engine, path, inputs)) for engine in lineup]
            players = [worker.take_turn for worker in workers]
            turns += play_rounds([*players, lambda seconds: [gauge(seconds / 3) if gauge else 0]], rounds)

    copy, first_peer, ours, *other_peers, readings = zip(*turns, strict=True)
    theirs = dict(zip(peers, [first_peer, *other_peers], strict=True))
    return Comparison(
        latency={engine: median(times) for engine, times in {subject: ours, **theirs}.items()},
        speedup={peer: paired_ratio(times, ours) for peer, times in theirs.items()},
        control=paired_ratio(first_peer, copy),
        capacity=median(reading * time for reading, time in zip(readings, ours, strict=True)),
        outputs={engine: worker.outputs for engine, worker in zip(lineup, workers, strict=True)},
    )


def play_rounds(players: Sequence[Callable[[float], list[float]]], rounds: int) -> list[list[float]]:
    """Give each player one turn a round, and return its median latency in each, as [round][player]."""
    turns = []
    order = list(range(len(players)))
    for _ in range(rounds):
        latency = {seat: median(players[seat](TURN_SECONDS)) for seat in order}
        turns.append([latency[seat] for seat in range(len(players))])
        order.reverse()  # So that a steady drift favours neither of two neighbours.
    return turns


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """The median of the ratios, round by round. A ratio of medians would compare different moments."""
    return median(a / b for a, b in zip(numerators, denominators, strict=True))
