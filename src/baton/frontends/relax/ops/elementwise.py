"""Relax's operators that work element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, dtype_of, float16, float32, int8, int32
from baton.frontends.relax.ops.vocabulary import call, operator
from baton.frontends.relay.ops.arguments import nearest
from baton.graph import Node, bf16, boolean, f16, f32, i32, i64, rejected, sample
from baton.graph.operator import find_operator
from baton.ops.edge_values import edges
from baton.ops.elementwise import as_dtype
from baton.tensor import same_dtype

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor isfinite isinf isnan log
    logical_not negative round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
""".split()  # noqa: SIM905
_BINARY = """
    add bitwise_and bitwise_or bitwise_xor divide equal floor_divide floor_mod greater greater_equal
    left_shift less less_equal logical_and logical_or logical_xor maximum minimum mod multiply not_equal
    power right_shift subtract
""".split()  # noqa: SIM905


def _as_in_relay(name: str) -> Any:
    """Return a decorator that defines an operator with the reference and samples of Relay's of that name."""
    relay = find_operator(name)
    assert relay.reference is not None
    return operator(name, reference=relay.reference, samples=relay.samples, doc=relay.definition.__doc__)


def _unary(name: str) -> None:
    def apply(x: Node) -> Node:
        return call(name, x)

    _as_in_relay(name)(apply)


def _binary(name: str) -> None:
    def apply(x1: Node, x2: Node) -> Node:
        return call(name, x1, x2)

    _as_in_relay(name)(apply)


for _name in _UNARY:
    _unary(_name)
for _name in _BINARY:
    _binary(_name)


@operator(
    "square",
    reference=np.square,
    samples=[sample(edges(float32)), sample(edges(int32)), rejected(boolean[2], match="not bool")],
)
def square(x: Node) -> Node:
    """Multiply each element by itself. Integers wrap."""
    return ops.multiply(x, x)


def _clip_reference(x: Array, *, min: float, max: float) -> Array:
    low, high = (nearest(bound, dtype_of(x.dtype)) for bound in (min, max))
    return numerics.maximum(numerics.minimum(x, high), low)


@operator(
    "clip",
    reference=_clip_reference,
    samples=[
        sample(edges(float32), min=-0.5, max=6),
        sample(edges(int8), min=-1000, max=2.5),
        sample(f16[2, "n"], min=0.5, max=-0.5),
    ],
)
def clip(x: Node, min: float, max: float) -> Node:
    """Keep each element between two numbers. Where they cross, the result is `min`."""
    return call("clip", x, a_min=min, a_max=min if min > max else max)


@operator(
    "astype",
    reference=lambda x, dtype: numerics.convert(x, dtype_of(dtype)),
    samples=[
        sample(edges(float32), dtype="float16"),
        sample(edges(float16), dtype="int8"),
        sample(i32[2, "n"], dtype="bool"),
        rejected(f32[2], dtype="float32x4", match="no dtype"),
    ],
)
def astype(x: Node, dtype: str) -> Node:
    """Convert each element to `dtype`."""
    return as_dtype(x, dtype_of(dtype))


@operator(
    "where",
    reference=np.where,
    samples=[
        sample(boolean[21], edges(float32), f32[()]),
        sample(boolean["n", 1], i64[3], i64["n", 3]),
        rejected(i32[3], f32[3], f32[3], match="kind bool"),
    ],
)
def where(condition: Node, x1: Node, x2: Node) -> Node:
    """Choose `x1` where `condition` holds and `x2` elsewhere, broadcasting all three."""
    return ops.where(condition, x1, x2)


def _fma_reference(*operands: Array) -> Array:
    dtype = dtype_of(operands[0].dtype)
    a, b, c = (x.astype(np.float64) if dtype.is_float else x for x in operands)
    return np.asarray(a * b + c).astype(dtype.numpy)


@operator(
    "ewise_fma",
    reference=_fma_reference,
    accuracy=Accuracy.NORMWISE,
    samples=[
        sample(f32[2, "n"], f32[2, "n"], f32[2, "n"]),
        sample(*(np.array([x], np.float16) for x in (300, 300, -6e4))),  # The product is beyond float16.
        sample(bf16[19], bf16[19], bf16[19]),
        sample(i32[3], i32[3], i32[3]),
        rejected(f32[3], f32[3], f16[3], match="one dtype"),
    ],
)
def ewise_fma(x1: Node, x2: Node, x3: Node) -> Node:
    """Compute `x1 * x2 + x3`."""
    a, b, c = (as_dtype(x, same_dtype(x1, x2, x3).accumulator) for x in (x1, x2, x3))
    return as_dtype(ops.add(ops.multiply(a, b), c), x1.dtype)
