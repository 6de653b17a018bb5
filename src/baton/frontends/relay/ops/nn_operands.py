"""What the layers of `relay.nn` do with their operands: convert them, and infer those that have no type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton.base import numerics
from baton.base.dtype import Array, dtype_of
from baton.graph import Node, TensorType, Type
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent
from baton.tensor import axis_of

Types = Sequence[Type | None]


def in_out_dtype(out_dtype: str | None, *operands: Node) -> list[Node]:
    """Operands are converted before they are multiplied, so with an `out_dtype` theirs may differ."""
    return [as_dtype(x, dtype_of(out_dtype)) if out_dtype else x for x in operands]


def with_out_dtype(formula: Callable[..., Array]) -> Callable[..., Array]:
    """For references: `formula` on operands converted to `out_dtype`, summing in its accumulator."""

    def reference(*operands: Array, out_dtype: str | None, **attrs: Any) -> Array:
        dtype = dtype_of(out_dtype or operands[0].dtype)
        wide = (numerics.convert(x, dtype).astype(dtype.accumulator.numpy, copy=False) for x in operands)
        return formula(*wide, **attrs).astype(dtype.numpy, copy=False)

    return reference


def parameters_of_shape(
    shape_of: Callable[..., Sequence[Extent] | None], first: int = 1
) -> Callable[..., Types]:
    """An `infer` rule: operands from `first` on have the data's dtype and `shape_of(data, **attrs)`."""

    def infer(*types: Type | None, **attrs: Any) -> Types:
        data = types[0]
        if not isinstance(data, TensorType) or (shape := shape_of(data, **attrs)) is None:
            return types
        return [*types[:first], *(t or TensorType(tuple(shape), data.dtype) for t in types[first:])]

    return infer


vectors_along_axis = parameters_of_shape(lambda data, axis, **_: [data.shape[axis_of(axis, data.rank)]])
