"""Relax's operators that change shapes and move elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array
from baton.frontends.builders import flattened
from baton.frontends.relax.ops.vocabulary import call, operator
from baton.frontends.relay.ops.arguments import as_tuple
from baton.graph import Node, boolean, f16, f32, i32, items, rejected, sample, symbol
from baton.tensor import axis_of, require, show


@operator(
    "reshape",
    reference=lambda x, shape: x.reshape([n or x.shape[axis] for axis, n in enumerate(as_tuple(shape))]),
    samples=[
        sample(f32[2, 3, 4], shape=(4, -1)),
        sample(i32["n", 6], shape=(0, 2, 3)),
        sample(f16["n", 4], shape=(2, symbol("n"), 2)),
        sample(f32[1, 1], shape=()),
        rejected(f32[2, 3], shape=(-2,), match="no negative extent but -1"),
        rejected(f32[2, 3], shape=(4, 2), match="elements"),
    ],
)
def reshape(x: Node, shape: Any) -> Node:
    """Give the elements another shape. An extent of 0 is that of `x`, and one of -1 is inferred."""
    extents = as_tuple(shape)
    # Relay would read these as codes that copy, merge and split axes.
    has_code = any(isinstance(n, int) and n < -1 for n in extents)
    require(not has_code, f"a shape has no negative extent but -1, and this is {show(extents)}")
    return call("reshape", x, newshape=extents)


@operator("flatten", reference=np.ravel, samples=[sample(f32[2, "n", 3]), sample(i32[()])])
def flatten(x: Node) -> Node:
    """Put all the elements in one vector."""
    return flattened(x)


@operator(
    "permute_dims",
    reference=np.transpose,
    samples=[
        sample(f32[2, 3, "n"], axes=(1, -1, 0)),
        sample(i32[2, 3, 4]),
        rejected(f32[2, 3], axes=(0, 0), match="twice"),
    ],
)
def permute_dims(x: Node, axes: Any = None) -> Node:
    """Put the axes in the given order, or by default in the opposite one."""
    require(axes is None or len(axes) == x.rank, f"axes must list all {x.rank} axes")
    return call("transpose", x, axes=axes)


@operator(
    "expand_dims",
    reference=np.expand_dims,
    samples=[
        sample(f32[2, "n"], axis=(0, -1)),
        sample(i32[2, 3], axis=1),
        rejected(f32[2], axis=2, match="no axis 2"),
    ],
)
def expand_dims(x: Node, axis: Any) -> Node:
    """Add axes of extent 1, at these positions in the result."""
    return ops.unsqueeze(x, axes=as_tuple(axis))


@operator(
    "squeeze",
    reference=np.squeeze,
    samples=[
        sample(f32[1, 3, 1]),
        sample(f32[1, "n", 1], axis=-1),
        sample(i32[1, 3, 1], axis=(0, 2)),
        sample(i32[1, 3], axis=()),
        rejected(f32[1, 3], axis=1, match="extent 3, not 1"),
    ],
)
def squeeze(x: Node, axis: Any = None) -> Node:
    """Remove the given axes, which must have extent 1, or by default all that do."""
    return call("squeeze", x) if axis is None else ops.squeeze(x, axes=as_tuple(axis))


@operator(
    "broadcast_to",
    reference=lambda x, shape: np.broadcast_to(x, shape).copy(),
    samples=[
        sample(f32["n", 1], shape=(2, symbol("n"), 3)),
        sample(boolean[()], shape=(4,)),
        rejected(f32[2], shape=(3,), match="does not broadcast"),
    ],
)
def broadcast_to(x: Node, shape: Any) -> Node:
    """Repeat `x` along new leading axes, and along those of extent 1, to fill `shape`."""
    return ops.broadcast_to(x, shape=shape)


@operator(
    "concat",
    reference=lambda tensors, axis: np.concatenate(as_tuple(tensors), axis),
    samples=[
        sample((f32["n", 3], f32[2, 3])),
        sample((i32[2, 1], i32[2, 0], i32[2, 4]), axis=-1),
        sample((f32[2, 3], f32[4]), axis=None),
        rejected((f32[2, 3], f32[2, 4]), match="shape|extent"),
    ],
)
def concat(tensors: Node, axis: int | None = 0) -> Node:
    """Join tensors end to end along `axis`. Without an axis, they are flattened first."""
    parts = [flattened(x) if axis is None else x for x in items(tensors)]
    return ops.concatenate(*parts, axis=axis or 0)


@operator(
    "stack",
    reference=np.stack,
    samples=[sample((f32["n", 3], f32["n", 3])), sample((i32[2], i32[2], i32[2]), axis=-1)],
)
def stack(tensors: Node, axis: int = 0) -> Node:
    """Join tensors of one shape along a new axis."""
    return call("stack", tensors, axis=axis)


def _split_reference(x: Array, *, indices_or_sections: Any, axis: int) -> Any:
    cuts = indices_or_sections
    if isinstance(cuts, int):
        cuts = -(-x.shape[axis] // cuts) * np.arange(1, cuts)
    parts = np.split(x, cuts, axis)
    return parts[0] if indices_or_sections == 1 else tuple(parts)


@operator(
    "split",
    reference=_split_reference,
    samples=[
        sample(f32[2, 5], indices_or_sections=2, axis=1),
        sample(i32[4, "n"], indices_or_sections=3),
        sample(f32[5, 2], indices_or_sections=(1, 3), axis=-2),
        sample(f32[3], indices_or_sections=1),
        rejected(f32[3], indices_or_sections=0, match="0 sections"),
    ],
)
def split(x: Node, indices_or_sections: Any, axis: int = 0) -> Node:
    """Cut `x` at the given positions, or into so many sections, of which the last may be shorter.

    One section is `x` itself, and not a tuple.
    """
    cuts, extent = indices_or_sections, x.shape[axis_of(axis, x.rank)]
    if not isinstance(cuts, int):
        return call("split", x, indices_or_sections=cuts, axis=axis)
    require(cuts > 0, f"there cannot be {cuts} sections")
    size = (extent + cuts - 1) // cuts
    return (
        ops.split(x, sizes=[size] * (cuts - 1) + [extent - size * (cuts - 1)], axis=axis) if cuts > 1 else x
    )


@operator(
    "repeat",
    reference=np.repeat,
    samples=[sample(f32[2, 3], repeats=2), sample(i32["n", 2], repeats=3, axis=-1)],
)
def repeat(data: Node, repeats: int, axis: int | None = None) -> Node:
    """Repeat each slice along `axis`, or each element of the flattened tensor."""
    return call("repeat", flattened(data) if axis is None else data, repeats=repeats, axis=axis or 0)


@operator(
    "tile",
    reference=lambda data, repeats: np.tile(data, repeats),
    samples=[sample(f32["n", 3], repeats=2), sample(i32[2], repeats=(2, 1, 3))],
)
def tile(data: Node, repeats: Any) -> Node:
    """Lay copies of `data` side by side. The counts are those of the last axes, as in NumPy."""
    return call("tile", data, reps=as_tuple(repeats))


@operator(
    "flip",
    reference=np.flip,
    samples=[
        sample(f32[2, "n"], axis=-1),
        sample(i32[3, 2], axis=0),
        rejected(f32[2], axis=1, match="no axis 1"),
    ],
)
def flip(data: Node, axis: int) -> Node:
    """Reverse the order along one axis."""
    return ops.flip(data, axes=(axis,))
