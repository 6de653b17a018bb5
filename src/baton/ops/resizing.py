"""Resizing, one axis at a time. Coordinates are float64, in which a tie between two pixels is exact."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, dtype_of, float64
from baton.graph import Node, boolean, constant, f16, f32, f64, rejected, sample, symbol, u8
from baton.ops.binary import add, divide, greater, maximum, minimum, multiply, subtract
from baton.ops.core import composite
from baton.ops.creation import extent_as_value, iota
from baton.ops.elementwise import FLOATS, as_dtype, where
from baton.ops.indexing import take
from baton.ops.interpolation import (
    MODES,
    Taps,
    blending_dtype,
    inside_reference,
    is_within,
    nearest_inside,
    rounded_reference,
    rounded_to,
    taps_reference,
    weighted,
)
from baton.ops.shape import require_one_per_axis, reshape
from baton.ops.unary import ceil, floor
from baton.scalar import Expr, Extent
from baton.tensor import axes_of, require, require_one_of, require_shape, same_dtype

CROP = "tf_crop_and_resize"
_ALIGNED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
COORDINATES = (*_ALIGNED, "tf_half_pixel_for_nn", CROP)
ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "round_prefer_floor": lambda c: ceil(subtract(c, 0.5)),
    "round_prefer_ceil": lambda c: floor(add(c, 0.5)),
    "floor": floor,
    "ceil": ceil,
}


def crop_reference(n: int, size: int, start: Any, end: Any) -> Array:
    along = np.arange(size) / (size - 1) if size > 1 else np.full(size, 0.5)
    return np.asarray((np.float64(start) + along * (np.float64(end) - start)) * (n - 1))


def _coordinates_reference(kind: str, n: int, size: int, scale: Any) -> Array:
    i = np.arange(size, dtype=np.float64)
    if kind == "align_corners":
        return i * (n - 1) / (size - 1) if size > 1 else 0 * i
    i += 0 if kind == "asymmetric" else 0.5
    centre = 0.5 * (kind == "half_pixel_symmetric")
    i -= centre * size
    source = i * n / size if scale is None else (i.astype(scale.dtype) / scale).astype(np.float64)
    source += centre * n - (0 if kind in ("asymmetric", "tf_half_pixel_for_nn") else 0.5)
    return source * (size > 1 or kind != "pytorch_half_pixel")


def _starts_inside(mode: str, antialias: bool, coordinates: str) -> bool:
    """Whether a coordinate before the first element moves onto it, which makes the second a tap."""
    return mode == "linear" and not antialias and coordinates != CROP


def _changing(shape: Sequence[Extent], axes: Sequence[int], sizes: Sequence[Extent], mode: str) -> list[Expr]:
    """Return for each of `axes` the condition under which it reads its taps of weight 0.

    An axis that keeps its extent does not, unless a cubic resize changes another axis of the same image.
    """
    stays = [scalar.equal(shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    of_image = [mode == "cubic" and axis % len(shape) >= 2 for axis in axes]
    image_stays = scalar.all_of(itertools.compress(stays, of_image))
    return [
        scalar.simplify(~(image_stays if joint else own)) for own, joint in zip(stays, of_image, strict=True)
    ]


def _axis_reference(x: Array, size: int, scale: Any, roi: Any, changes: bool, how: dict[str, Any]) -> Array:
    """Resize the last axis."""
    n, kind = x.shape[-1], how["coordinates"]
    c = crop_reference(n, size, *roi) if kind == CROP else _coordinates_reference(kind, n, size, scale)
    if how["mode"] == "nearest":
        low, fraction = np.divmod(c, 1)
        up = {"floor": 0, "ceil": fraction > 0, "round_prefer_floor": fraction > 0.5}
        y = x[..., inside_reference(low + up.get(how["rounding"], fraction >= 0.5), n)[0]]
    else:
        ratio = n / max(size, 1) if scale is None else 1 / np.float64(scale)
        stretch = max(1, min(ratio, int(_widest(n, size)))) if how["antialias"] else 1
        y, total = np.zeros((*x.shape[:-1], size)), np.zeros(size)
        c = np.maximum(c, 0) if _starts_inside(how["mode"], how["antialias"], kind) else c
        product = np.multiply if changes and not how["antialias"] else weighted
        for positions, weights in taps_reference(c, how["mode"], how["cubic_a"], stretch):
            indices, inside = inside_reference(positions, n)
            weights = weights * inside if how["exclude_outside"] else weights
            y, total = y + product(x[..., indices], weights), total + weights
        y /= total
    return y


def resize_reference(x: Array, scales: Any = None, roi: Any = None, **how: Any) -> Array:
    dtype, blends = dtype_of(x.dtype), how["mode"] != "nearest"
    y, inside = x.astype(np.float64) if blends else x, np.True_
    changes = _changing(x.shape, how["axes"], how["sizes"], how["mode"])
    for k, (axis, size) in enumerate(zip(how["axes"], how["sizes"], strict=True)):
        scale, bounds = None if scales is None else scales[k], None if roi is None else roi[:, k]
        y = _axis_reference(y.swapaxes(axis, -1), size, scale, bounds, bool(changes[k]), how).swapaxes(
            axis, -1
        )
        if bounds is not None:
            _, here = inside_reference(crop_reference(x.shape[axis], size, *bounds), x.shape[axis])
            inside = inside & here.reshape(size, *[1] * (x.ndim - 1 - axis % x.ndim))
    y = rounded_reference(y, dtype) if blends else y
    return np.where(inside, y, rounded_reference(np.array(float(how["extrapolation"])), dtype))


def crop_coordinates(n: Extent, size: Extent, start: Node, end: Node) -> Node:
    """`size` coordinates from `start` to `end`, as fractions of an axis of `n`. A lone one is midway."""
    start, end, gaps = as_dtype(start, float64), as_dtype(end, float64), extent_as_value(size - 1, float64)
    along = where(greater(gaps, 0), divide(iota(extent=size, dtype=float64), gaps), 0.5)
    return multiply(add(start, multiply(along, subtract(end, start))), extent_as_value(n - 1, float64))


def _coordinates(kind: str, extent: Extent, size: Extent, scale: Node | None) -> Node:
    """Where each element of the result lies in the input."""
    i: Node = iota(extent=size, dtype=float64)
    n, m = extent_as_value(extent, float64), extent_as_value(size, float64)
    if kind == "align_corners":
        return where(greater(m, 1), divide(multiply(i, subtract(n, 1)), subtract(m, 1)), 0)
    i = i if kind == "asymmetric" else add(i, 0.5)
    if kind == "half_pixel_symmetric":  # It scales about the centres.
        i = subtract(i, multiply(m, 0.5))
    # Dividing in the scale's own precision undoes its rounding: 3 / float32(0.6) is 5 only in float32.
    source = (
        as_dtype(divide(as_dtype(i, scale.dtype), scale), float64) if scale else divide(multiply(i, n), m)
    )
    if kind in ("asymmetric", "tf_half_pixel_for_nn"):
        return source
    if kind == "half_pixel_symmetric":
        source = add(source, multiply(n, 0.5))
    source = subtract(source, 0.5)
    return where(greater(m, 1), source, 0) if kind == "pytorch_half_pixel" else source


def _stretch(extent: Extent, size: Extent, scale: Node | None) -> tuple[Node, Extent]:
    """How much wider a filter must be not to alias, and a bound on that."""
    n, m = extent_as_value(extent, float64), extent_as_value(scalar.maximum(size, 1), float64)
    ratio, limit = divide(1, as_dtype(scale, float64)) if scale else divide(n, m), _widest(extent, size)
    return maximum(minimum(ratio, extent_as_value(limit, float64)), 1), limit


def _widest(extent: Extent, size: Extent) -> Extent:
    """A size is at most half an element more than its scale gives. A smaller scale widens no further."""
    return scalar.ceildiv(2 * extent, scalar.maximum(2 * size - 1, 1))


_IMAGE: dict[str, Any] = {"axes": (2, 3), "sizes": (3, 7)}
_SCALES, _ROI = np.array([0.6, 1.75], np.float32), np.array([[0.2, -0.2], [0.9, 1.1]], np.float32)


@composite(
    reference=resize_reference,
    samples=[
        *(sample(f32[1, 2, 5, 4], **_IMAGE, mode="linear", coordinates=kind) for kind in COORDINATES[:-1]),
        *(sample(f32[1, 1, 5, 4], _SCALES, **_IMAGE, mode="cubic", coordinates=kind) for kind in _ALIGNED),
        *(sample(boolean[2, 6], axes=(-1,), sizes=(9,), rounding=rounding) for rounding in ROUNDINGS),
        *(
            sample(f32[1, 1, 5, 4], _SCALES, _ROI, **_IMAGE, mode=mode, coordinates=CROP, extrapolation=9.0)
            for mode in MODES
        ),
        sample(f16["n", "m"], axes=(1, 0), sizes=(2 * symbol("m"), 1), mode="linear"),
        sample(f64[2, "m"], axes=(1,), sizes=(3,), mode="cubic", antialias=True, exclude_outside=True),
        sample(f32[1, 1, 5, 4], _SCALES, **_IMAGE, mode="linear", antialias=True),
        sample(f32[1, 1, 2, 2], _SCALES, **_IMAGE, mode="linear", antialias=True),
        sample(u8[2, 4], axes=(1,), sizes=(8,), mode="linear"),
        sample(f32[2, 4], axes=(1,), sizes=(0,), mode="linear"),
        rejected(f32[2, 0], axes=(1,), sizes=(3,), match="no elements"),
        rejected(f32[2, 4], axes=(1,), sizes=(3,), mode="area", match="mode must be one of"),
        rejected(f32[2, 4], axes=(1,), sizes=(3,), coordinates=CROP, match="roi"),
    ],
)
def resize(
    x: Node,
    scales: Node | None = None,
    roi: Node | None = None,
    *,
    axes: tuple[int, ...],
    sizes: tuple[Extent, ...],
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    extrapolation: float = 0.0,
) -> Node:
    """Interpolate `x` to have `sizes` on `axes`. The modes are those of ONNX; integers are rounded.

    `scales` [axes] relates the coordinates where the ratio of the extents does not. `roi` [2, axes] has the
    starts and the ends for "tf_crop_and_resize", in which the scales matter only to `antialias`.

    As in PyTorch and ONNX Runtime, a NaN reaches every result that has it for a tap, even of weight 0.
    """
    require_one_per_axis(len(axes), sizes=sizes)
    require_one_of("mode", mode, MODES)
    require_one_of("coordinates", coordinates, COORDINATES)
    require_one_of("rounding", rounding, ROUNDINGS)
    require((roi is not None) == (coordinates == CROP), f"a roi goes with {CROP!r}, and only with that")
    for role, operand, shape in (("scales", scales, [len(axes)]), ("roi", roi, [2, len(axes)])):
        if operand:
            same_dtype(operand, kinds=FLOATS)
            require_shape(operand, shape, role)

    y, masks = x if mode == "nearest" else as_dtype(x, blending_dtype(x.dtype)), []
    changes = _changing(x.shape, axes_of(axes, x.rank), sizes, mode)
    for k, (axis, size) in enumerate(zip(axes_of(axes, x.rank), sizes, strict=True)):
        n, scale = x.shape[axis], scales and _item(scales, k)
        if changes[k] is scalar.FALSE and not scale and coordinates in _ALIGNED:
            continue
        require((n > 0) | (size <= 0), f"axis {axis} has no elements to resize")
        if roi:
            source = crop_coordinates(n, size, _item(roi, 0, k), _item(roi, 1, k))
            masks.append(reshape(is_within(source, n), shape=(size,) + (1,) * (x.rank - 1 - axis)))
        else:
            source = _coordinates(coordinates, n, size, scale)
        if mode == "nearest":
            y = take(y, nearest_inside(ROUNDINGS[rounding](source), n), axis=axis)
        else:
            source = maximum(source, 0) if _starts_inside(mode, antialias, coordinates) else source
            taps = Taps.around(source, mode, cubic_a, *(_stretch(n, size, scale) if antialias else (None, 1)))
            taps = taps.within(n) if exclude_outside else taps
            taps = taps.normalized() if antialias or exclude_outside else taps
            y = taps.blend(y, axis, scalar.FALSE if antialias else changes[k])
    y = rounded_to(y, x.dtype)
    for inside in masks:
        y = where(inside, y, constant(rounded_reference(np.array(float(extrapolation)), x.dtype)))
    return y


def _item(table: Node, *position: int) -> Node:
    for i in position:
        table = take(table, constant(i), axis=0)
    return table
