"""Tensor expressions, and their lowering to loops."""

from baton.scalar.reducers import max_over, min_over, product_over, reduce_over, reducer, sum_over
from baton.tensor.broadcast import broadcast_indices, broadcast_shapes, elementwise
from baton.tensor.compute import Compute, Procedure, Tensor, compute, placeholder, procedure
from baton.tensor.lower import lower
from baton.tensor.requirements import (
    axes_of,
    axis_of,
    dims,
    require,
    require_equal,
    require_one_of,
    require_shape,
    same_dtype,
    show,
)

__all__ = [
    "Compute",
    "Procedure",
    "Tensor",
    "axes_of",
    "axis_of",
    "broadcast_indices",
    "broadcast_shapes",
    "compute",
    "dims",
    "elementwise",
    "lower",
    "max_over",
    "min_over",
    "placeholder",
    "procedure",
    "product_over",
    "reduce_over",
    "reducer",
    "require",
    "require_equal",
    "require_one_of",
    "require_shape",
    "same_dtype",
    "show",
    "sum_over",
]
