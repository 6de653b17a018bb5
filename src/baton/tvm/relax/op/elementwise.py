"""Relax's operators that work element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton import ops
from baton.base.dtype import dtype_of
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.tvm.relax.op.defining import operator, relay

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor isfinite isinf isnan log
    logical_not negative round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
""".split()  # noqa: SIM905
_BINARY = """
    add bitwise_and bitwise_or bitwise_xor divide equal floor_divide floor_mod greater greater_equal
    left_shift less less_equal logical_and logical_or logical_xor maximum minimum mod multiply not_equal
    power right_shift subtract
""".split()  # noqa: SIM905


def _unary(name: str) -> Callable[..., Any]:
    @operator(name)
    def apply(x: Node) -> Node:
        return relay(name, x)

    return apply


def _binary(name: str) -> Callable[..., Any]:
    @operator(name)
    def apply(x1: Node, x2: Node) -> Node:
        return relay(name, x1, x2)

    return apply


AS_IN_RELAY = {name: _unary(name) for name in _UNARY} | {name: _binary(name) for name in _BINARY}


@operator("square")
def square(x: Node) -> Node:
    return ops.multiply(x, x)


@operator("clip")
def clip(x: Node, min: float, max: float) -> Node:
    return relay("clip", x, a_min=min, a_max=max)


@operator("astype")
def astype(x: Node, dtype: str) -> Node:
    return as_dtype(x, dtype_of(dtype))


@operator("where")
def where(condition: Node, x1: Node, x2: Node) -> Node:
    return ops.where(condition, x1, x2)


@operator("ewise_fma")
def ewise_fma(x1: Node, x2: Node, x3: Node) -> Node:
    return ops.add(ops.multiply(x1, x2), x3)
