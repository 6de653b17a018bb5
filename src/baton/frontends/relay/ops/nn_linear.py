"""The matrix products of `relay.nn`."""

from __future__ import annotations

from typing import Any

from baton import ops
from baton.base.dtype import Array
from baton.frontends.builders import matrix_product
from baton.frontends.relay.ops.nn_operands import in_out_dtype, parameters_of_shape, with_out_dtype
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, TensorType, f16, f32, i8, rejected, sample, u8
from baton.scalar import Extent
from baton.tensor import dims, require_equal


@with_out_dtype
def _product(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = True, **_: Any) -> Array:
    return (a.swapaxes(-1, -2) if transpose_a else a) @ (b.swapaxes(-1, -2) if transpose_b else b)


def _weight_shape(
    a: TensorType, *, units: int | None, transpose_a: bool = False, transpose_b: bool = True, **_: Any
) -> tuple[Extent, Extent] | None:
    features = dims(a, min_rank=1 + transpose_a)[-1 - transpose_a]
    return None if units is None else (units, features) if transpose_b else (features, units)


def _transposed(x: Node, wanted: bool) -> Node:
    if not wanted:
        return x
    return ops.transpose(x, axes=(*range(len(dims(x, min_rank=2)) - 2), -1, -2))


def _layer(a: Node, b: Node, units: int | None, transpose_b: bool) -> Node:
    """The product of a matrix, a stack of them or one row, and a matrix."""
    columns = dims(b, rank=2)[not transpose_b]
    if units is not None:
        require_equal(columns, units, f"units is {units} but the weight gives {columns}")
    return matrix_product(a, b, ops.dense if transpose_b else ops.matmul)


@composite(
    name="nn.dense",
    reference=_product,
    infer=parameters_of_shape(_weight_shape),
    samples=[
        sample(f32["n", 5], f32[7, 5], units=7),
        sample(f16[2, 3, 5], f16[4, 5]),
        sample(f32[5], f32[4, 5]),
        sample(u8[3, 9], i8[2, 9], out_dtype="int32"),
        rejected(f32[3, 5], f32[5, 7], match="features"),
        rejected(f32[3, 5], f32[7, 5], units=5, match="units is 5"),
    ],
)
def dense(data: Node, weight: Node, *, units: int | None = None, out_dtype: str | None = "") -> Node:
    """Multiply `data` [..., k] by the transpose of `weight` [units, k]."""
    x, w = in_out_dtype(out_dtype, data, weight)
    return _layer(x, w, units, transpose_b=True)


@composite(
    name="nn.matmul",
    reference=_product,
    infer=parameters_of_shape(_weight_shape),
    samples=[
        sample(f32[2, 3, 5], f32[5, 7], units=7),
        sample(f32[5, 3], f32[7, 5], transpose_a=True, transpose_b=1),
        sample(f16[3, 5], f16[5, 2], out_dtype="float32"),
        rejected(f32[3, 5], f32[7, 5], match="5 columns"),
    ],
)
def matmul(
    tensor_a: Node,
    tensor_b: Node,
    *,
    units: int | None = None,
    out_dtype: str | None = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Node:
    """Multiply `tensor_a` [..., m, k] by `tensor_b` [k, units], either of which may be given transposed."""
    a, b = in_out_dtype(out_dtype, tensor_a, tensor_b)
    return _layer(_transposed(a, transpose_a), b, units, transpose_b)


@composite(
    defaults_in_text={"transpose_b": False},
    name="nn.batch_matmul",
    reference=_product,
    samples=[
        sample(f32[2, 3, 5], f32[2, 4, 5]),
        sample(f32[1, 5, 3], f32["n", 5, 4], transpose_a=True, transpose_b=False),
        sample(i8[2, 3, 9], i8[1, 2, 9], out_dtype="int32"),
        rejected(f32[3, 5], f32[4, 5], match="rank 3"),
        rejected(f32[2, 3, 5], f32[3, 4, 5], match="do not broadcast"),
    ],
)
def batch_matmul(
    tensor_a: Node,
    tensor_b: Node,
    *,
    out_dtype: str | None = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Node:
    """Multiply two stacks of matrices, by default transposing the second. A stack of one is broadcast."""
    a, b = in_out_dtype(out_dtype, tensor_a, tensor_b)
    dims(a, rank=3)
    dims(b, rank=3)
    return ops.matmul(_transposed(a, transpose_a), _transposed(b, transpose_b))
