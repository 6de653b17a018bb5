"""`relax.op.linear`, which is written in calls of other operators."""

from __future__ import annotations

from typing import Any

from baton.frontends.relax.ops.linear_algebra import matmul
from baton.frontends.relax.ops.manipulation import permute_dims
from baton.tvm.relax.op.calling import function_of

_matmul, _permute_dims = function_of(matmul), function_of(permute_dims)


def linear(data: Any, weight: Any, bias: Any = None, out_dtype: str | None = None) -> Any:
    """Multiply `data` by the transpose of `weight`, and add `bias`."""
    product = _matmul(data, _permute_dims(weight), out_dtype)
    return product if bias is None else product + bias
