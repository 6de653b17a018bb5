"""Tensors that are made from extents alone."""

from __future__ import annotations

import numpy as np

from baton import scalar
from baton.base import numerics
from baton.base.dtype import DType, bool_, float16, float32, int8, int64
from baton.graph import Fusion, Node, boolean, constant, f32, rejected, sample
from baton.ops.core import composite, op
from baton.ops.elementwise import as_dtype, require_element_type
from baton.ops.gradients import no_gradient
from baton.ops.shape import reshape
from baton.ops.slicing import pick_piece
from baton.scalar import Extent
from baton.tensor import Tensor, compute, require


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda extent, dtype: numerics.convert(np.arange(extent, dtype=np.int64), dtype),
    gradient=no_gradient,
    samples=[
        sample(extent=19, dtype=int64),
        sample(extent=19, dtype=float32),
        sample(extent=3, dtype=float16),
        sample(extent=130, dtype=int8),
        sample(extent=0, dtype=int64),
        rejected(extent=-1, dtype=int64, match="negative extent"),
        rejected(extent=2, dtype=bool_, match="booleans"),
    ],
)
def iota(*, extent: Extent, dtype: DType) -> Tensor:
    """Return the vector 0, 1, ..., `extent` - 1."""
    require_element_type(dtype)
    require(dtype is not bool_, "booleans cannot count")
    return compute([extent], lambda i: i.cast(dtype))


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda values: np.array(values, np.int64),
    samples=[sample(values=(3, -1, 1 << 40)), sample(values=(7,)), sample(values=())],
)
def extents(*, values: tuple[Extent, ...]) -> Tensor:
    """Return an int64 vector of extents, which may be symbolic."""
    numbers = [scalar.cast(scalar.as_extent(value), int64) for value in values or [0]]
    return compute([len(values)], lambda i: pick_piece(i, range(len(numbers)), numbers.__getitem__))


@composite(
    reference=lambda x: np.array(x.shape, np.int64),
    samples=[sample(f32[2, 0, 3]), sample(boolean["n", 2, "m"]), sample(f32[()])],
)
def shape_of(x: Node) -> Node:
    """Return the shape of `x` as an int64 vector."""
    return extents(values=x.shape)


def extent_as_vector(extent: Extent) -> Node:
    """An int64 vector whose one element is `extent`."""
    return constant([extent], int64) if isinstance(extent, int) else extents(values=(extent,))


def extent_as_value(extent: Extent, dtype: DType) -> Node:
    """A 0-d tensor that holds `extent`: a constant, if that is known."""
    if isinstance(extent, int):
        return constant(numerics.convert(np.array(extent, np.int64), dtype))
    return as_dtype(reshape(extents(values=(extent,)), shape=()), dtype)
