"""Relax's products of matrices."""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.frontends.builders import matrix_product
from baton.frontends.relax.ops.vocabulary import operator
from baton.frontends.relay.ops.arguments import as_tuple
from baton.frontends.relay.ops.nn_operands import in_out_dtype, with_out_dtype
from baton.graph import Node, f16, f32, i8, i32, items, rejected, sample
from baton.ops.contraction import einsum_reference


@operator(
    "matmul",
    reference=with_out_dtype(lambda a, b: np.asarray(a @ b)),
    samples=[
        sample(f32["n", 4], f32[4, 5]),
        sample(f32[2, 1, 3, 4], f32[5, 4, 2]),
        sample(f32[4], f32[2, 4, 3]),
        sample(f16[2, 3, 4], f16[4]),
        sample(f32[4], f32[4]),
        sample(np.full((2, 3), 100, np.int8), i8[3, 2], out_dtype="int32"),
        rejected(f32[3, 4], f32[3, 4], match="4 columns"),
        rejected(f32[()], f32[3], match="rank 1 or more"),
    ],
)
def matmul(x1: Node, x2: Node, out_dtype: str | None = None) -> Node:
    """Multiply matrices as NumPy does: a vector is a row on the left and a column on the right."""
    left, right = in_out_dtype(out_dtype, x1, x2)
    return matrix_product(left, right)


@operator(
    "einsum",
    reference=lambda operands, subscripts: einsum_reference(*as_tuple(operands), equation=subscripts),
    samples=[
        sample((f32["n", 4], f32[4, 5]), subscripts="ij,jk->ki"),
        sample((i32[3, 3],), subscripts="ii"),
        rejected((f32[2, 3],), subscripts="ijk", match="rank 2"),
    ],
)
def einsum(operands: Node, subscripts: str) -> Node:
    """Sum products of the elements of a tuple of tensors, as NumPy's `einsum` does."""
    return ops.einsum(*items(operands), equation=subscripts)
