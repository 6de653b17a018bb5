import itertools

import numpy as np
import pytest

from benchmarks.timing import paired_ratio, play_rounds


def test_paired_ratio_sees_through_drift_and_bursts():
    slowness = np.random.default_rng(0).uniform(1, 2, 32)
    slow, fast = 30 * slowness, 20 * slowness
    fast[:8] *= 5

    assert paired_ratio(slow, fast) == pytest.approx(1.5)
    assert np.median(slow) / np.median(fast) != pytest.approx(1.5, rel=0.02)


def test_a_steady_slowdown_favours_neither_of_two_equal_players():
    turn = itertools.count()

    def player(seconds):
        return [1.05 ** next(turn)]

    first, second = zip(*play_rounds([player, player], rounds=8), strict=True)
    assert paired_ratio(first, second) == pytest.approx(1, abs=0.002)


def test_each_player_keeps_its_column_and_scores_its_median_call():
    players = [lambda seconds: [1, 90, 2], lambda seconds: [5], lambda seconds: [7, 9]]
    assert play_rounds(players, rounds=2) == [[2, 5, 8], [2, 5, 8]]
