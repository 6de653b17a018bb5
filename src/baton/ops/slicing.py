"""Cutting tensors into parts, and joining parts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array
from baton.graph import Fusion, Node, boolean, f16, f32, i64, items, rejected, sample, symbol, u8
from baton.ops.core import composite, op
from baton.ops.gradients import moved_back, shaped_like
from baton.ops.shape import require_one_per_axis
from baton.scalar import LARGEST_EXTENT, Const, Expr, Extent, Facts, Op, Prim, brief
from baton.tensor import Tensor, axes_of, axis_of, compute, require, require_equal, same_dtype, show
from baton.tensor.broadcast import simpler_of

MOST_SYMBOLIC_PIECES = 16
"""How many tensors of symbolic shape one kernel concatenates."""

_N = symbol("n")
_Piece = TypeVar("_Piece", Tensor, Node)


def _slice_reference(x: Array, *, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]) -> Array:
    onwards = x[*(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return np.array(onwards[*map(slice, sizes)])


def _slice_gradient(g: Node, y: Node, x: Node, **where: Any) -> list[Node]:
    if any(step != 1 for step in where["steps"]):
        return [moved_back(g, x, functools.partial(slice_, **where))]
    axes = zip(x.shape, where["starts"], where["sizes"], strict=True)
    return [shaped_like(ops.pad(g, 0, padding=[(start, n - start - size) for n, start, size in axes]), x)]


@op(
    fusion=Fusion.MOVEMENT,
    reference=_slice_reference,
    gradient=_slice_gradient,
    samples=[
        sample(f32[4, 23], starts=(1, 2), sizes=(2, 19), steps=(2, 1)),
        sample(f32[40], starts=(38,), sizes=(19,), steps=(-2,)),
        sample(i64["n", "n"], starts=(_N - 1, 1), sizes=(_N, _N // 2), steps=(-1, 2)),
        sample(boolean[3, 2], starts=(3, 0), sizes=(0, 2), steps=(1, 1)),
        sample(u8[3], starts=(1,), sizes=(1,), steps=(2**63 - 1,)),
        sample(f16[()], starts=(), sizes=(), steps=()),
        rejected(f32[5], starts=(1,), sizes=(3,), steps=(2,), match="do not fit"),
        rejected(f32[5], starts=(1,), sizes=(3,), steps=(-1,), match="do not fit"),
        rejected(f32[5], starts=(1,), sizes=(3,), steps=(0,), match="step cannot be 0"),
        rejected(f32[5, 2], starts=(1,), sizes=(3,), steps=(1,), match="1 entries for 2 axes"),
    ],
)
def slice_(
    x: Tensor, *, starts: tuple[Extent, ...], sizes: tuple[Extent, ...], steps: tuple[int, ...]
) -> Tensor:
    """On each axis, take `size` elements from `start` in steps of `step`. All must be inside the axis."""
    require_one_per_axis(x.rank, starts=starts, sizes=sizes, steps=steps)
    steps = tuple(map(_usable_step, steps))
    for extent, start, size, step in zip(x.shape, starts, sizes, steps, strict=True):
        inside = scalar.in_range([start, start + (size - 1) * step], [extent, extent])
        # Each end is proved apart, in far fewer cases than the whole requirement takes.
        if Facts().assuming(size > 0, extent >= 0).prove(inside):
            continue
        message = (
            f"{brief(size)} elements from {brief(start)} in steps of {step} "
            f"do not fit in an axis of {brief(extent)}"
        )
        require(inside | (size <= 0), message)
    return compute(sizes, lambda *point: x[[a + i * d for i, a, d in zip(point, starts, steps, strict=True)]])


def _usable_step(step: int) -> int:
    """A step that selects the same elements, and cannot make an index wrap."""
    require(step != 0, "a step cannot be 0")
    return max(-LARGEST_EXTENT, min(step, LARGEST_EXTENT))


def slice_bounds(
    extent: Extent, start: Extent | None, stop: Extent | None, step: int | None = None
) -> tuple[Extent, Extent]:
    """Return the start and the size, for `slice_`, of Python's `[start:stop:step]` on an axis of `extent`."""
    step = 1 if step is None else _usable_step(step)
    facts = Facts().assuming(extent >= 0)

    def position(bound: Extent, length: Extent, *, floor: bool, ceiling: bool) -> Extent:
        """Count a bound from the start of the axis, and keep it from going below or above the axis."""
        low, high = (0, length) if step > 0 else (-1, length - 1)
        if isinstance(bound, int) and abs(bound) >= LARGEST_EXTENT:
            return high if bound > 0 else low
        from_end = scalar.maximum(bound + length, low) if floor else bound + length
        return scalar.select(bound < 0, from_end, scalar.minimum(bound, high) if ceiling else bound)

    endless = LARGEST_EXTENT if step > 0 else -LARGEST_EXTENT
    start, stop = -endless if start is None else start, endless if stop is None else stop
    first = position(start, extent, floor=True, ceiling=True)
    # Whatever has left the axis in any other way makes the distance 0 or less, so one maximum covers it all.
    # Even an extent `max(n - 2, 0)` can do without its own, which keeps a slice of a slice as simple.
    length = _without_floor_of_zero(extent)
    lower, upper = (start, stop) if step > 0 else (stop, start)
    high = _simplest(position(upper, length, floor=False, ceiling=True), facts)
    match low := _simplest(position(lower, length, floor=True, ceiling=False), facts):
        case Prim(Op.MAX, (a, b)):  # The last 50 elements are `min(n, 50)`, and not `n - max(n - 50, 0)`.
            distance: Extent = scalar.minimum(high - a, high - b)
        case _:
            distance = high - low
    distance = _simplest(distance, facts)
    size = scalar.ceildiv(distance, abs(step))
    # Simplifying alone would not do: it hides the deep parts of an extent, which the facts then do not match.
    size = size if facts.prove(distance >= 0) else scalar.maximum(size, 0)
    return _simplest(first, facts), _simplest(size, facts)


def _without_floor_of_zero(extent: Extent) -> Extent:
    match extent:
        case Prim(Op.MAX, (Const(value=0), inner) | (inner, Const(value=0))):
            return inner
    return extent


def _simplest(extent: Extent, facts: Facts) -> Extent:
    return scalar.as_extent(scalar.simplify(scalar.as_expr(extent), facts))


@composite(
    reference=lambda x, axes: np.flip(x, axes).copy(),
    gradient=lambda g, y, x, axes: [flip(g, axes=axes)],
    samples=[
        sample(f32[2, 19], axes=(-1,)),
        sample(i64["n", 2, 3], axes=(0, 1)),
        sample(boolean[0, 2], axes=(0,)),
        rejected(f32[2], axes=(1,), match="no axis 1"),
    ],
)
def flip(x: Node, *, axes: tuple[int, ...]) -> Node:
    """Reverse the order of the elements along `axes`."""
    flipped = axes_of(axes, len(x.shape))
    starts = [n - 1 if axis in flipped else 0 for axis, n in enumerate(x.shape)]
    steps = [-1 if axis in flipped else 1 for axis in range(len(x.shape))]
    return slice_(x, starts=starts, sizes=x.shape, steps=steps)


def _replaced(values: Sequence[Extent], axis: int, value: Extent) -> list[Extent]:
    return [*values[:axis], value, *values[axis + 1 :]]


@composite(
    reference=lambda x, sizes, axis: [part.copy() for part in np.split(x, np.cumsum(sizes)[:-1], axis)],
    gradient=lambda g, y, x, sizes, axis: [shaped_like(concatenate(*items(g), axis=axis), x)],
    samples=[
        sample(f32[2, 22], sizes=(3, 0, 19), axis=-1),
        sample(i64["n", 2], sizes=(_N // 2, _N - _N // 2), axis=0),
        sample(f16[3], sizes=(3,), axis=0),
        rejected(f32[5], sizes=(2, 2), axis=0, match="add up to 4"),
        rejected(f32[0], sizes=(), axis=0, match="at least one"),
    ],
)
def split(x: Node, *, sizes: tuple[Extent, ...], axis: int) -> tuple[Node, ...]:
    """Return a tuple of consecutive parts of `x`, which have the extents `sizes` on `axis`."""
    rank = len(x.shape)
    axis = axis_of(axis, rank)
    require(len(sizes) > 0, "there must be at least one part")
    *starts, total = itertools.accumulate(sizes, initial=0)
    require_equal(total, x.shape[axis], f"the sizes add up to {total} but axis {axis} has {x.shape[axis]}")
    return tuple(
        slice_(
            x,
            starts=_replaced([0] * rank, axis, start),
            sizes=_replaced(x.shape, axis, size),
            steps=[1] * rank,
        )
        for start, size in zip(starts, sizes, strict=True)
    )


def _concatenate_gradient(g: Node, y: Node, *xs: Node, axis: int) -> list[Node]:
    return list(map(shaped_like, items(split(g, sizes=[x.shape[axis] for x in xs], axis=axis)), xs))


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda *xs, axis: np.concatenate(xs, axis),
    gradient=_concatenate_gradient,
    samples=[
        sample(f32[2, 3], f32[2, 0], f32[2, 19], f32[2, 1], axis=-1),
        sample(f32[1, 19], f32[2, 19], axis=0),
        sample(i64["n", 2], i64[1, 2], i64["m", 2], axis=0),
        sample(f16["n", 2], f16[5, 1], axis=1),
        sample(boolean[3], axis=0),
        sample(u8[0, 2], u8[0, 2], axis=0),
        rejected(f32[2, 3], f32[3, 3], axis=1, match="differ only on axis 1"),
        rejected(f32[2, 3], f32[2], axis=0, match="differ only on axis 0"),
        rejected(f32[2], i64[2], axis=0, match="one dtype"),
        rejected(axis=0, match="at least one"),
    ],
)
def concatenate(*xs: Tensor, axis: int) -> Tensor:
    """Join tensors end to end along `axis`. Their other extents are equal."""
    require(len(xs) > 0, "there must be at least one operand")
    same_dtype(*xs)
    axis, shape = axis_of(axis, xs[0].rank), list(xs[0].shape)
    for x in xs[1:]:
        message = (
            f"the shapes may differ only on axis {axis}, but are {show(xs[0].shape)} and {show(x.shape)}"
        )
        require(x.rank == len(shape), message)
        for other, extent in enumerate(x.shape):
            if other != axis:
                require_equal(extent, shape[other], message)
                shape[other] = simpler_of(shape[other], extent)
    pieces = [x for x in xs if x.shape[axis] != 0] or [xs[0]]
    return in_tiers(pieces, lambda parts: _joined(parts, shape, axis))


def in_tiers(pieces: Sequence[_Piece], join: Callable[[Sequence[_Piece]], _Piece]) -> _Piece:
    """Concatenate by `join`, a few pieces at a time if there are many and their shapes are symbolic.

    A piece starts at the sum of the extents before it, so joining all at once takes quadratic space.
    """
    while len(pieces) > MOST_SYMBOLIC_PIECES and not all(isinstance(n, int) for x in pieces for n in x.shape):
        count = -(-len(pieces) // MOST_SYMBOLIC_PIECES)
        cuts = [len(pieces) * i // count for i in range(count + 1)]
        pieces = [join(pieces[start:stop]) for start, stop in itertools.pairwise(cuts)]
    return join(pieces)


def _joined(pieces: Sequence[Tensor], shape: Sequence[Extent], axis: int) -> Tensor:
    *starts, total = itertools.accumulate((x.shape[axis] for x in pieces), initial=0)

    def element(*point: Expr) -> Expr:
        i = point[axis]
        return pick_piece(i, starts, lambda k: pieces[k][_replaced(point, axis, i - starts[k])])

    return compute(_replaced(shape, axis, total), element)


def pick_piece(position: Expr, starts: Sequence[Extent], read: Callable[[int], Expr]) -> Expr:
    """`read(k)` for the last piece k that starts at or before `position`, found by bisection."""
    return _bisect(position, starts, read, 0, len(starts))


def _bisect(
    position: Expr, starts: Sequence[Extent], read: Callable[[int], Expr], low: int, high: int
) -> Expr:
    if high - low == 1:
        return read(low)
    middle = (low + high) // 2
    before, after = (_bisect(position, starts, read, *half) for half in ((low, middle), (middle, high)))
    return scalar.select(position < starts[middle], before, after)
