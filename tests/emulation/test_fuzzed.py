"""`make fuzz` runs only code that the host can. These are its programs on Arm."""

import pytest

from fuzz import trials
from tests.emulation.emulator import CPUS, emulate


@pytest.mark.sampled(every=100, per="kind")
@pytest.mark.parametrize("seed", range(200))
@pytest.mark.parametrize("kind", ["operators", "chains"])
def test_a_trial_finds_nothing_on_arm(kind, seed, monkeypatch):
    emulate(CPUS["aarch64"], monkeypatch)
    monkeypatch.setattr(trials, "runnable_targets", lambda: ["cpu"])
    assert trials.glance(kind, seed).problem is None
