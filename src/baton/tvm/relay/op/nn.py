"""`relay.nn`."""

from __future__ import annotations

from typing import Any

from baton.tvm.importing import refusing
from baton.tvm.ir.expr import Constant, Expr
from baton.tvm.relay.op.calling import as_operand, call, function_for, functions_in

globals().update(functions_in("nn"))
__getattr__ = refusing(__name__)

batch_norm = function_for("nn.batch_norm", results=3)
upsampling = function_for("nn.upsampling", dynamic=["scale_h", "scale_w"])
upsampling3d = function_for("nn.upsampling3d", dynamic=["scale_d", "scale_h", "scale_w"])


def dropout_raw(data: Any, rate: float = 0.5) -> Any:
    return call("nn.dropout", data, rate=rate)


def dropout(data: Any, rate: float = 0.5) -> Any:
    return function_for("nn.dropout", results=2)(data, rate)[0]


def pad(data: Any, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Any:
    value = as_operand(pad_value)
    if isinstance(pad_width, Expr) and not isinstance(pad_width, Constant):
        return call("dyn.nn.pad", data, pad_width, value, pad_mode=pad_mode)
    return call("nn.pad", data, value, pad_width=pad_width, pad_mode=pad_mode)
