"""Relay's operators that work on each element by itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, bool_, dtype_of, float16, float32, int8, int32, int64
from baton.frontends.relay.ops.arguments import nearest
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, bf16, boolean, constant, f16, f32, i32, i64, rejected, sample, tensor_type, u8
from baton.graph.samples import Sample
from baton.ops.edge_values import edge_pairs, edges
from baton.ops.elementwise import ANYTHING, BITS, FLOATS, INTEGERS, NUMBERS, as_dtype, in_float64
from baton.tensor import same_dtype

_DTYPES = [float32, float16, int32, bool_]


def _samples(kinds: str, count: int) -> list[Sample]:
    return [
        sample(*(edge_pairs(dtype) if count == 2 else [edges(dtype)]))
        if dtype.kind in kinds.split()
        else rejected(*[tensor_type([3], dtype)] * count, match=f"not {dtype}")
        for dtype in _DTYPES
    ]


def _unary(
    name: str, build: Callable[[Node], Node], reference: Callable[..., Array], doc: str | None, kinds: str
) -> None:
    def definition(data: Node) -> Node:
        same_dtype(data, kinds=kinds)
        return build(data)

    definition.__doc__ = doc
    composite(name=name, reference=reference, samples=_samples(kinds, 1))(definition)


def _binary(
    name: str,
    build: Callable[..., Node],
    reference: Callable[..., Array],
    doc: str | None,
    kinds: str,
    accuracy: Accuracy | None = None,
) -> None:
    def definition(lhs: Node, rhs: Node) -> Node:
        same_dtype(lhs, rhs, kinds=kinds)
        return build(lhs, rhs)

    definition.__doc__ = doc
    samples = [*_samples(kinds, 2), rejected(f32[3], i32[3], match="one dtype")]
    composite(name=name, reference=reference, accuracy=accuracy, samples=samples)(definition)


# These mean what the core operator means, so they share its reference and its description.
_UNARY_ALIASES = {
    FLOATS: {
        **{op.short_name: op for op in (ops.exp, ops.log, ops.log2, ops.log10, ops.sqrt, ops.rsqrt, ops.erf)},
        **{
            op.short_name: op for op in (ops.sin, ops.cos, ops.tan, ops.asin, ops.acos, ops.atan, ops.sigmoid)
        },
        **{op.short_name: op for op in (ops.sinh, ops.cosh, ops.tanh, ops.asinh, ops.acosh, ops.atanh)},
        **{f"fast_{op.short_name}": op for op in (ops.exp, ops.tanh, ops.erf)},
    },
    NUMBERS: {op.short_name: op for op in (ops.abs_, ops.negative, ops.sign)},
    BITS: {"bitwise_not": ops.bitwise_not},
    "bool": {"logical_not": ops.bitwise_not},
}
_BINARY_ALIASES = {
    FLOATS: {"power": ops.power},
    NUMBERS: {
        **{op.short_name: op for op in (ops.add, ops.subtract, ops.multiply, ops.divide)},
        **{op.short_name: op for op in (ops.floor_divide, ops.floor_mod, ops.trunc_mod)},
        "mod": ops.trunc_mod,
    },
    ANYTHING: {
        **{op.short_name: op for op in (ops.maximum, ops.minimum, ops.equal, ops.not_equal)},
        **{op.short_name: op for op in (ops.less, ops.less_equal, ops.greater, ops.greater_equal)},
    },
    BITS: {op.short_name: op for op in (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor)},
    INTEGERS: {op.short_name: op for op in (ops.left_shift, ops.right_shift)},
    "bool": {"logical_and": ops.bitwise_and, "logical_or": ops.bitwise_or, "logical_xor": ops.bitwise_xor},
}
for _define, _aliases in ((_unary, _UNARY_ALIASES), (_binary, _BINARY_ALIASES)):
    for _kinds, _operators in _aliases.items():
        for _name, _core in _operators.items():
            assert _core.reference is not None
            _define(_name, _core, _core.reference, _core.definition.__doc__, _kinds)


def _rounding(name: str, core: Callable[[Node], Node], reference: Callable[..., Array], how: str) -> None:
    _unary(
        name,
        lambda x: core(x) if x.dtype.is_float else x,
        lambda x: in_float64(reference)(x) if dtype_of(x.dtype).is_float else x,
        f"Round {how}. An integer stays as it is.",
        NUMBERS,
    )


def _round_away(x: Array) -> Array:
    return np.where(np.abs(np.modf(x)[0]) == 0.5, x + np.copysign(0.5, x), np.rint(x))


_rounding("floor", ops.floor, np.floor, "down")
_rounding("ceil", ops.ceil, np.ceil, "up")
_rounding("trunc", ops.trunc, np.trunc, "towards zero")
_rounding("round", ops.round_away, _round_away, "to nearest, and halves away from zero")


def _is_infinite(x: Node) -> Node:
    return ops.isinf(x) if x.dtype.is_float else ops.not_equal(x, x)


def _is_finite(x: Node) -> Node:
    return ops.less(ops.abs_(x), math.inf) if x.dtype.is_float else ops.equal(x, x)


def _truncated_quotient(a: Node, b: Node) -> Node:
    dtype = same_dtype(a, b)
    if not dtype.is_float:
        return ops.divide(a, b)
    return as_dtype(ops.trunc(ops.divide(*(as_dtype(x, dtype.accumulator) for x in (a, b)))), dtype)


_unary("isnan", lambda x: ops.not_equal(x, x), np.isnan, "Whether an element is NaN.", ANYTHING)
_unary("isinf", _is_infinite, np.isinf, "Whether an element is infinite.", ANYTHING)
_unary("isfinite", _is_finite, np.isfinite, "Whether an element is neither infinite nor NaN.", ANYTHING)
_unary("copy", lambda x: x, np.copy, "The same tensor.", ANYTHING)
_binary(
    "trunc_divide",
    _truncated_quotient,
    numerics.truncating_divide,
    "`a / b` rounded to zero.",
    NUMBERS,
    Accuracy.EXACT,
)


def _clip_reference(a: Array, *, a_min: float, a_max: float) -> Array:
    bounds = [nearest(x, dtype_of(a.dtype)) for x in (a_min, a_max)]
    return np.asarray(np.clip(a, *bounds), a.dtype)  # NumPy clips bfloat16 as float32.


@composite(
    reference=_clip_reference,
    samples=[
        sample(edges(float32), a_min=0, a_max=6.0),
        sample(edges(int8), a_min=-1e9, a_max=2.0),
        sample(edges(int64), a_min=-(2**70), a_max=2**62 + 1),
        sample(f16["n"], a_min=0.0, a_max=3.4e38),
        sample(bf16[5], a_min=-0.5, a_max=0.5),
    ],
)
def clip(a: Node, *, a_min: float, a_max: float) -> Node:
    """Keep each element between two numbers."""
    return ops.clip(a, constant(nearest(a_min, a.dtype)), constant(nearest(a_max, a.dtype)))


@composite(
    reference=lambda condition, x, y: np.where(condition != 0, x, y),
    samples=[
        sample(boolean["n", 1], f32[3], f32[()]),
        sample(np.array([0, -2, 0.5], np.float32), i64[3], i64[2, 3]),
        rejected(boolean[3], f32[3], i32[3], match="one dtype"),
    ],
)
def where(condition: Node, x: Node, y: Node) -> Node:
    """`x` where `condition` is not zero and `y` elsewhere, broadcasting all three."""
    return ops.where(as_dtype(condition, bool_), x, y)


@composite(
    reference=lambda data, dtype: numerics.convert(data, dtype_of(dtype)),
    samples=[
        sample(edges(float32), dtype="int32"),
        sample(i32[2, "n"], dtype="bool"),
        rejected(f32[2], dtype="float32x4", match="no dtype"),
    ],
)
def cast(data: Node, *, dtype: str) -> Node:
    """Convert to `dtype`."""
    return as_dtype(data, dtype_of(dtype))


@composite(
    reference=lambda data, dtype_like: numerics.convert(data, dtype_of(dtype_like.dtype)),
    samples=[sample(f32[2, 3], u8[5])],
)
def cast_like(data: Node, dtype_like: Node) -> Node:
    """Convert to the dtype of `dtype_like`."""
    return as_dtype(data, dtype_like.dtype)


@composite(
    reference=lambda data, dtype: data.view(dtype_of(dtype).numpy),
    samples=[sample(f32[2, "n"], dtype="int32"), rejected(f32[2], dtype="int8", match="sizes differ")],
)
def reinterpret(data: Node, *, dtype: str) -> Node:
    """The same bits as another dtype of the same size."""
    return ops.bitcast(data, dtype=dtype_of(dtype))


def _fixed_point_reference(data: Array, *, multiplier: int, shift: int) -> Array:
    """The product wraps as an int64 does."""
    products, scale = data.ravel().astype(np.int64) * multiplier, Fraction(2) ** (shift - 31)
    exact = [math.floor(x * scale + Fraction(1, 2)) % 2**64 for x in products.tolist()]
    return np.array(exact, np.uint64).astype(data.dtype).reshape(data.shape)


@composite(
    reference=_fixed_point_reference,
    samples=[
        sample(np.arange(-6, 7, dtype=np.int32), multiplier=1 << 30, shift=-1),
        *(sample(edges(int32), multiplier=1395864320, shift=shift) for shift in (-40, -3, 2, 31, 33)),
        rejected(f32[2], multiplier=1, shift=0, match="kind int or uint"),
    ],
)
def fixed_point_multiply(data: Node, *, multiplier: int, shift: int) -> Node:
    """`data * multiplier * 2 ** (shift - 31)`, with halves rounded up."""
    same_dtype(data, kinds=INTEGERS)
    product = ops.multiply(as_dtype(data, int64), multiplier)
    if shift >= 31:
        return as_dtype(ops.left_shift(product, shift - 31), data.dtype)
    halves = ops.right_shift(product, 30 - shift)
    return as_dtype(ops.right_shift(ops.add(halves, 1), 1), data.dtype)
