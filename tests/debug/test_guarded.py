"""Stray accesses show, and the process that looks for them lives on."""

import ctypes
import time

import numpy as np
import pytest

from baton.debug.guarded import Crash, GuardedMemory, in_child
from baton.runtime.memory import address

FLOAT = np.dtype("float32")


def test_reading_past_the_end_crashes():
    x = GuardedMemory().array((5,), FLOAT)
    assert in_child(lambda: ctypes.string_at(address(x), 20), 10) == x.tobytes()
    with pytest.raises(Crash, match="crashed"):
        in_child(lambda: ctypes.string_at(address(x), 21), 10)


def test_writing_to_an_input_crashes():
    x = GuardedMemory().read_only(np.ones(5, FLOAT))
    with pytest.raises(Crash, match="crashed"):
        in_child(lambda: ctypes.memset(address(x), 0, 1), 10)


def test_writing_before_the_start_is_noticed():
    memory = GuardedMemory()
    x = memory.array((5,), FLOAT)
    assert np.isnan(x).all() and memory.has_clean_margins()
    ctypes.memset(address(x) - 1, 0, 1)
    assert not memory.has_clean_margins()


def test_a_hang_is_stopped():
    with pytest.raises(Crash, match="hung"):
        in_child(lambda: time.sleep(600), 1)
