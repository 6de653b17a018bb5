"""Relay's running sums and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.dtype import Array, dtype_of
from baton.frontends.builders import flattened
from baton.frontends.relay.ops.arguments import dtype_or
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, boolean, f32, i8, i32, rejected, sample
from baton.ops.elementwise import as_dtype
from baton.ops.scans import cumulative_reference


def _running(name: str, scan: Operator, fold: np.ufunc, doc: str) -> Operator:
    def reference(data: Array, *, axis: int | None, dtype: str | None, exclusive: Any) -> Array:
        x = numerics.convert(data, dtype_or(dtype, dtype_of(data.dtype)))
        x, axis = (x.ravel(), 0) if axis is None else (x, axis)
        return cumulative_reference(fold)(x, axis=axis, exclusive=bool(exclusive), reverse=False)

    def definition(
        data: Node, *, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
    ) -> Node:
        x = as_dtype(data, dtype_or(dtype, data.dtype))
        return scan(flattened(x) if axis is None else x, axis=axis or 0, exclusive=bool(exclusive))

    definition.__doc__ = doc
    samples = [
        sample(f32[2, 3]),
        sample(i32["n", 3], axis=0, exclusive=True),
        sample(i8[2, 9], axis=-1, dtype="int64"),
        sample(boolean[5], dtype="int32"),
        sample(f32[()]),
        sample(np.array([6e4, 6e4, -6e4, 1e-6], np.float16)),  # A total past float16 may come back.
        rejected(f32[2], axis=1, match="no axis 1"),
    ]
    return composite(name=name, reference=reference, samples=samples)(definition)


cumsum = _running(
    "cumsum", ops.cumulative_sum, np.add, "Running sums along `axis`, or of the flattened tensor."
)
cumprod = _running(
    "cumprod",
    ops.cumulative_product,
    np.multiply,
    "Running products along `axis`, or of the flattened tensor.",
)
