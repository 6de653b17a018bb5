"""Relay's operators that reorder, repeat, join and cut tensors."""

from __future__ import annotations

import itertools
import re

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array
from baton.frontends.builders import flattened
from baton.frontends.relay.ops.arguments import Shape, as_tuple, fields_of
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, boolean, constant, f32, i32, rejected, sample, symbol
from baton.graph.types import require_small_tuple
from baton.scalar import Extent
from baton.tensor import axis_of, dims, require, require_equal, require_shape


@composite(
    reference=lambda data, axes: np.transpose(data, axes or None),
    samples=[
        sample(f32[2, "n", 3]),
        sample(i32[2, 3, 4], axes=(1, -1, 0)),
        rejected(f32[2, 3], axes=(0,), match="permutation"),
    ],
)
def transpose(data: Node, *, axes: tuple[int, ...] | None = None) -> Node:
    """Permute the axes, or else reverse them."""
    return ops.transpose(data, axes=axes or range(data.rank)[::-1])


@composite(
    reference=lambda data, axis: np.concatenate(data, axis),
    samples=[
        sample((f32["n", 2], f32[1, 2], f32[3, 2])),
        sample((i32[2, 3], i32[2, 1]), axis=-1),
        rejected((f32[2], i32[2]), match="one dtype"),
        rejected(f32[2, 3], match="must be a tuple"),
    ],
)
def concatenate(data: Node, *, axis: int = 0) -> Node:
    """Join a tuple of tensors along `axis`."""
    return ops.concatenate(*fields_of(data), axis=axis)


@composite(
    reference=lambda data, axis: np.stack(data, axis),
    samples=[
        sample((f32[()], f32[()])),
        sample((i32["n", 3], i32["n", 3]), axis=-1),
        rejected((f32[2], f32[3]), match="has shape"),
        rejected(f32[2, 3], match="must be a tuple"),
    ],
)
def stack(data: Node, *, axis: int = 0) -> Node:
    """Join a tuple of tensors of one shape along a new `axis`."""
    parts = fields_of(data)
    for x in parts:
        require_shape(x, parts[0].shape, "a later tensor")
    return ops.concatenate(*(ops.unsqueeze(x, axes=(axis,)) for x in parts), axis=axis)


@composite(
    reference=lambda data, indices_or_sections, axis: np.split(data, indices_or_sections, axis),
    samples=[
        sample(f32[6, "n"], indices_or_sections=3),
        sample(i32[2, "n"], indices_or_sections=(1, 4), axis=-1),
        sample(f32[3], indices_or_sections=1),
        rejected(f32[5], indices_or_sections=2, match="2 equal parts"),
        rejected(f32[5], indices_or_sections=0, match="at least one"),
        rejected(f32[5], indices_or_sections=(3, 1), match="must rise"),
    ],
)
def split(data: Node, *, indices_or_sections: int | tuple[Extent, ...], axis: int = 0) -> Node:
    """A tuple of so many equal parts, or of the parts between the given positions."""
    extent = data.shape[axis_of(axis, data.rank)]
    if isinstance(count := indices_or_sections, int):
        require(count > 0, "there must be at least one part")
        require_small_tuple(count)
        require_equal(extent % count, 0, f"an extent of {extent} does not have {count} equal parts")
        return ops.split(data, sizes=[extent // count] * count, axis=axis)
    sizes = [stop - start for start, stop in itertools.pairwise([0, *count, extent])]
    require(scalar.all_of(n >= 0 for n in sizes), f"the positions {list(count)} must rise from 0 to {extent}")
    return ops.split(data, sizes=sizes, axis=axis)


@composite(
    reference=lambda data, reps: np.tile(data, reps),
    samples=[sample(f32[2, "n"], reps=(3,)), sample(i32[2], reps=(2, 1, 3)), sample(f32[2], reps=2)],
)
def tile(data: Node, *, reps: Shape) -> Node:
    """Copies of the whole tensor, end to end. `reps` and the shape are aligned at the right."""
    reps = as_tuple(reps)
    data = ops.unsqueeze(data, axes=range(len(reps) - data.rank))
    return ops.tile(data, repeats=(1,) * (data.rank - len(reps)) + reps)


@dynamic_form(tile, "reps", samples=[sample(f32[2, "n"], np.array(reps)) for reps in ([2], [2, 0, 3])])
def dyn_tile(data: Node, counts: Node, *, reps: object = None) -> Node:
    """`tile`, with the counts as an operand."""
    return ops.with_extents(counts, lambda *known: tile(data, reps=known))


@composite(
    reference=np.repeat,
    samples=[
        sample(f32[2, "n"], repeats=3, axis=-1),
        sample(i32[2, 3], repeats=2, axis=0),
        sample(f32[2, 3], repeats=2, axis=None),
        rejected(f32[2], repeats=-1, axis=0, match="negative"),
    ],
)
def repeat(data: Node, *, repeats: Extent, axis: int | None) -> Node:
    """Repeat each element along `axis`, or along the flattened tensor."""
    if axis is None:
        data, axis = flattened(data), 0
    axis = axis_of(axis, data.rank)
    before, extent, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    copies = ops.broadcast_to(ops.unsqueeze(data, axes=(axis + 1,)), shape=(*before, extent, repeats, *after))
    return ops.reshape(copies, shape=(*before, extent * repeats, *after))


@composite(reference=np.flip, samples=[sample(f32[2, "n"], axis=-1), sample(boolean[3, 2], axis=0)])
def reverse(data: Node, *, axis: int) -> Node:
    """Reverse the order of the elements along `axis`."""
    return ops.flip(data, axes=as_tuple(axis))


@composite(
    reference=lambda data, shape, dtype: np.broadcast_to(data, shape).copy(),
    samples=[
        sample(f32["n", 1], shape=(2, symbol("n"), 3)),
        sample(i32[()], shape=3, dtype=""),
        rejected(f32[2], shape=(3,), match="does not broadcast"),
    ],
)
def broadcast_to(data: Node, *, shape: Shape, dtype: str | None = "") -> Node:
    """Broadcast to `shape`. Text may add a `dtype`, which has no effect."""
    return ops.broadcast_to(data, shape=as_tuple(shape))


@dynamic_form(broadcast_to, "shape", samples=[sample(f32[3, 1], np.array([2, 3, 4]), shape=None)])
def dyn_broadcast_to(data: Node, extents: Node, *, shape: object = None, dtype: str | None = "") -> Node:
    """`broadcast_to`, with the shape as an operand."""
    return ops.with_extents(extents, lambda *known: ops.broadcast_to(data, shape=known))


@composite(
    reference=lambda data, broadcast_type: np.broadcast_to(data, broadcast_type.shape).copy(),
    samples=[sample(f32[3, 1], i32["n", 3, 2])],
)
def broadcast_to_like(data: Node, broadcast_type: Node) -> Node:
    """Broadcast to the shape of `broadcast_type`."""
    return ops.broadcast_to(data, shape=broadcast_type.shape)


def _read_layout(layout: str) -> tuple[list[str], dict[str, int]]:
    """The letter of each axis, and the block size of each capital that also has an inner axis."""
    axes = re.findall(r"([1-9]\d*)?([A-Za-z])", layout)
    letters = [letter for _, letter in axes]
    blocks = {letter.upper(): int(size) for size, letter in axes if size}
    well_formed = re.fullmatch(r"([A-Z]|[1-9]\d*[a-z])*", layout) and blocks.keys() <= set(letters)
    require(bool(well_formed) and len(set(letters)) == len(letters), f"{layout!r} is not a layout")
    return letters, blocks


def _layout_reference(data: Array, *, src_layout: str, dst_layout: str) -> Array:
    (old, old_blocks), (new, new_blocks) = _read_layout(src_layout), _read_layout(dst_layout)
    held = dict(zip(old, np.indices(data.shape), strict=True))
    places, extents = {}, {}
    for letter in filter(str.isupper, old):
        old_block, new_block = old_blocks.get(letter, 1), new_blocks.get(letter, 1)
        position = held[letter] * old_block + held.get(letter.lower(), 0)
        places[letter], places[letter.lower()] = np.divmod(position, new_block)
        extents[letter] = -(-data.shape[old.index(letter)] * old_block // new_block)
        extents[letter.lower()] = new_block
    result = np.zeros([extents[letter] for letter in new], data.dtype)
    result[*(places[letter] for letter in new)] = data
    return result


@composite(
    reference=_layout_reference,
    samples=[
        sample(f32["n", 3, 2, 4], src_layout="NCHW", dst_layout="NHWC"),
        sample(f32[1, 8, 2, 3], src_layout="NCHW", dst_layout="NCHW4c"),
        sample(i32[2, 3, 2], src_layout="CW2c", dst_layout="4cWC"),
        sample(f32[2, 3, 2, 4], src_layout="OI2i4o", dst_layout="IO"),
        rejected(f32[2, 3], src_layout="NC", dst_layout="NW", match="different axes"),
        rejected(f32[2, 3], src_layout="NC", dst_layout="NC4w", match="not a layout"),
        rejected(f32[2, 3], src_layout="C4c", dst_layout="C", match="extent 3"),
    ],
)
def layout_transform(data: Node, *, src_layout: str, dst_layout: str) -> Node:
    """Change layout. In "NCHW4c", C is cut into blocks of 4; zeros fill the last block."""
    (old, old_blocks), (new, new_blocks) = _read_layout(src_layout), _read_layout(dst_layout)
    capitals = [letter for letter in old if letter.isupper()]
    message = f"{src_layout!r} and {dst_layout!r} have different axes"
    require(set(capitals) == set(filter(str.isupper, new)), message)
    held = dict(zip(old, dims(data, rank=len(old)), strict=True))
    for letter, block in old_blocks.items():
        inner = held[letter.lower()]
        require_equal(inner, block, f"the axis {block}{letter.lower()} has extent {inner}")

    def paired(letters: list[str]) -> list[str]:
        return [x for capital in capitals for x in (capital, capital.lower()) if x in letters]

    if old_blocks != new_blocks:
        whole = {x: held[x] * old_blocks.get(x, 1) for x in capitals}
        data = ops.reshape(ops.transpose(data, axes=[*map(old.index, paired(old))]), shape=[*whole.values()])
        outer = {x: scalar.ceildiv(n, new_blocks.get(x, 1)) for x, n in whole.items()}
        spare = [scalar.as_extent(outer[x] * new_blocks.get(x, 1) - n) for x, n in whole.items()]
        if any(n != 0 for n in spare):
            data = ops.pad(data, constant(0, data.dtype), padding=[(0, n) for n in spare])
        old = paired(new)
        data = ops.reshape(data, shape=[outer[x] if x in outer else new_blocks[x.upper()] for x in old])
    return ops.transpose(data, axes=[*map(old.index, new)])


def _window_reference(
    data: Array, *, axis: int, window_shape: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(data, (*data.shape[:axis], *window_shape))
    picked = windows[(0,) * (axis % data.ndim)][*(slice(None, None, step) for step in strides)]
    return np.array(np.moveaxis(picked, range(len(strides)), range(axis % data.ndim, data.ndim)))


@composite(
    reference=_window_reference,
    samples=[
        sample(f32[2, "n", 6], axis=1, window_shape=(3, 2), strides=(1, 2)),
        sample(i32[2, 7], axis=-1, window_shape=(3,), strides=(2,)),
        rejected(f32[4, 4], axis=0, window_shape=(2,), strides=(1,), match="1 extents for 2 axes"),
    ],
)
def sliding_window(
    data: Node, *, axis: int, window_shape: tuple[Extent, ...], strides: tuple[int, ...]
) -> Node:
    """Every window over the axes from `axis` on. Those then count windows, and the window's own go last."""
    axes = range(axis_of(axis, data.rank), data.rank)
    return ops.sliding_window(data, axes=axes, sizes=window_shape, strides=strides)
