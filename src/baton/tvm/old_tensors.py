"""Before 0.7, te and tir were `tvm` itself, and `/` on integers rounded towards zero."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from baton.tvm import te
from baton.tvm.te import comm_reducer, create_schedule, decl_tensor_intrin, max, min, scan, sum, thread_axis
from baton.tvm.tir import call_extern, call_intrin, call_packed, call_pure_extern, decl_buffer
from baton.tvm.tir.expr import const, convert, made_the_old_way, truncating_division
from baton.tvm.tir.op import *  # noqa: F403
from baton.tvm.tir.op import __all__ as _functions

__all__ = [
    *(name for name in _functions if name.islower()),
    "call_extern", "call_intrin", "call_packed", "call_pure_extern", "comm_reducer", "compute", "const",
    "convert", "create_schedule", "decl_buffer", "decl_tensor_intrin", "extern", "max", "min", "placeholder",
    "reduce_axis", "scan", "size_var", "sum", "thread_axis", "var",
]  # fmt: skip


def _truncating(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        token = truncating_division.set(True)
        try:
            made = make(*args, **kwargs)
        finally:
            truncating_division.reset(token)
        for each in made if isinstance(made, list | tuple) else [made]:
            made_the_old_way.add(each.as_baton())
        return made

    return call


var, size_var, reduce_axis = _truncating(te.var), _truncating(te.size_var), _truncating(te.reduce_axis)
placeholder, compute, extern = _truncating(te.placeholder), _truncating(te.compute), _truncating(te.extern)
