"""`topi.utils`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from baton import scalar
from baton.base.node import post_order
from baton.base.span import here
from baton.tvm.arith import Analyzer
from baton.tvm.error import TVMValueError
from baton.tvm.te.schedule import Schedule
from baton.tvm.te.tensor import Operation, PlaceholderOp
from baton.tvm.tir.expr import native
from baton.tvm.tir.op import ceildiv
from baton.tvm.topi.tag import is_injective


def ceil_div(a: Any, b: Any) -> Any:
    return ceildiv(a, b)


def prod(x: Iterable[Any]) -> Any:
    return math.prod(x)


def simplify(expr: Any) -> Any:
    if not isinstance(native(expr), scalar.Expr):
        return native(expr)
    simplest = Analyzer().simplify(expr)
    return simplest.expr.value if isinstance(simplest.expr, scalar.Const) else simplest


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Python's integers for the extents that are known. The others stay expressions."""
    return tuple(map(simplify, in_tuple))


def get_const_int(expr: Any) -> int:
    if not isinstance(value := simplify(expr), int):
        raise TVMValueError(f"expected a constant integer, not {expr}", span=here())
    return value


def get_const_float(expr: Any) -> float:
    if not isinstance(value := simplify(expr), int | float):
        raise TVMValueError(f"expected a constant number, not {expr}", span=here())
    return float(value)


def equal_const_int(expr: Any, value: int) -> bool:
    return isinstance(found := simplify(expr), int) and found == value


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Operation], None]) -> None:
    """Inline the injective operations that end in `final_op`. Call back on them, and on what they read."""

    def is_passed(op: Operation) -> bool:
        return is_injective(op.tag) if op.tag else op.is_simple  # topi's own operations have no tags.

    def computed_inputs(op: Operation) -> list[Operation]:
        return [x.op for x in op.input_tensors if is_passed(op) and not isinstance(x.op, PlaceholderOp)]

    for op in post_order([final_op], computed_inputs):
        if is_passed(op) and op not in s.outputs:
            s[op].compute_inline()
        callback(op)
