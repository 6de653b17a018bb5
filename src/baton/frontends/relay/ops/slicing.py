"""Relay's operators that read or write a slice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, int64
from baton.base.errors import InputError
from baton.frontends.relay.ops.arguments import as_tuple, entries, integer, vector_of
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, constant, f32, i32, i64, rejected, sample, symbol
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import LARGEST_EXTENT, Extent
from baton.tensor import axes_of, require, require_one_of, require_shape, same_dtype, show

Bounds: TypeAlias = "tuple[Extent | None, ...]"


def _by_axis(rank: int, axes: Sequence[int] | None, *lists: Sequence[Any]) -> dict[int, list[Any]]:
    """Each list's entry for every axis that any of them speaks of. One that is too short gives None."""
    named = range(rank) if axes is None else axes_of(axes, rank)
    count = max(map(len, lists))
    require(count <= len(named), f"there are {count} bounds for {len(named)} axes")
    return {named[i]: [values[i] if i < len(values) else None for values in lists] for i in range(count)}


def _slice_reference(data: Array, *, begin: Any, end: Any, strides: Any, axes: Any, slice_mode: str) -> Array:
    for axis, (start, stop, step) in _by_axis(data.ndim, axes, *map(as_tuple, (begin, end, strides))).items():
        kept = range(data.shape[axis])
        if slice_mode == "size":
            kept = kept[start:][: None if stop is None or stop < 0 else stop]
        else:
            kept = kept[start:stop:step]
        data = data.take(np.array(kept, np.int64), axis)
    return data


@composite(
    reference=_slice_reference,
    samples=[
        sample(f32[3, "n", 4], begin=(1, -4), end=(1000, -1)),
        sample(f32[5, "n"], begin=(-1, 2**31 - 1), end=(-(2**63), 0), strides=(-2, -1)),
        sample(i32[3, 4, 5], begin=(1,), end=(5,), strides=(2,), axes=(-1,)),
        sample(f32[3, 4], begin=(2,), end=(1, 3), strides=(1,)),
        sample(f32[4, "n", 3], begin=(1, -3, 2), end=(2, -1, 9), strides=(2, 2, 2), slice_mode="size"),
        sample(f32["n"], begin=(1,), end=(symbol("n") - 1,)),
        rejected(f32[3], begin=(0,), end=(1,), strides=(0,), match="step cannot be 0"),
        rejected(f32[3], begin=(0, 0), end=(1, 1), match="2 bounds for 1 axes"),
        rejected(f32[3], begin=(0,), end=(1,), slice_mode="length", match="slice_mode must be"),
    ],
)
def strided_slice(
    data: Node,
    *,
    begin: Bounds,
    end: Bounds,
    strides: tuple[int, ...] | None = None,
    axes: tuple[int, ...] | None = None,
    slice_mode: str = "end",
) -> Node:
    """Python's slices of `axes`, or of the leading axes. In mode "size", `end` holds lengths: -1 is all."""
    require_one_of("slice_mode", slice_mode, ("end", "size"))
    starts: list[Extent] = [0] * data.rank
    sizes, steps = list(data.shape), [1] * data.rank
    for axis, (start, stop, step) in _by_axis(data.rank, axes, *map(as_tuple, (begin, end, strides))).items():
        if slice_mode == "end":
            starts[axis], sizes[axis] = ops.slice_bounds(sizes[axis], start, stop, step)
            steps[axis] = step or 1
        else:
            starts[axis], rest = ops.slice_bounds(sizes[axis], start, None)
            wanted = rest if stop is None else scalar.select(stop < 0, rest, scalar.minimum(stop, rest))
            sizes[axis] = scalar.as_extent(wanted)
    return ops.slice_(data, starts=starts, sizes=sizes, steps=steps)


@dataclass(frozen=True)
class _Run:
    """A slice of one axis, as int64 scalars."""

    start: Node
    size: Node
    step: Node

    @staticmethod
    def of(extent: Extent, start: Node | None, stop: Node | None, step: Node | None, mode: str) -> _Run:
        """What `ops.slice_bounds` works out, for bounds that are data."""
        far = LARGEST_EXTENT
        step = integer(1) if step is None or mode == "size" else ops.clip(step, -far, far)
        length, backwards = extent_as_value(extent, int64), ops.less(step, 0)
        low = ops.negative(as_dtype(backwards, int64))
        high = ops.add(length, low)

        def clamp(bound: Node | None, forward_default: Node, backward_default: Node) -> Node:
            if bound is None:
                return ops.where(backwards, backward_default, forward_default)
            return ops.clip(ops.where(ops.less(bound, 0), ops.add(bound, length), bound), low, high)

        first, last = clamp(start, low, high), clamp(stop if mode == "end" else None, high, low)
        size = ops.maximum(ops.negative(ops.floor_divide(ops.subtract(first, last), step)), 0)
        if mode == "size" and stop is not None:
            size = ops.where(ops.less(stop, 0), size, ops.minimum(stop, size))
        return _Run(first, size, step)


def _with_runs(
    data: Node,
    bounds: Sequence[Node],
    axes: Sequence[int] | None,
    mode: str,
    build: Callable[[list[tuple[int, _Run, Extent]]], Node],
) -> Node:
    """`build` is given each sliced axis with its run, and with a symbol for that run's size."""
    given = _by_axis(data.rank, axes, *(entries(x, "a vector of bounds") for x in bounds))
    runs = [_Run.of(data.shape[axis], start, stop, step, mode) for axis, (start, stop, step) in given.items()]
    moving = ops.reduce_min(ops.not_equal(vector_of(*(run.step for run in runs)), 0), axes=(0,))

    def checked(all_moving: Extent, *sizes: Extent) -> Node:
        require(all_moving > 0, "a step cannot be 0")
        return build(list(zip(given, runs, sizes, strict=True)))

    return ops.with_extents(vector_of(as_dtype(moving, int64), *(run.size for run in runs)), checked)


@dynamic_form(
    strided_slice,
    "begin",
    "end",
    "strides",
    samples=[
        sample(f32[3, "n", 4], np.array([1, -4]), np.array([2**63 - 1, -1]), np.array([1]), begin=None),
        sample(i32[5, 4], np.array([-1, 9], np.int32), np.array([-99], np.int32), np.array([-2, -1])),
        sample(f32[3, 4], np.array([3]), np.array([1]), np.array([1]), axes=(1,)),
        sample(f32[4, 5, 3], np.array([1, -3, 2]), np.array([2, -1, 9]), np.array([2]), slice_mode="size"),
        rejected(f32[3], i64["n"], i64[1], i64[1], match="must be known"),
    ],
)
def dyn_strided_slice(
    data: Node,
    starts: Node,
    stops: Node,
    steps: Node,
    *,
    begin: object = None,
    end: object = None,
    strides: object = None,
    axes: tuple[int, ...] | None = None,
    slice_mode: str = "end",
) -> Node:
    """`strided_slice`, with the bounds and strides as operands."""
    require_one_of("slice_mode", slice_mode, ("end", "size"))

    def build(runs: list[tuple[int, _Run, Extent]]) -> Node:
        result = data
        for axis, run, size in runs:
            result = ops.take(result, ops.add(run.start, ops.multiply(positions(size), run.step)), axis=axis)
        return result

    return _with_runs(data, [starts, stops, steps], axes, slice_mode, build)


def _set_reference(data: Array, v: Array, begin: Array, end: Array, strides: Array | None = None) -> Array:
    steps = [] if strides is None else strides.astype(np.int64).tolist()
    begin, end = begin.astype(np.int64), end.astype(np.int64)
    if 0 in steps:
        raise InputError("a step cannot be 0")
    result, bounds = data.copy(), _by_axis(data.ndim, None, begin.tolist(), end.tolist(), steps)
    place: Any = (*(slice(*run) for run in bounds.values()), ...)
    part = result[place]
    if part.shape != v.shape:
        raise InputError(f"v has shape {show(v.shape)} but must have {show(part.shape)}")
    part[...] = v
    return result


@composite(
    reference=_set_reference,
    samples=[
        sample(f32[4, "n", 2], f32[2, 3, 2], np.array([1, -4]), np.array([3, -1])),
        sample(i32[5, 4], i32[3, 2], np.array([-1, 0]), np.array([-99, 99]), np.array([-2, 3])),
        sample(f32[3], f32[0], np.array([2]), np.array([1]), np.array([1])),
        rejected(f32[3, 2], f32[1], i64[1], i64[1], match="v has shape"),
    ],
)
def strided_set(data: Node, v: Node, begin: Node, end: Node, strides: Node | None = None) -> Node:
    """`data`, with `v` in place of a slice of its leading axes."""
    same_dtype(data, v)

    def build(runs: list[tuple[int, _Run, Extent]]) -> Node:
        require_shape(v, [*(size for *_, size in runs), *data.shape[len(runs) :]], "v")
        # A spare first element on each axis gives the places outside the slice something to read.
        spread: Node = ops.pad(v, 0, padding=[(int(axis < len(runs)), 0) for axis in range(v.rank)])
        covered: Node = constant(True)
        for axis, run, _ in runs:
            offset = ops.subtract(positions(data.shape[axis]), run.start)
            count = ops.floor_divide(offset, run.step)
            within = ops.bitwise_and(ops.greater_equal(count, 0), ops.less(count, run.size))
            inside = ops.bitwise_and(within, ops.equal(ops.multiply(count, run.step), offset))
            spread = ops.take(spread, ops.where(inside, ops.add(count, 1), 0), axis=axis)
            covered = ops.bitwise_and(covered, ops.unsqueeze(inside, axes=range(1, data.rank - axis)))
        return ops.where(covered, ops.reshape(spread, shape=data.shape), data)

    return _with_runs(data, [begin, end, integer([]) if strides is None else strides], None, "end", build)


def _cropped_shape(shape: Sequence[Any], like: Sequence[Any], axes: Sequence[int] | None) -> list[Any]:
    cropped = range(min(len(shape), len(like))) if axes is None else axes_of(axes, len(shape))
    require(all(axis < len(like) for axis in cropped), f"shape_like lacks one of the axes {list(cropped)}")
    return [like[axis] if axis in cropped else n for axis, n in enumerate(shape)]


@composite(
    reference=lambda data, like, axes: data[*map(slice, _cropped_shape(data.shape, like.shape, axes))],
    samples=[
        sample(f32[3, 4, "n"], i32[2, 3]),
        sample(f32[3, 4, "n"], f32[9, 2, 3], axes=(-1, 1)),
        rejected(f32[3], f32[4], match="do not fit"),
        rejected(f32[3, 3], f32[2], axes=(1,), match="lacks"),
    ],
)
def slice_like(data: Node, shape_like: Node, *, axes: tuple[int, ...] | None = None) -> Node:
    """Cut `axes`, or else all that the two share, down to the extents of `shape_like`."""
    sizes = _cropped_shape(data.shape, shape_like.shape, axes)
    return ops.slice_(data, starts=[0] * data.rank, sizes=sizes, steps=[1] * data.rank)
