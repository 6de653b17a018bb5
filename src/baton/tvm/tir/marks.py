"""The kinds of loop, as both of TVM's schedules name them."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.loops.binding import bound_where_safe, kind_of_tag
from baton.loops.schedule import Schedule
from baton.loops.verify import MOST_LANES
from baton.scalar import Const, Var

_LANES_OF_A_LONG_LOOP = 64


def mark(schedule: Schedule, loop: Var, kind: str) -> None:
    """`kind` is a primitive or a thread's tag."""
    if kind == "vectorize":
        if isinstance(extent := schedule.extent(loop), Const) and extent.value > MOST_LANES:
            _, loop = schedule.split(loop, _LANES_OF_A_LONG_LOOP)
        schedule.vectorize(loop)
    elif kind == "unroll":
        schedule.unroll(loop)
    elif kind == "parallel":
        schedule.parallel(loop)
    elif binding := kind_of_tag(kind):
        kernel = schedule.kernel
        schedule.kernel = replace(kernel, body=bound_where_safe(kernel.body, {loop: binding}, kernel.facts))


def refuse_tensorize(*_: object, **__: object) -> NoReturn:
    hint = "split, unroll and vectorize the inner loops; Baton keeps a small tile in registers"
    raise UnsupportedError("Baton does not have `tensorize` or tensor intrinsics", span=here(), hint=hint)
