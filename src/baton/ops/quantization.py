"""Arithmetic on quantised tensors."""

from __future__ import annotations

import numpy as np

from baton.base.dtype import Array, int8, int32, uint8
from baton.graph import Fusion, between, i8, i32, rejected, sample, u8
from baton.ops.core import op
from baton.ops.linear import matrix_product
from baton.tensor import Tensor, require


def _integer_matmul_reference(a: Array, b: Array) -> Array:
    # Sums of up to 2**37 products are exact in float64, which NumPy multiplies far faster than integers.
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(np.int32)


@op(
    fusion=Fusion.CONTRACTION,
    reference=_integer_matmul_reference,
    samples=[
        sample(between(u8[13, 9], 0, 256), between(i8[9, 70], -128, 128)),
        sample(between(i8["batch", 1, 7, "k"], -128, 128), between(u8[3, "k", "n"], 0, 256)),
        # Instructions that add pairs of products in 16 bits would saturate here.
        sample(np.full((5, 4), 255, np.uint8), np.full((4, 3), -128, np.int8)),
        sample(np.full((5, 4), 255, np.uint8), np.full((4, 3), 255, np.uint8)),
        sample(i8[3, 0], i8[0, 7]),
        rejected(i32[3, 5], i8[5, 7], match="8-bit"),
        rejected(u8[3, 5], u8[7, 5], match="5 columns"),
    ],
)
def integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`matmul` of 8-bit integers, each signed or not, with sums that wrap in int32."""
    for x in (a, b):
        require(x.dtype in (int8, uint8), f"the operands must be 8-bit integers, not {x.dtype}")
    return matrix_product(a, b, int32)
