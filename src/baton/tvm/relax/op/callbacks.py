"""Calls of registered Python functions."""

from __future__ import annotations

from typing import Any

from baton.tvm import te, tir
from baton.tvm.relax.block_builder import current_builder
from baton.tvm.tir.reduction import listed


def call_dps_packed(func: str, args: Any, out_sinfo: Any) -> Any:
    """Call the function that is registered as `func`, on `args` and on new outputs for it to fill."""
    results = listed(out_sinfo)

    def callback(inputs: Any) -> Any:
        return te.extern(
            [list(result.shape.values) for result in results],
            listed(inputs),
            lambda ins, outs: tir.call_packed(func, *ins, *outs),
            dtype=[result.dtype for result in results],
        )

    return current_builder().call_te(callback, args, primfunc_name_hint=func)
