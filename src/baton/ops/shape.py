"""Operators that rearrange elements without looking at them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from baton import ops, scalar
from baton.graph import Fusion, Node, boolean, f16, f32, i64, rejected, sample, symbol
from baton.ops.core import composite, op
from baton.ops.gradients import shaped_like, sum_to
from baton.scalar import Expr, Extent
from baton.tensor import (
    Tensor,
    axes_of,
    broadcast_indices,
    compute,
    require,
    require_equal,
    require_shape,
    show,
)


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, shape: x.reshape(shape),
    gradient=lambda g, y, x, shape: [shaped_like(g, x)],
    samples=[
        sample(f32[2, 3, 4], shape=(4, 6)),
        sample(i64["n", 6, 1], shape=(symbol("n"), 2, 3)),
        sample(f32["n", "m", 4], shape=(symbol("n") * symbol("m") * 2, 2)),
        sample(boolean[1, 1], shape=()),
        sample(f32[0, 3], shape=(5, 0)),
        rejected(f32[2, 3], shape=(4, 2), match="6 elements"),
    ],
)
def reshape(x: Tensor, *, shape: tuple[Extent, ...]) -> Tensor:
    """Give the same elements, in row-major order, another shape. Every extent is spelled out."""
    count, wanted = scalar.volume(x.shape), scalar.volume(shape)
    require_equal(count, wanted, f"{show(x.shape)} has {count} elements but {show(shape)} has {wanted}")

    def element(*point: Expr) -> Expr:
        source: list[Expr] = []
        for old, new in matching_axes(x.shape, shape):
            source += scalar.unravel(scalar.ravel(point[new], shape[new]), x.shape[old])
        return x[source]

    return compute(shape, element)


def matching_axes(old: Sequence[Extent], new: Sequence[Extent]) -> list[tuple[slice, slice]]:
    """Cut two shapes into runs of equal volume, so that indices mix only where they must."""
    runs, i, j = [], 0, 0
    for old_end in range(1, len(old)):
        volume = scalar.volume(old[i:old_end])
        new_end = next((end for end in range(j, len(new) + 1) if scalar.volume(new[j:end]) == volume), None)
        if new_end is not None:
            runs.append((slice(i, old_end), slice(j, new_end)))
            i, j = old_end, new_end
    return [*runs, (slice(i, len(old)), slice(j, len(new)))]


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, axes: np.transpose(x, axes),
    gradient=lambda g, y, x, axes: [transpose(g, axes=np.argsort(axes_of(axes, x.rank)))],
    samples=[
        sample(f32[2, 3, 20], axes=(2, 0, 1)),
        sample(i64["n", 3], axes=(-1, 0)),
        sample(f32[()], axes=()),
        rejected(f32[2, 3], axes=(0,), match="permutation"),
        rejected(f32[2, 3], axes=(1, 1), match="twice"),
    ],
)
def transpose(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """Permute the axes: axis i of the result is axis `axes[i]` of `x`."""
    require(len(axes) == x.rank, f"{list(axes)} is not a permutation of {x.rank} axes")
    order = axes_of(axes, x.rank)
    return compute([x.shape[a] for a in order], lambda *i: x[[i[order.index(a)] for a in range(x.rank)]])


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, shape: np.broadcast_to(x, shape).copy(),
    gradient=lambda g, y, x, shape: [sum_to(g, x.shape)],
    samples=[
        sample(f32[3, 1], shape=(2, 3, 19)),
        sample(i64["n"], shape=(2, symbol("n"))),
        sample(f16[1, "n"], shape=(symbol("n") + 1, 5)),
        sample(boolean[()], shape=(3,)),
        sample(f32[1, 2], shape=(0, 2)),
        rejected(f32[3], shape=(3, 1), match="does not broadcast"),
        rejected(f32[1, 3], shape=(3,), match="does not broadcast"),
    ],
)
def broadcast_to(x: Tensor, *, shape: tuple[Extent, ...]) -> Tensor:
    """Repeat `x` along new leading axes, and along its axes of extent 1, to fill `shape`."""
    require_broadcast(x.shape, shape)
    return compute(shape, lambda *i: x[broadcast_indices(x.shape, shape, i)])


def of_shape(x: Node, shape: Sequence[Extent], role: str) -> Node:
    """`x`, which must have `shape`, in those very extents, so that nothing later allows for a broadcast."""
    require_shape(x, shape, role)
    return x if x.shape == tuple(shape) else reshape(x, shape=shape)


def require_broadcast(shape: Sequence[Extent], to: Sequence[Extent]) -> None:
    message = f"{show(shape)} does not broadcast to {show(to)}"
    require(len(shape) <= len(to), message)
    for extent, full in zip(reversed(shape), reversed(to), strict=False):
        require(scalar.equal(extent, full) | scalar.equal(extent, 1), message)


def _tile_gradient(g: Node, y: Node, x: Node, *, repeats: tuple[Extent, ...]) -> list[Node]:
    copies = reshape(g, shape=[n for pair in zip(repeats, x.shape, strict=True) for n in pair])
    return [ops.reduce_sum(copies, axes=range(0, copies.rank, 2))]


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, repeats: np.tile(x, repeats),
    gradient=_tile_gradient,
    samples=[
        sample(f32[2, 7], repeats=(2, 3)),
        sample(i64["n", 2], repeats=(2, symbol("n"))),
        sample(boolean[2, 3], repeats=(0, 1)),
        sample(f32[0], repeats=(3,)),
        sample(f16[()], repeats=()),
        rejected(f32[2, 3], repeats=(2,), match="1 entries for 2 axes"),
        rejected(f32[0], repeats=(-1,), match="negative"),
    ],
)
def tile(x: Tensor, *, repeats: tuple[Extent, ...]) -> Tensor:
    """Repeat `x` end to end, `repeats[i]` times along each axis i."""
    require_one_per_axis(x.rank, repeats=repeats)
    require(scalar.all_of(count >= 0 for count in repeats), f"repeats cannot be negative: {show(repeats)}")
    axes = list(zip(x.shape, repeats, strict=True))

    def element(*point: Expr) -> Expr:
        return x[[i if count == 1 else i % n for i, (n, count) in zip(point, axes, strict=True)]]

    return compute([n * count for n, count in axes], element)


def require_one_per_axis(rank: int, **attrs: Sequence[object]) -> None:
    for name, values in attrs.items():
        require(len(values) == rank, f"{name} has {len(values)} entries for {rank} axes")


@composite(
    reference=lambda x, axes: np.squeeze(x, axes),
    samples=[
        sample(f32[1, "n", 1], axes=(-1, 0)),
        sample(i64[1], axes=(0,)),
        sample(f32[1, 2], axes=()),
        rejected(f32[0, 2], axes=(1,), match="extent 2"),
    ],
)
def squeeze(x: Node, *, axes: tuple[int, ...]) -> Node:
    """Remove `axes`, each of which has extent 1."""
    removed = axes_of(axes, len(x.shape))
    for axis in removed:
        require_equal(x.shape[axis], 1, f"axis {axis} has extent {x.shape[axis]}, not 1")
    return reshape(x, shape=[n for axis, n in enumerate(x.shape) if axis not in removed])


@composite(
    reference=lambda x, axes: np.expand_dims(x, axes),
    samples=[
        sample(f32["n", 3], axes=(-1, 0, 2)),
        sample(i64[()], axes=(0,)),
        rejected(f32[2], axes=(2,), match="no axis 2"),
    ],
)
def unsqueeze(x: Node, *, axes: tuple[int, ...]) -> Node:
    """Insert axes of extent 1. `axes` are their positions in the result."""
    rank, old = len(x.shape) + len(axes), iter(x.shape)
    added = axes_of(axes, rank)
    return reshape(x, shape=[1 if axis in added else next(old) for axis in range(rank)])
