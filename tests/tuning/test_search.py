"""The search's decisions, on made-up times."""

from collections import Counter
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

from baton.backends.plans import key_of
from baton.tuning import records
from baton.tuning.records import Outcome, Record
from baton.tuning.turns import Ratio, play, undisturbed
from tests.tuning.cases import BACKEND, PretendRunner, calls_of, one_product, run_session, two_products


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


def two_good_choices(_, plan):
    return 1 - (0.2 * (plan.band == 8) + 0.2 * (plan.by_panel is True) if plan else 0)


def chosen(path):
    return {x.kernel: x.plan for x in records.read(path) if x.outcome is Outcome.CHOSEN}


@pytest.mark.parametrize("capacity", [1, 3])
def test_the_search_climbs_to_a_plan_two_steps_away_in_few_tries(path, capacity):
    report = run_session(one_product(), PretendRunner(two_good_choices, capacity=capacity), path, trials=45)
    (plan,) = chosen(path).values()
    assert (plan["band"], plan["by_panel"]) == (8, True)
    assert (report.trials, report.improved, report.speedup) == (45, 1, 2)


def test_defaults_come_first_and_the_slow_kernel_gets_the_time(path):
    runner = PretendRunner(lambda text, _: 10 if "maximum" in text else 1)
    run_session(two_products(), runner, path, trials=40)
    assert [plan for _, plan in runner.measured[:2]] == [None, None]
    tries = Counter("maximum" in text for text, _ in runner.measured)
    assert tries[True] > 5 * tries[False] > 5


def test_plans_that_do_not_help_the_whole_model_are_not_chosen(path):
    report = run_session(one_product(), PretendRunner(two_good_choices, whole=1.02), path, trials=30)
    assert Outcome.FASTER in [x.outcome for x in records.read(path)]
    assert (list(chosen(path).values()), report.speedup) == ([None], 1)


@pytest.mark.parametrize(("whole", "stays"), [(2, False), (0.5, True)])
def test_an_earlier_choice_stays_only_if_it_beats_the_default(path, whole, stays):
    (call,) = calls_of(one_product())
    earlier = replace(BACKEND.default_plan(call), band=2, by_panel=False)
    records.append(path, Record(key_of(call), BACKEND.conditions, Outcome.CHOSEN, asdict(earlier)))
    runner = PretendRunner(lambda *_: 1, whole)
    run_session(one_product(), runner, path, trials=3)
    assert [plan for _, plan in runner.measured[:2]] == [None, earlier]
    assert list(chosen(path).values()) == [asdict(earlier) if stays else None]


def test_a_run_that_was_stopped_goes_on_as_if_it_had_not_been(path, tmp_path):
    straight = PretendRunner(two_good_choices)
    run_session(two_products(), straight, tmp_path / "straight.jsonl", trials=30)
    before, after = PretendRunner(two_good_choices, stop_after=18), PretendRunner(two_good_choices)
    with pytest.raises(KeyboardInterrupt):
        run_session(two_products(), before, path)
    assert not chosen(path)
    assert run_session(two_products(), after, path, trials=12).resumed == 18
    assert before.measured + after.measured == straight.measured


def test_noise_and_drift_seldom_pass_for_a_win_and_do_not_hide_one():
    random = np.random.default_rng(0)

    def wins(cost):
        drift = iter(np.linspace(1, 2, 80) * (1 + random.exponential(0.05, 80)))
        return Ratio.of(*play([lambda: cost * next(drift), lambda: next(drift)], 40)).at_most < 1

    assert sum(wins(1) for _ in range(400)) <= 5
    assert sum(wins(0.9) for _ in range(100)) >= 95
    assert Ratio.of([1, 1, 1], [2, 2, 2]).at_most > 1


def test_an_interrupted_turn_is_taken_again(monkeypatch):
    preemptions, seconds = iter([0, 1, 1, 1]), iter([9, 2, 1])
    monkeypatch.setattr("resource.getrusage", lambda _: SimpleNamespace(ru_nivcsw=next(preemptions)))
    assert undisturbed(lambda: next(seconds)) == 2
