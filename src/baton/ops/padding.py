"""Extending a tensor beyond its edges."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array
from baton.graph import Fusion, Node, boolean, f16, f32, i64, rejected, sample, symbol
from baton.ops.core import op
from baton.ops.gradients import moved_back, sum_of_filling
from baton.ops.shape import require_one_per_axis
from baton.ops.windows import Padding
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, compute, require, require_one_of, require_shape, same_dtype


def _mirror(i: Expr, period: Extent, twice_the_turn: Extent) -> Expr:
    return scalar.minimum(i % period, twice_the_turn - i % period)


# Where each mode finds position `i`, which may be any integer, on an axis of `n` elements.
_SOURCES: dict[str, Callable[[Expr, Extent], Expr]] = {
    "edge": lambda i, n: scalar.minimum(scalar.maximum(i, 0), n - 1),
    "reflect": lambda i, n: _mirror(i, scalar.maximum(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda i, n: _mirror(i, 2 * n, 2 * n - 1),
    "wrap": lambda i, n: i % n,
}
_MODES = ("constant", *_SOURCES)


def _pad_reference(x: Array, value: Array, *, padding: tuple[tuple[int, int], ...], mode: Any) -> Array:
    def crop(y: Array) -> Array:
        return y[*(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(y.shape, padding, strict=True))]

    shape = [n + sum(pair) for n, pair in zip(x.shape, padding, strict=True)]
    if not shape or 0 in shape:
        return np.resize(x, shape)
    widths = np.maximum(padding, 0)
    if mode == "constant":
        return crop(np.pad(x, widths, constant_values=value)).copy()
    return np.asarray(np.pad(crop(x), widths, mode))


def _pad_gradient(
    g: Node, y: Node, x: Node, value: Node, *, padding: Padding, mode: str
) -> list[Node | None]:
    same_pad = functools.partial(pad, padding=padding, mode=mode)
    if mode != "constant":
        return [moved_back(g, x, lambda numbers: same_pad(numbers, 0)), None]
    return [unpad(g, padding), sum_of_filling(g, x, same_pad)]


def unpad(x: Node, padding: Sequence[tuple[Extent, Extent]]) -> Node:
    """The transpose of padding with zeros."""
    return pad(x, 0, padding=[(-before, -after) for before, after in padding])


@op(
    fusion=Fusion.MOVEMENT,
    reference=_pad_reference,
    gradient=_pad_gradient,
    samples=[
        *(
            sample(x, x_value, padding=padding, mode=mode)
            for mode in _MODES
            for x, x_value, padding in [
                (f32[2, 17], f32[()], ((1, 0), (2, 3))),
                (i64[1, 3], i64[()], ((1, 1), (8, 7))),
                (f16["n", 2], f16[()], ((2, symbol("n")), (0, 0))),
                (boolean[5, 4], boolean[()], ((-2, 4), (1, -1))),
            ]
        ),
        sample(f32[0, 2], f32[()], padding=((1, 1), (0, 0))),
        sample(f32[3], f32[()], padding=((-5, 4),)),
        sample(f32[0, 2], f32[()], padding=((0, 0), (1, 1)), mode="reflect"),
        sample(f32[()], f32[()], padding=()),
        rejected(f32[0], f32[()], padding=((1, 1),), mode="edge", match="no elements"),
        rejected(f32[3], f32[()], padding=((-2, -2),), match="negative extent"),
        rejected(f32[3], f32[1], padding=((1, 1),), match="value has shape"),
        rejected(f32[3], f32[()], padding=((1, 1),), mode="mirror", match="mode must be"),
    ],
)
def pad(x: Tensor, value: Tensor, *, padding: Padding, mode: str = "constant") -> Tensor:
    """Add elements before and after each axis, as `numpy.pad` does. A negative amount removes elements.

    The mode "constant" adds the 0-d `value`; "edge", "reflect", "symmetric" and "wrap" repeat what
    remains after the removal.
    """
    same_dtype(x, value)
    require_shape(value, (), "value")
    require_one_per_axis(x.rank, padding=padding)
    require_one_of("mode", mode, _MODES)
    shape = [n + before + after for n, (before, after) in zip(x.shape, padding, strict=True)]

    def filled(*point: Expr) -> Expr:
        source = [i - before for i, (before, _) in zip(point, padding, strict=True)]
        padded = [axis for axis, pair in enumerate(padding) if pair != (0, 0)]
        inside = scalar.in_range([source[axis] for axis in padded], [x.shape[axis] for axis in padded])
        return scalar.select(inside, x[source], value[()])

    def repeated_source(axis: int, i: Expr) -> Expr:
        before, after = padding[axis]
        if (before, after) == (0, 0):
            return i
        first = scalar.maximum(-before, 0)
        kept = x.shape[axis] - first - scalar.maximum(-after, 0)
        require(
            (kept > 0) | (shape[axis] <= 0), f"axis {axis} has no elements for the mode {mode!r} to repeat"
        )
        return first + _SOURCES[mode](i - before - first, kept)

    def repeated(*point: Expr) -> Expr:
        source = [repeated_source(axis, i) for axis, i in enumerate(point)]
        if not source or padding[-1] == (0, 0):
            return x[source]
        # Most of a row is a plain copy, which a vector can load whole.
        last = point[-1] - padding[-1][0]
        return scalar.select(scalar.in_range([last], x.shape[-1:]), x[*source[:-1], last], x[source])

    return compute(shape, filled if mode == "constant" else repeated)
