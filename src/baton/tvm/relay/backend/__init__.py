"""`relay.backend`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from baton.tvm.relay.backend import interpreter, te_compiler, vm


@dataclass(frozen=True)
class Executor:
    """Each that a build accepts gives the same compiled program."""

    name: str
    options: Mapping[str, Any] | None = None


class Runtime(Executor):
    pass
