"""`te.Schedule`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import tensor
from baton.loops import Kernel
from baton.tvm.tir.reduction import listed


class Schedule:
    def __init__(self, ops: Sequence[Any]) -> None:
        self.outputs = list(ops)

    def replayed(self, params: Sequence[Any], name: str) -> Kernel:
        return tensor.lower(params, name)


def create_schedule(ops: Any) -> Schedule:
    return Schedule(listed(ops))
