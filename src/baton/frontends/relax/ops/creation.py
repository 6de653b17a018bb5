"""Relax's operators that make tensors from numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, dtype_of
from baton.frontends.relax.ops.vocabulary import operator
from baton.frontends.relay.ops.arguments import as_tuple, dtype_or
from baton.graph import Node, Operator, constant, f16, f32, i32, rejected, sample
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.tensor import require, require_shape


def _filled_reference(shape: Any, value: Array, dtype: Any) -> Array:
    return np.full(as_tuple(shape), numerics.convert(value, dtype_of(dtype)))


def _filled(shape: Any, value: Node, dtype: Any) -> Node:
    require_shape(value, (), "fill_value")
    return ops.broadcast_to(as_dtype(value, dtype_of(dtype)), shape=as_tuple(shape))


@operator(
    "full",
    reference=lambda value, shape, dtype: _filled_reference(shape, value, dtype or value.dtype),
    samples=[
        sample(f32[()], shape=(2, 3)),
        sample(np.array(-2.5, np.float32), shape=(4,), dtype="int32"),
        rejected(f32[3], shape=(2, 3), match="fill_value has shape"),
    ],
)
def full(shape: Any, fill_value: Node, dtype: str | None = None) -> Node:
    """Repeat a scalar to fill `shape`. By default the result has the scalar's dtype."""
    return _filled(shape, fill_value, dtype or fill_value.dtype)


@operator(
    "full_like",
    reference=lambda x, value, dtype: _filled_reference(x.shape, value, dtype or x.dtype),
    samples=[sample(f16[2, "n"], f32[()]), sample(i32[3], f32[()], dtype="float64")],
)
def full_like(x: Node, fill_value: Node, dtype: str | None = None) -> Node:
    """Repeat a scalar to fill the shape of `x`. By default the result has the dtype of `x`."""
    return _filled(x.shape, fill_value, dtype or x.dtype)


def _constants(name: str, value: int) -> tuple[Operator, Operator]:
    @operator(
        name,
        reference=lambda shape, dtype: np.full(as_tuple(shape), value, dtype_of(dtype).numpy),
        samples=[sample(shape=(2, 3), dtype="float32"), sample(shape=(), dtype="bool")],
        doc=f"Make a tensor of {name}.",
    )
    def filled(shape: Any, dtype: str) -> Node:
        return _filled(shape, constant(value, dtype), dtype)

    @operator(
        f"{name}_like",
        reference=lambda x, dtype: np.full(x.shape, value, dtype_of(dtype or x.dtype).numpy),
        samples=[sample(f32[2, "n"]), sample(f32[3], dtype="int8")],
        doc=f"Make a tensor of {name} with the shape of `x`, and by default its dtype.",
    )
    def filled_like(x: Node, dtype: str | None = None) -> Node:
        return _filled(x.shape, constant(value, dtype or x.dtype), dtype or x.dtype)

    return filled, filled_like


(zeros, zeros_like), (ones, ones_like) = _constants("zeros", 0), _constants("ones", 1)


def _arange_reference(*, start: Any, end: Any, step: Any, dtype: str | None) -> Array:
    values = np.arange(start, end, step) if end is not None else np.arange(0, start, step)
    return numerics.convert(values, dtype_of(dtype or ("float32" if values.dtype.kind == "f" else "int64")))


@operator(
    "arange",
    reference=_arange_reference,
    accuracy=Accuracy.NORMWISE,
    samples=[
        sample(start=5),
        sample(start=1, end=0, step=-0.3),
        sample(start=0, end=0.9, step=0.3),
        sample(start=7, end=-3, step=-4, dtype="int32"),
        sample(start=3, dtype="float16"),
        sample(start=3, end=1),
        rejected(start=0, end=3, step=0, match="cannot be 0"),
    ],
)
def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Node:
    """Count from `start` up to `end`, or from 0 up to `start`. Integers give int64, and floats float32."""
    first, last = (0, start) if end is None else (start, end)
    is_real = any(isinstance(x, float) for x in (first, last, step))
    require(step != 0, "the step cannot be 0")
    count = math.ceil((last - first) / step) if is_real else -((first - last) // step)
    wide = dtype_of("float64" if is_real else "int64")
    places = ops.iota(extent=scalar.as_extent(scalar.maximum(count, 0)), dtype=wide)
    origin = extent_as_value(first, wide) if isinstance(first, scalar.Expr) else first
    values = ops.add(ops.multiply(places, step), origin)
    return as_dtype(values, dtype_or(dtype, dtype_of("float32") if is_real else wide))
