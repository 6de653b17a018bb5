"""`topi.generic`, `topi.x86` and `topi.cuda`. Every `schedule_*` is the one schedule that is here."""

from __future__ import annotations

from typing import Any

from baton.base.node import post_order
from baton.tvm.importing import refusing
from baton.tvm.te.schedule import Schedule, create_schedule
from baton.tvm.te.tensor import ComputeOp
from baton.tvm.tir.reduction import listed
from baton.tvm.topi import nn, vision

_LANES = 16


def schedule_generic(outs: Any) -> Schedule:
    """Inline the simple stages into simple readers. Thread the others' outer axes, and vectorise the last.

    Loops that were written out, as in a hybrid script, stay as they were written.
    """
    results = list(dict.fromkeys(x.op for x in listed(outs)))
    schedule = create_schedule(results)
    operations = list(post_order(results, lambda op: [x.op for x in op.input_tensors]))
    for op in operations:
        readers = [other for other in operations if any(x.op == op for x in other.input_tensors)]
        if op not in results and len(readers) == 1 and op.is_simple and readers[0].is_simple:
            schedule[op].compute_inline()
        elif isinstance(op, ComputeOp) and op.axis:
            stage = schedule[op]
            *outer, last = op.axis
            blocks, lanes = stage.split(last, factor=_LANES)
            stage.reorder(*outer, blocks, *op.reduce_axis, lanes)
            stage.parallel(stage.fuse(*outer) if len(outer) > 1 else (*outer, blocks)[0])
            stage.vectorize(lanes)
    return schedule


def __getattr__(name: str) -> Any:
    """A target's module has its own version of many compute functions too. Here they are the same."""
    if name.startswith("schedule_"):
        return schedule_generic
    for module in (nn, vision):
        if name in vars(module) and not name.startswith("_"):
            return vars(module)[name]
    return refusing(__name__)(name)
