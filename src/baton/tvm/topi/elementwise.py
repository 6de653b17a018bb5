"""Unlike Relay's, topi's broadcasting functions take scalars too, and promote dtypes as scalars do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from baton import scalar
from baton.base.dtype import index, int32
from baton.tensor.compute import Compute, inline
from baton.tvm.te.tensor import Tensor
from baton.tvm.tir.expr import prim, promoted
from baton.tvm.topi.calling import as_tensor


def promoting(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def apply(lhs: Any, rhs: Any) -> Any:
        elements = [prim(scalar.Var("x", x.tensor.dtype)) if isinstance(x, Tensor) else x for x in (lhs, rhs)]
        dtype = promoted(*elements)[0].dtype
        operands = [as_tensor(x, int32 if dtype is index else dtype) for x in (lhs, rhs)]
        result = absorbing(function(*operands), *(x for x in operands if x is not lhs and x is not rhs))
        has_tensors = isinstance(lhs, Tensor) or isinstance(rhs, Tensor)
        return result if has_tensors else as_scalar(result)

    apply.__name__, apply.__doc__ = function.__name__, function.__doc__
    return apply


def on_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make an elementary function take integers too, as float32."""

    @functools.wraps(function)
    def apply(data: Tensor) -> Tensor:
        if not isinstance(data, Tensor) or data.tensor.dtype.is_float:
            return function(data)
        return absorbing(function(converted := data.astype("float32")), converted)

    return apply


def as_scalar(x: Tensor) -> Any:
    """The expression that defines a tensor of rank 0."""
    assert isinstance(x.tensor.definition, Compute)
    return prim(x.tensor.definition.body)


def absorbing(result: Tensor, *helpers: Tensor) -> Tensor:
    """`result`, with the casts and scalars that were made for it inlined, so that they are no stages."""
    if isinstance(old := result.tensor.definition, Compute):
        definitions = {
            x.tensor: x.tensor.definition for x in helpers if isinstance(x.tensor.definition, Compute)
        }
        result.tensor.definition = Compute(old.axes, inline(old.body, definitions), old.span)
    return result
