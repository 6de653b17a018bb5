"""Writing one tensor into a part of another."""

from __future__ import annotations

import numpy as np

from baton.base.dtype import Array
from baton.graph import Accuracy, Call, Node, boolean, f16, f32, rejected, sample
from baton.loops import Builder, LoopKind
from baton.ops.core import op
from baton.ops.gradients import zeros_like
from baton.ops.slicing import slice_
from baton.scalar import Extent
from baton.tensor import Tensor, axis_of, dims, require, require_shape, same_dtype
from baton.tensor.compute import updated


def _update_slice_reference(x: Array, part: Array, *, axis: int, start: int) -> Array:
    y = x.copy()
    np.moveaxis(y, axis, 0)[start : start + part.shape[axis]] = np.moveaxis(part, axis, 0)
    return y


def _update_slice_gradient(g: Node, y: Call, x: Node, part: Node, *, axis: int, start: Extent) -> list[Node]:
    starts = [start if each == axis_of(axis, x.rank) else 0 for each in range(x.rank)]
    of_part = slice_(g, starts=starts, sizes=part.shape, steps=[1] * x.rank)
    return [y.op(g, zeros_like(part), axis=axis, start=start), of_part]


@op(
    accuracy=Accuracy.EXACT,
    gradient=_update_slice_gradient,
    reference=_update_slice_reference,
    updates_in_place=True,
    samples=[
        sample(f32[2, 7, 3], f32[2, 2, 3], axis=1, start=5),
        sample(f16["n", 5], f16["n", 2], axis=-1, start=1),
        sample(boolean[2, 3], boolean[2, 0], axis=1, start=3),
        rejected(f32[4], f32[2], axis=0, start=3, match="do not fit"),
        rejected(f32[4, 3], f32[2, 2], axis=0, start=0, match="has shape"),
    ],
)
def update_slice(x: Tensor, part: Tensor, *, axis: int, start: Extent) -> Tensor:
    """Return `x` with `part` in place of its elements from `start` on, along `axis`."""
    same_dtype(x, part)
    axis = axis_of(axis, x.rank)
    length, room = dims(part, rank=x.rank)[axis], x.shape[axis]
    require_shape(part, (*x.shape[:axis], length, *x.shape[axis + 1 :]), "the part")
    for condition in (start >= 0, start + length <= room):
        require(condition, f"{length} elements from {start} do not fit in an axis of {room}")

    def write(b: Builder, y: Tensor) -> None:
        with b.grid(part.shape[:-1], kind=LoopKind.PARALLEL) as row, b.loop(part.shape[-1]) as column:
            at = [*row, column]
            b.store(y[*at[:axis], start + at[axis], *at[axis + 1 :]], part[at])

    return updated(x, write)
