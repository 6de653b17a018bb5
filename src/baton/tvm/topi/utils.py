"""`topi.utils`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from baton import scalar
from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.tir.expr import native, prim


def _simplified(value: Any) -> Any:
    e = native(value)
    if isinstance(e, scalar.Expr):
        e = scalar.simplify(e, scalar.Facts())
    return e.value if isinstance(e, scalar.Const) else prim(e, value) if isinstance(e, scalar.Expr) else e


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Python's integers for the extents that are known. The others stay expressions."""
    return tuple(map(_simplified, in_tuple))


def get_const_int(expr: Any) -> int:
    if not isinstance(value := _simplified(expr), int):
        raise TVMValueError(f"expected a constant integer, not {expr}", span=here())
    return value


def get_const_float(expr: Any) -> float:
    if not isinstance(value := _simplified(expr), int | float):
        raise TVMValueError(f"expected a constant number, not {expr}", span=here())
    return float(value)


def equal_const_int(expr: Any, value: int) -> bool:
    return isinstance(found := _simplified(expr), int) and found == value
