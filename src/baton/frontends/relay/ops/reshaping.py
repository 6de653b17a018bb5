"""Relay's operators that keep the elements in order and change the shape."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from baton import ops, scalar
from baton.base.dtype import int64
from baton.base.errors import ShapeError
from baton.frontends.relay.ops.arguments import (
    Shape,
    as_scalar,
    as_tuple,
    length_of,
)
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, f32, i32, i64, rejected, sample, symbol
from baton.ops.elementwise import as_dtype
from baton.ops.masks import as_positions, positions
from baton.scalar import Extent
from baton.tensor import axis_of, require, require_equal, show

COPY, INFER, COPY_REST, MERGE, SPLIT = 0, -1, -2, -3, -4


def _inferring(shape: Sequence[Extent], source: Sequence[Extent]) -> list[Extent]:
    """`shape`, with -1 replaced by the extent that gives it the volume of `source`."""
    require(shape.count(INFER) <= 1, f"{show(shape)} has more than one extent to infer")
    if INFER not in shape:
        return list(shape)
    # Cancelling common extents keeps a symbolic quotient simple, and has an answer when one of them is 0.
    old, new = Counter(source), Counter(n for n in shape if n != INFER)
    missing = scalar.as_expr(scalar.volume((old - new).elements())) // scalar.volume((new - old).elements())
    return [scalar.as_extent(missing) if n == INFER else n for n in shape]


def decode_shape(old: Sequence[Extent], codes: Sequence[Extent], allowzero: bool = False) -> list[Extent]:
    """The shape that `reshape` gives. Each code also uses up the extents of `old` that it stands for."""
    unread, pending = deque(old), deque(codes)

    def take(queue: deque[Extent]) -> Extent:
        require(bool(queue), f"newshape {show(codes)} runs past its own end or that of {show(old)}")
        return queue.popleft()

    shape: list[Extent] = []
    while pending:
        code = pending.popleft()
        if code == COPY and not allowzero:
            shape.append(take(unread))
        elif code == COPY_REST:
            shape += unread
            unread.clear()
        elif code == MERGE:
            shape.append(scalar.volume([take(unread), take(unread)]))
        elif code == SPLIT:
            whole, parts = take(unread), [take(pending), take(pending)]
            are_extents = all(not isinstance(n, int) or n >= INFER for n in parts)
            require(are_extents, f"{whole} does not split into {show(parts)}")
            shape += _inferring(parts, [whole])
            require_equal(scalar.volume(shape[-2:]), whole, f"{whole} does not split into {show(shape[-2:])}")
        else:
            require(not isinstance(code, int) or code >= INFER, f"{code} is no extent, and no code")
            shape.append(code)
            if unread:
                unread.popleft()
    return _inferring(shape, old)


@composite(
    reference=lambda data, newshape, allowzero: data.reshape(
        decode_shape(data.shape, as_tuple(newshape), allowzero)
    ),
    samples=[
        sample(f32[2, 3, 4], newshape=(4, 0, 2)),
        sample(f32["n", 3, 4], newshape=(-1, 2)),
        sample(f32["n", "m", 4], newshape=(symbol("n"), -1)),
        sample(i32[2, "n", 4, 5], newshape=(-3, -2, 1)),
        sample(f32[6, "n"], newshape=(-4, -1, 2, -2)),
        sample(f32[2, 3], newshape=-1),
        sample(f32[0, 4], newshape=(0, 2, -1)),
        sample(f32[3, 0], newshape=(0, 5), allowzero=True),
        sample(f32[1, 1], newshape=()),
        rejected(f32[2, 3], newshape=(4, -1), match="6 elements"),
        rejected(f32[2, 3], newshape=(-1, -1), match="more than one"),
        rejected(f32[2, 3], newshape=(0, -3), match="runs past"),
        rejected(f32[2, 3], newshape=(-4, 3, 1, 2), match="does not split"),
        rejected(f32[2, 3], newshape=(-5,), match="no code"),
    ],
)
def reshape(data: Node, *, newshape: Shape, allowzero: bool = False) -> Node:
    """Reshape. 0 copies an extent, -1 infers one, -2 copies the rest, -3 merges two and -4 splits one."""
    return ops.reshape(data, shape=decode_shape(data.shape, as_tuple(newshape), allowzero))


def _decode_from_right(old: Sequence[Extent], codes: Shape) -> list[Extent]:
    return decode_shape(old[::-1], as_tuple(codes)[::-1])[::-1]


@composite(
    reference=lambda data, newshape: data.reshape(_decode_from_right(data.shape, newshape)),
    samples=[sample(f32[10, "n", 4], newshape=(-1, 0)), sample(f32[2, 3, 4], newshape=(0, -3))],
)
def contrib_reverse_reshape(data: Node, *, newshape: Shape) -> Node:
    """`reshape`, reading both shapes from the right."""
    return ops.reshape(data, shape=_decode_from_right(data.shape, newshape))


def _spliced(
    lhs: Sequence[Extent],
    rhs: Sequence[Extent],
    lhs_begin: int,
    lhs_end: int | None,
    rhs_begin: int,
    rhs_end: int | None,
) -> list[Extent]:
    shape = list(lhs)
    shape[lhs_begin:lhs_end] = rhs[rhs_begin:rhs_end]
    return shape


@composite(
    reference=lambda data, shape_like, **bounds: data.reshape(
        _spliced(data.shape, shape_like.shape, **bounds)
    ),
    samples=[
        sample(f32[2, 3, 4], i32[6, 4]),
        sample(f32["n", 2, 3, 4], f32[5, 3, 2, 7], lhs_begin=1, lhs_end=-1, rhs_begin=1, rhs_end=3),
        rejected(f32[2, 3], f32[5], match="6 elements"),
    ],
)
def reshape_like(
    data: Node,
    shape_like: Node,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Node:
    """Reshape, replacing a run of the extents of `data` by a run of those of `shape_like`."""
    return ops.reshape(
        data, shape=_spliced(data.shape, shape_like.shape, lhs_begin, lhs_end, rhs_begin, rhs_end)
    )


@composite(
    reference=lambda data, axis, num_newaxis: np.expand_dims(
        data, [axis + i if axis >= 0 else axis - i for i in range(num_newaxis)]
    ),
    samples=[
        sample(f32[2, "n"], axis=1, num_newaxis=2),
        sample(i32[2, 3], axis=-3, num_newaxis=2),
        sample(f32[()], axis=-1),
        rejected(f32[2], axis=2, match="no axis 2"),
        rejected(f32[2], axis=0, num_newaxis=-1, match="negative"),
    ],
)
def expand_dims(data: Node, *, axis: int, num_newaxis: int = 1) -> Node:
    """Insert axes of extent 1 before `axis`; -1 puts them last."""
    require(num_newaxis >= 0, f"num_newaxis cannot be negative, but is {num_newaxis}")
    axis = axis_of(axis, data.rank + 1)
    return ops.unsqueeze(data, axes=range(axis, axis + num_newaxis))


@dynamic_form(
    expand_dims,
    "axis",
    read=np.ndarray.item,
    samples=[sample(f32[2, "n", 3], np.array(axis), num_newaxis=2) for axis in (0, 2, -1)],
)
def dyn_expand_dims(data: Node, position: Node, *, num_newaxis: int = 1) -> Node:
    """`expand_dims`, with the axis as an operand."""
    # Taking it from the possible axes counts a negative one from the end, and checks it.
    axis = ops.take(positions(data.rank + 1), as_positions(as_scalar(position)), axis=0)
    axes, ones = positions(data.rank + num_newaxis), [1] * num_newaxis
    before, after = ops.extents(values=(*data.shape, *ones)), ops.extents(values=(*ones, *data.shape))
    moved = ops.where(ops.less(axes, ops.add(axis, num_newaxis)), 1, after)
    extents = ops.where(ops.less(axes, axis), before, moved)
    return ops.with_extents(extents, lambda *shape: ops.reshape(data, shape=shape))


@composite(
    reference=lambda data, axis: np.squeeze(data, axis),
    samples=[
        sample(f32[1, 3, 1]),
        sample(f32[1, "n", 1], axis=-1),
        sample(i32[1, 2, 1], axis=(2, 0)),
        sample(f32[1], axis=()),
        rejected(f32[1, "n"], match="name the axes"),
        rejected(f32[2], axis=(0,), match="extent 2"),
    ],
)
def squeeze(data: Node, *, axis: int | tuple[int, ...] | None = None) -> Node:
    """Remove the given axes of extent 1, or else all of them."""
    if axis is None:
        if not data.tensor_type.is_static:
            raise ShapeError("the rank would depend on an unknown extent, so name the axes to remove")
        axis = tuple([a for a, n in enumerate(data.shape) if n == 1])
    return ops.squeeze(data, axes=as_tuple(axis))


@dynamic_form(
    squeeze,
    "axis",
    samples=[
        sample(f32[1, "n", 1, 1, 3], np.array([-2, 0])),
        sample(i32[1], np.array([0], np.int32)),
        rejected(f32[1], i64[2], match="2 axes from 1"),
    ],
)
def dyn_squeeze(data: Node, axes: Node, *, axis: object = None) -> Node:
    """`squeeze`, with the axes as an operand."""
    count = length_of(axes, "the axes")
    require(count <= data.rank, f"cannot remove {count} axes from {data.rank}")
    every = positions(data.rank)
    removed = ops.take(every, as_positions(axes), axis=0)
    # The j-th axis that stays comes after every axis up to which no more than j stay.
    gone = ops.reduce_sum(as_dtype(ops.less_equal(removed, positions(data.rank, 1)), int64), axes=(1,))
    earlier = ops.less(ops.subtract(every, gone), positions(data.rank - count, 1))
    kept = ops.reduce_sum(as_dtype(earlier, int64), axes=(1,))

    def squeezed(*extents: Extent) -> Node:
        require(
            scalar.all_of(scalar.as_expr(n).eq(1) for n in extents[:count]),
            "only extents of 1 can be removed",
        )
        return ops.reshape(data, shape=extents[count:])

    return ops.with_extents(
        ops.take(ops.shape_of(data), ops.concatenate(removed, kept, axis=0), axis=0), squeezed
    )
