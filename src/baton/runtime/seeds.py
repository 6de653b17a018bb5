"""The seed of a model that draws random numbers: its last input, which a caller may leave out."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.runtime.arguments import in_order
from baton.runtime.program import Signature


def _fresh() -> Callable[[], Array]:
    """Return a source of seeds from the operating system.

    With no generator in the process, there is none for threads to share or for a fork to duplicate.
    """
    return lambda: np.frombuffer(os.urandom(8), np.int64).reshape(())


def _counted() -> Callable[[], Array]:
    calls = itertools.count()  # Taking its next number is atomic.
    return lambda: np.array(next(calls), np.int64)


SEED_SOURCES = {"fresh": _fresh, "counted": _counted}
"""What makes the source of seeds for each value of `Signature.seeds`."""


def repeatable_inputs(signature: Signature, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> Any:
    """Return a value for each input, for runs that must agree with one another. A missing seed is 0."""
    names = [spec.name for spec in signature.inputs]
    if signature.seeds and len(by_position) < len(names):
        by_name = {names[-1]: np.array(0, np.int64), **by_name}
    return in_order(names, by_position, by_name)
