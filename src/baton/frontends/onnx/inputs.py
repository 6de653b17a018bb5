"""A model's inputs as typed variables, with the extents that the user has fixed."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from baton import graph, scalar
from baton.base.errors import FormatError, ShapeError, UnsupportedError, did_you_mean
from baton.base.span import NodeSpan
from baton.frontends.onnx.tensors import element_type
from baton.graph import TensorType, Var
from baton.graph.types import with_extents
from baton.scalar import Extent
from baton.tensor import show


def declare_inputs(
    inputs: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Sequence[int]], file: str
) -> list[Var]:
    given = _checked_shapes(shapes, [info.name for info in inputs])
    types = {info.name: _declared_type(info, given.get(info.name)) for info in inputs}
    fixed = _fixed_symbols(types, given)
    return [
        Var(info.name, type=with_extents(types[info.name], fixed), span=NodeSpan(file, info.name, "input"))
        for info in inputs
    ]


def _checked_shapes(shapes: Mapping[str, Sequence[int]], names: list[str]) -> dict[str, list[int]]:
    if not isinstance(shapes, Mapping):
        raise ShapeError(f"shapes must map inputs' names to their shapes, not be {shapes!r}")
    for name, shape in shapes.items():
        if name not in names:
            raise ShapeError(
                f"shapes names {name!r}, but the model's inputs are {names}",
                hint=did_you_mean(str(name), names),
            )
        if not isinstance(shape, Sequence | np.ndarray) or not all(map(_is_extent, shape)):
            raise ShapeError(f"the shape of {name!r} must be a list of whole numbers, not {shape!r}")
    return {name: list(map(int, shape)) for name, shape in shapes.items()}


def _is_extent(n: object) -> bool:
    return isinstance(n, numbers.Integral) and 0 <= int(n) < scalar.LARGEST_EXTENT


def _declared_type(info: onnx.ValueInfoProto, given: list[int] | None) -> TensorType:
    owner, kind = f"the input {info.name!r}", info.type.WhichOneof("value")
    if kind is None:
        raise FormatError(f"{owner} has no type")
    if kind != "tensor_type":
        kind = kind.removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"{owner} is of {kind} type, but Baton's inputs are tensors")
    declared = info.type.tensor_type
    dtype = element_type(declared.elem_type, owner)
    if declared.HasField("shape"):
        extents = [_extent(dim, f"{info.name}.{axis}") for axis, dim in enumerate(declared.shape.dim)]
        return graph.tensor_type(extents, dtype)
    if given is None:
        raise ShapeError(f"the model does not say what rank {owner} has", hint="give its shape in `shapes`")
    return graph.tensor_type(given, dtype)


def _extent(dim: onnx.TensorShapeProto.Dimension, name_if_unnamed: str) -> Extent:
    # Some exporters write -1 or "?" for any extent at all, so two of those need not be equal.
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return scalar.Var(name_if_unnamed) if dim.dim_param in ("", "?", "-1") else graph.symbol(dim.dim_param)


def _fixed_symbols(types: Mapping[str, TensorType], given: Mapping[str, list[int]]) -> dict[scalar.Var, int]:
    """The value that the given shapes imply for each symbol in them."""
    fixed: dict[scalar.Var, int] = {}
    fixed_by: dict[scalar.Var, str] = {}
    for name, shape in given.items():
        declared = types[name].shape
        mismatch = f"shapes gives {name!r} as {show(shape)}, but the model declares {show(declared)}"
        if len(shape) != len(declared):
            raise ShapeError(f"{mismatch}, of rank {len(declared)}")
        for axis, (extent, n) in enumerate(zip(declared, shape, strict=True)):
            if isinstance(extent, scalar.Var):
                first = fixed_by.setdefault(extent, name)
                if fixed.setdefault(extent, n) != n:
                    raise ShapeError(
                        f"shapes makes {extent} {fixed[extent]} in {first!r} but {n} in {name!r}"
                    )
            elif extent != n:
                raise ShapeError(f"{mismatch}, with axis {axis} fixed at {extent}")
    return fixed
