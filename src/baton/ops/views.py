"""Operators that read a tensor in a regular pattern other than a slice's."""

from __future__ import annotations

import functools

import numpy as np

from baton import scalar
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array
from baton.graph import Fusion, boolean, f16, f32, i64, rejected, sample
from baton.ops.core import op
from baton.ops.gradients import moved_back
from baton.ops.windows import Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, axes_of, compute, require
from baton.tensor.broadcast import copy_of


@op(
    accuracy=Accuracy.EXACT,
    reference=np.copy,
    fusion=Fusion.OPAQUE,
    gradient=lambda g, y, x: [fusion_barrier(g)],
    samples=[sample(f32[2, "n"]), sample(boolean[()])],
)
def fusion_barrier(x: Tensor) -> Tensor:
    """Return `x`, keeping what computes it and what reads it in different kernels."""
    return copy_of(x)


@op(
    fusion=Fusion.MOVEMENT,
    reference=lambda x, axes, offset: np.diagonal(x, offset, *axes).copy(),
    gradient=lambda g, y, x, **attrs: [moved_back(g, x, functools.partial(diagonal, **attrs))],
    samples=[
        sample(f32[3, 2, 3], axes=(0, 2)),
        sample(i64["n", "m"], axes=(-1, 0), offset=1),
        sample(f16[4, 3], axes=(0, 1), offset=-2),
        sample(boolean[2, 2], axes=(0, 1), offset=5),
        rejected(f32[2, 2], axes=(1, -1), match="twice"),
    ],
)
def diagonal(x: Tensor, *, axes: tuple[int, int], offset: int = 0) -> Tensor:
    """Replace two `axes` by a last one, along which the second's position is the first's plus `offset`."""
    require(len(axes) == 2, f"a diagonal crosses two axes, not {list(axes)}")
    starts = dict(zip(axes_of(axes, x.rank), (max(-offset, 0), max(offset, 0)), strict=True))
    length = scalar.minimum(*(x.shape[axis] - start for axis, start in starts.items()))

    def element(*point: Expr) -> Expr:
        others = iter(point)
        return x[[point[-1] + starts[axis] if axis in starts else next(others) for axis in range(x.rank)]]

    kept = [n for axis, n in enumerate(x.shape) if axis not in starts]
    return compute([*kept, scalar.maximum(length, 0) if offset else length], element)


def _window_reference(
    x: Array, *, axes: tuple[int, ...], sizes: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    steps = {axis % x.ndim: stride for axis, stride in zip(axes, strides, strict=True)}
    windows = np.lib.stride_tricks.sliding_window_view(x, sizes, axes)
    return np.array(windows[*(slice(None, None, steps.get(axis)) for axis in range(x.ndim))])


@op(
    fusion=Fusion.MOVEMENT,
    reference=_window_reference,
    gradient=lambda g, y, x, **attrs: [moved_back(g, x, functools.partial(sliding_window, **attrs))],
    samples=[
        sample(f32[2, 23], axes=(-1,), sizes=(4,), strides=(3,)),
        sample(i64["n", 2, "m"], axes=(2, 0), sizes=(3, 2), strides=(2, 1)),
        rejected(f32[3], axes=(0,), sizes=(4,), strides=(1,), match="window spans"),
        rejected(f32[3], axes=(0,), sizes=(2,), strides=(0,), match="positive"),
        rejected(f32[3, 3], axes=(0, 1), sizes=(2,), strides=(1,), match="1 extents for 2 axes"),
    ],
)
def sliding_window(
    x: Tensor, *, axes: tuple[int, ...], sizes: tuple[Extent, ...], strides: tuple[int, ...]
) -> Tensor:
    """Return every window of `sizes` on `axes`.

    Those axes come to count windows, and the window's own go last.
    """
    require(len(sizes) == len(axes), f"the window has {len(sizes)} extents for {len(axes)} axes")
    axes, window = axes_of(axes, x.rank), Window.of(sizes, strides)
    counts = dict(zip(axes, window.output_shape([x.shape[axis] for axis in axes]), strict=True))

    def element(*point: Expr) -> Expr:
        moved = dict(zip(axes, window.source([point[axis] for axis in axes], point[x.rank :]), strict=True))
        return x[[moved.get(axis, point[axis]) for axis in range(x.rank)]]

    return compute([*(counts.get(axis, n) for axis, n in enumerate(x.shape)), *sizes], element)
