"""A plugin for pytest, by which a test has only to name `target` or `dev` among its parameters."""

from __future__ import annotations

import pytest

from baton.tvm.runtime.devices import Device, device
from baton.tvm.testing.utils import enabled_targets, parameter

target = parameter(*(name for name, _ in enabled_targets()))


@pytest.fixture
def dev(target: str) -> Device:
    return device(target)
