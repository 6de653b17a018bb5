"""Time on a machine whose speed drifts: players take short turns, and only adjacent turns are compared."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Player = Callable[[], float]
"""Takes a turn, and gives its seconds."""

ROUNDS_TO_CONFIRM = 12
_DEVIATIONS = 2.6
"""One comparison in 200 between equals passes for a win."""

_SHORTEST_TURN = 1e-7
_MOST_ATTEMPTS = 4


@dataclass(frozen=True)
class Ratio:
    median: float
    at_most: float
    """The upper end of a confidence interval for the median, which assumes nothing of the noise."""

    @staticmethod
    def of(times: Sequence[float], others: Sequence[float]) -> Ratio:
        ratios = sorted(a / b for a, b in zip(times, others, strict=True))
        rank = math.ceil((len(ratios) + _DEVIATIONS * math.sqrt(len(ratios)) - 1) / 2)
        return Ratio(statistics.median(ratios), ratios[rank] if rank < len(ratios) else math.inf)


def undisturbed(player: Player) -> float:
    """A turn in which another process took a core says nothing of a short kernel, so it is taken again."""
    import resource  # Only POSIX has it.

    seconds = math.inf
    for _ in range(_MOST_ATTEMPTS):
        preemptions = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
        seconds = min(seconds, player())
        if resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw == preemptions:
            break
    return seconds


def play(players: Sequence[Player], rounds: int, seconds: float = 0) -> list[list[float]]:
    """Each player's times, over at least so many rounds and seconds. Every order of play is used in turn."""
    times: list[list[float]] = [[] for _ in players]
    end, orders = time.perf_counter() + seconds, itertools.cycle(itertools.permutations(range(len(players))))
    while len(times[0]) < rounds or time.perf_counter() < end:
        for seat in next(orders):
            times[seat].append(max(players[seat](), _SHORTEST_TURN))
    return times
