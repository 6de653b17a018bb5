"""`R`: the names that a `@R.function` uses, with the operators of `relax.op`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton.tvm import relax
from baton.tvm.relax import ShapeExpr as shape
from baton.tvm.relax import const
from baton.tvm.relax.block_builder import current_builder
from baton.tvm.script.graphs import MatchCast as match_cast
from baton.tvm.script.graphs import dataflow, func_attr, function

__all__ = ["const", "dataflow", "func_attr", "function", "match_cast", "shape"]

globals().update({name: value for name, value in vars(relax.op).items() if not name.startswith("_")})
globals().update(tuple=lambda *fields: relax.Tuple(fields))


def Tensor(shape: Any = None, dtype: Any = None, vdevice: object = None, ndim: int = -1) -> Any:
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    return relax.TensorStructInfo(shape, dtype, ndim=ndim)


def Tuple(*fields: Any) -> Any:
    return relax.TupleStructInfo(fields[0] if len(fields) == 1 and isinstance(fields[0], list) else fields)


def output(*variables: Any) -> None:
    """The dataflow block has read this call already, to know which of its bindings outlive it."""


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return current_builder().call_te(func, *args, **kwargs)


call_te = emit_te
