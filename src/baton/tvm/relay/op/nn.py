"""`relay.nn`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from baton.tvm.importing import refusing
from baton.tvm.ir.attrs import native_attr
from baton.tvm.ir.expr import Constant, Expr
from baton.tvm.relay.op.calling import as_operand, call, function_for, functions_in

globals().update(functions_in("nn"))
__getattr__ = refusing(__name__)

batch_norm = function_for("nn.batch_norm", results=3)
upsampling = function_for("nn.upsampling", dynamic=["scale_h", "scale_w"])
upsampling3d = function_for("nn.upsampling3d", dynamic=["scale_d", "scale_h", "scale_w"])


def _with_old_order(name: str, rank: int) -> Callable[..., Any]:
    """Up to TVM 0.7 a pool had no dilation or out_layout: padding, layout and ceil_mode followed strides."""
    pool = function_for(f"nn.{name}")

    @functools.wraps(pool)
    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 4:
            is_old = isinstance(args[4], str)
        elif is_old := len(args) == 4 and "padding" not in kwargs:
            fourth = np.ravel(native_attr(args[3]))
            is_old = 0 in fourth or len(fourth) > rank  # No dilation could be either.
        if is_old:
            args = (*args[:3], 1, *args[3:5], *[""] * (len(args) > 5), *args[5:])
        return pool(*args, **kwargs)

    return function


globals().update(
    {name: _with_old_order(name, n) for n in (1, 2, 3) for name in (f"max_pool{n}d", f"avg_pool{n}d")}
)


def depth_to_space(data: Any, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    """TVM spells the mode CRD as "CDR" too."""
    return call(
        "nn.depth_to_space", data, block_size=block_size, layout=layout, mode=mode.replace("CDR", "CRD")
    )


def dropout_raw(data: Any, rate: float = 0.5) -> Any:
    return call("nn.dropout", data, rate=rate)


def dropout(data: Any, rate: float = 0.5) -> Any:
    return function_for("nn.dropout", results=2)(data, rate)[0]


def pad(data: Any, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Any:
    value = as_operand(pad_value)
    if isinstance(pad_width, Expr) and not isinstance(pad_width, Constant):
        return call("dyn.nn.pad", data, pad_width, value, pad_mode=pad_mode)
    return call("nn.pad", data, value, pad_width=pad_width, pad_mode=pad_mode)
