"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton.base import numerics
from baton.base.dtype import Array, DType
from baton.graph import Fusion, Node, bf16, f16, f32, f64, i32, rejected, sample
from baton.ops.core import composite, op
from baton.ops.gradients import shaped_like, sum_to
from baton.ops.shape import reshape, transpose
from baton.scalar import Expr, volume
from baton.tensor import (
    Tensor,
    broadcast_indices,
    broadcast_shapes,
    compute,
    dims,
    require_equal,
    same_dtype,
    sum_over,
)


def product_type(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    """For references: the type to multiply matrices in. BLAS sums in blocks, and has none above float64."""
    return dtype if dtype == np.float64 else numerics.summing_type(dtype, terms, most=4096)


def matmul_reference(a: Array, b: Array) -> Array:
    wide = product_type(a.dtype, a.shape[-1])
    return np.asarray(a.astype(wide, copy=False) @ b.astype(wide, copy=False)).astype(a.dtype, copy=False)


def _matmul_gradient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    def swapped(x: Node) -> Node:
        return transpose(x, axes=(*range(x.rank - 2), -1, -2))

    def summed(product: Node, x: Node) -> Node:
        return shaped_like(sum_to(product, (*x.shape[:-2], *product.shape[-2:])), x)

    of_a = summed(matmul(g, swapped(b)), a)
    if b.rank == 2:  # One product over every row, rather than a matrix for each item and then their sum.
        a, g = (reshape(x, shape=(volume(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    return [of_a, summed(matmul(swapped(a), g), b)]


@op(
    fusion=Fusion.CONTRACTION,
    reference=matmul_reference,
    gradient=_matmul_gradient,
    samples=[
        sample(f32[3, 5], f32[5, 7]),
        sample(f32[13, 9], f32[9, 70]),
        sample(f32["batch", 1, 7, "k"], f32[3, "k", "n"]),
        sample(f32[2, "m", 6], f32[6, 20]),
        sample(f64[7, 3], f64[3, 9]),
        sample(f16[1, 2100], f16[2100, 2]),
        sample(bf16[4, 6], bf16[6, 3]),
        sample(i32[2, 3, 4], i32[2, 4, 5]),
        sample(f32[3, 0], f32[0, 7]),  # An empty sum is zero.
        sample(f32[0, 3], f32[3, 7]),
        rejected(f32[3, 5], f32[7, 5], match="5 columns"),
        rejected(f32[5], f32[5, 7], match="rank"),
    ],
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply `a` [..., m, k] by `b` [..., k, n], broadcasting the leading axes."""
    return matrix_product(a, b, same_dtype(a, b, kinds="int uint float"))


def matrix_product(a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    (*a_batch, m, k), (*b_batch, b_k, n) = dims(a, min_rank=2), dims(b, min_rank=2)
    require_equal(k, b_k, f"a has {k} columns but b has {b_k} rows")
    batch = broadcast_shapes(a_batch, b_batch)
    wide = dtype.accumulator

    def element(*point: Expr) -> Expr:
        *item, i, j = point
        a_item, b_item = broadcast_indices(a_batch, batch, item), broadcast_indices(b_batch, batch, item)
        return sum_over(k, lambda r: a[*a_item, i, r].cast(wide) * b[*b_item, r, j].cast(wide)).cast(dtype)

    return compute((*batch, m, n), element)


@composite(
    reference=lambda x, w: matmul_reference(x, w.T),
    samples=[
        sample(f32[3, 5], f32[7, 5]),
        sample(f32[2, "length", 5], f32[33, 5]),
        rejected(f32[3, 5], f32[5, 7], match="features"),
    ],
)
def dense(x: Node, w: Node) -> Node:
    """Multiply `x` [..., m, k] by the transpose of `w` [n, k]."""
    k, w_k = dims(x, min_rank=2)[-1], dims(w, rank=2)[1]
    require_equal(
        k,
        w_k,
        f"x has {k} features but w expects {w_k}",
        hint="w is [out, in]; transpose it if yours is [in, out]",
    )
    return matmul(x, transpose(w, axes=(1, 0)))
