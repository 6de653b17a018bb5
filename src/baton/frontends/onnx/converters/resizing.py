"""Resize, and Upsample before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import graph, ops
from baton.base.dtype import float32, float64, int64
from baton.base.errors import FormatError
from baton.frontends.builders import item, reshape
from baton.frontends.onnx.converters.common import require_length
from baton.frontends.onnx.known import Unknown
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.resizing import COORDINATES, CROP, ROUNDINGS
from baton.scalar import Extent
from baton.tensor import axes_of, require_shape


@converts("Resize", "Upsample")
def resize(node: Operation) -> Node:
    if node.operator == "Upsample" or node.version < 11:
        return _resize_by_scales(node)
    x, attrs = node[0], node.attrs
    axes = axes_of(attrs.get("axes") or range(x.rank), x.rank)
    coordinates = node.choice("coordinate_transformation_mode", *COORDINATES)
    # Exporters give an empty tensor for an input that they leave out.
    roi, scales, sizes = (y if (y := node.optional(i)) and y.shape != (0,) else None for i in (1, 2, 3))
    if (scales is None) == (sizes is None):
        raise FormatError("Resize needs either scales or sizes, and not both")
    if coordinates == CROP:
        roi = roi or graph.constant([0] * len(axes) + [1] * len(axes), float32)
        require_shape(roi, [2 * len(axes)], "roi")
        roi = reshape(roi, (2, len(axes)))
    shape: Sequence[Extent]
    if scales is not None:
        shape = _scaled(node, x, axes, scales)
    else:
        shape, scales = _fitted(node, axes)
    return _resize(
        node,
        x,
        dict(zip(axes, shape, strict=True)),
        scales,
        roi if coordinates == CROP else None,
        mode=node.choice("mode", "nearest", "linear", "cubic"),
        coordinates=coordinates,
        rounding=node.choice("nearest_mode", *ROUNDINGS),
        cubic_a=attrs["cubic_coeff_a"],
        exclude_outside=bool(attrs["exclude_outside"]),
        antialias=bool(attrs.get("antialias")),
        extrapolation=attrs["extrapolation_value"],
    )


def _resize_by_scales(node: Operation) -> Node:
    """The versions that have no attribute but the mode."""
    x, mode = node[0], node.choice("mode", "nearest", "linear", "bilinear").removeprefix("bi")
    scales = graph.constant(node.attrs["scales"], float32) if "scales" in node.attrs else node[1]
    # The nearest element is found by rounding up on an axis that shrinks, and down on one that grows.
    stages = {"floor": scales}
    if mode == "nearest" and node.operator == "Resize":
        stages = {"ceil": ops.minimum(scales, 1), "floor": ops.maximum(scales, 1)}
    for rounding, factors in stages.items():
        shape = dict(enumerate(_scaled(node, x, range(x.rank), factors)))
        x = _resize(node, x, shape, factors, None, mode=mode, coordinates="asymmetric", rounding=rounding)
    return x


def _scaled(node: Operation, x: Node, axes: Sequence[int], scales: Node) -> list[Extent]:
    require_shape(scales, [len(axes)], "scales")
    # Axis by axis, so that a scale that is awkward to follow leaves the other extents known.
    sizes = [
        ops.multiply(as_dtype(node.known.tensor([x.shape[axis]]), scales.dtype), item(scales, k))
        for k, axis in enumerate(axes)
    ]
    return node.extents_in(ops.concatenate(*(as_dtype(n, int64) for n in sizes), axis=0)) if sizes else []


def _fitted(node: Operation, axes: Sequence[int]) -> tuple[Sequence[Extent], Node | None]:
    """The extents that `sizes` asks for, and the scales if the aspect ratio is to be kept."""
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return require_length(node.extents("sizes") or [], len(axes), "sizes"), None
    require_shape(node[3], [len(axes)], "sizes")
    old = as_dtype(node.known.tensor([node[0].shape[axis] for axis in axes]), float64)
    choose = ops.reduce_min if policy == "not_larger" else ops.reduce_max
    scale = choose(ops.divide(as_dtype(node[3], float64), old), axes=(0,))
    new = as_dtype(ops.add(ops.multiply(old, scale), 0.5), int64)
    return node.extents_in(new), ops.broadcast_to(scale, shape=old.shape)


def _resize(
    node: Operation, x: Node, sizes: dict[int, Extent], scales: Node | None, roi: Node | None, **how: Any
) -> Node:
    """`ops.resize` on the axes that change: each costs a pass over the tensor."""
    factors = [1] * len(sizes) if scales is None else node.known.contents(scales)
    may_stay = how["coordinates"] not in (CROP, "tf_half_pixel_for_nn") and not isinstance(factors, Unknown)
    changed = {
        k: axis
        for k, (axis, size) in enumerate(sizes.items())
        if not (may_stay and size == x.shape[axis] and factors[k] == 1)  # type: ignore[index]
    }
    if not changed:
        return x
    if how["mode"] == "cubic" and not how["antialias"] and x.rank == 4:
        # A NaN spreads along both axes of an image, even if one keeps its extent.
        changed = {k: axis for k, axis in enumerate(sizes) if k in changed or axis >= 2}
    tables = [ops.take(scales, graph.constant(list(changed)), axis=0)] if scales else []
    if roi and not scales:
        new, old = (
            as_dtype(node.known.tensor(n), float64) for n in ([*sizes.values()], [x.shape[a] for a in sizes])
        )
        tables = [ops.divide(new, old)]
    axes = list(changed.values())
    return ops.resize(x, *tables, *[roi] if roi else [], axes=axes, sizes=[sizes[a] for a in axes], **how)
