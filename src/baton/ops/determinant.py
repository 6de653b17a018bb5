"""The determinant, by Gaussian elimination."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton.base.dtype import Array, float64, int64
from baton.graph import Node, f16, f32, f64, i32, rejected, sample
from baton.ops.binary import equal, multiply
from baton.ops.core import op
from baton.ops.elementwise import FLOATS, as_dtype, in_float64, where
from baton.ops.masks import positions
from baton.ops.shape import unsqueeze
from baton.tensor import Tensor, dims, require_equal, same_dtype
from baton.tensor.script import allocate, cast, grid, output, parallel_grid, script


@script
def _eliminate(x: Tensor) -> Any:
    n, y = x.shape[-1], output(x.shape[:-2], x.dtype)
    for item in parallel_grid(y.shape):
        a, product = allocate((n, n), float64), cast(1, float64)
        for i, j in grid((n, n)):
            a[i, j] = x[*item, i, j]
        for k in range(n):
            # The largest pivot keeps every multiplier within 1.
            best = cast(k, int64)
            for i in range(k + 1, n):
                if abs(a[i, k]) > abs(a[best, k]) or a[i, k] != a[i, k]:
                    best = i
            for j in range(k, n):
                a[k, j], a[best, j] = a[best, j], a[k, j]
            pivot = a[k, k]
            product *= pivot if best == k else -pivot
            if pivot != 0:
                for i in range(k + 1, n):
                    multiplier = a[i, k] / pivot
                    for j in range(k + 1, n):
                        a[i, j] -= multiplier * a[k, j]
        y[item] = product
    return y


def _reference(x: Array) -> Array:
    """What LAPACK makes of an infinity or a NaN depends on the steps that its build skips."""
    is_finite = np.isfinite(x).all((-2, -1))
    return np.where(is_finite, np.linalg.det(x), 0 if is_finite.all() else _eliminate(x))


def _gradient(g: Node, y: Node, x: Node) -> list[Node]:
    """Cofactor (i, j) is the determinant with row i made unit vector j. An inverse may not exist."""
    n = x.shape[-1]
    is_row_i = equal(positions(n, 3), positions(n, 1))
    unit_j = as_dtype(equal(positions(n, 2), positions(n)), x.dtype)
    cofactors = determinant(where(is_row_i, unit_j, unsqueeze(x, axes=(-4, -3))))
    return [multiply(unsqueeze(g, axes=(-2, -1)), cofactors)]


@op(
    reference=in_float64(_reference),
    gradient=_gradient,
    samples=[
        sample(f32[2, 4, 4]),
        sample(f64["n", "n"]),
        sample(f16[2, 1, 2, 2]),
        sample(np.array([[0.0, 2.0], [3.0, 1.0]])),
        sample(np.array([[0.0, 2.0], [0.0, 1.0]])),
        sample(np.array([[[0, np.nan], [0, np.nan]], [[np.inf, 0], [0, 2]], [[1, 2], [3, 4]]])),
        sample(f32[0, 0]),
        rejected(f32[2, 3], match="square"),
        rejected(i32[2, 2], match="not int32"),
    ],
)
def determinant(x: Tensor) -> Tensor:
    """Return the determinant of each matrix in `x` [..., n, n], worked out in float64."""
    *_, rows, columns = dims(x, min_rank=2)
    require_equal(rows, columns, f"the matrices must be square, not {rows} by {columns}")
    same_dtype(x, kinds=FLOATS)
    y: Tensor = _eliminate(x)
    return y
