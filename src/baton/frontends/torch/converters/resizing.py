"""Upsampling, and sampling at given points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import ops
from baton.base.dtype import float32, float64, int64
from baton.base.errors import UnsupportedError
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    filled,
    tensor,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent

_MODES = {
    **{f"upsample_nearest{n}d": "nearest" for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": "nearest" for n in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "linear"),
    "upsample_bicubic2d": "cubic",
    "_upsample_bilinear2d_aa": "linear",
    "_upsample_bicubic2d_aa": "cubic",
}


@converts(*_MODES)
def upsample(call: Operation, x: Node, _sizes: Any, *rest: Any) -> Node:
    return resized(call.name, x, call.shape[2:], *rest)


def resized(name: str, x: Node, sizes: Sequence[Extent], *rest: Any) -> Node:
    """Resize as the operator `name` does. The scales come in a list, or one by one."""
    mode = _MODES[name]
    align_corners, *scales = (False, *rest) if mode == "nearest" else rest
    scales = scales[0] if isinstance(scales[0], list) else scales
    scales = scales if all(scales) and not align_corners else [None] * len(sizes)
    if mode == "nearest":
        for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
            x = ops.take(x, _nearest(x.shape[axis], size, scale, "exact" in name), axis=axis)
        return x
    smooths = name.endswith("_aa")
    if smooths and align_corners:  # PyTorch then aligns neither the corners nor the centres.
        raise UnsupportedError("Baton does not support antialias together with align_corners")
    # But for a plain cubic resize, PyTorch ignores an axis that keeps its extent, whatever its scale.
    ignores_kept_axes = mode != "cubic" or smooths
    axes = [a for a in range(2, x.rank) if sizes[a - 2] != x.shape[a] or not ignores_kept_axes]
    given = []
    if axes and scales[0]:
        factors = [filled(scales[a - 2], (1,), float64) for a in axes]
        if ignores_kept_axes:
            keeps = [_are_equal(sizes[a - 2], x.shape[a]) for a in axes]
            factors = [ops.where(kept, 1, factor) for kept, factor in zip(keeps, factors, strict=True)]
        given = [ops.concatenate(*factors, axis=0)]
    return ops.resize(
        x,
        *given,
        axes=axes,
        sizes=[sizes[a - 2] for a in axes],
        mode=mode,
        coordinates="align_corners" if align_corners else "half_pixel",
        cubic_a=-0.5 if smooths else -0.75,
        exclude_outside=smooths,
        antialias=smooths,
    )


def _are_equal(a: Extent, b: Extent) -> Node:
    """Two different formulas may have the same value, so this is asked as the program runs."""
    return ops.equal(tensor(a, int64), tensor(b, int64))


def _nearest(extent: Extent, size: Extent, scale: Operand | None, is_centred: bool) -> Node:
    """In float32 and by PyTorch's own steps, since a rounding error picks another pixel."""
    if not is_centred and size in (extent, 2 * extent):
        return ops.floor_divide(positions(size), 1 if size == extent else 2)
    if scale is None:
        step = ops.divide(tensor(extent, float32), tensor(size, float32))
    else:
        step = ops.reciprocal(tensor(scale, float64))
        for factor in () if is_centred else (1, 2):
            step = ops.where(_are_equal(size, factor * extent), 1 / factor, step)
    places = ops.multiply(
        ops.add(ops.iota(extent=size, dtype=float32), 0.5 * is_centred), as_dtype(step, float32)
    )
    return ops.minimum(as_dtype(places, int64), tensor(extent - 1, int64))


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(call: Operation, x: Node, grid: Node, mode: int, padding: int, align_corners: bool) -> Node:
    return ops.grid_sample(
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding=("zeros", "border", "reflection")[padding],
        align_corners=align_corners,
    )
