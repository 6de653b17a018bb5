"""A model's inputs as typed variables, with the extents that the user has fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from baton import graph, scalar
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.base.span import NodeSpan
from baton.frontends.onnx.tensors import element_type
from baton.graph import TensorType, Var
from baton.graph.types import with_extents
from baton.passes.fix_shapes import checked_shapes, fixed_symbols
from baton.scalar import Extent


def declare_inputs(
    inputs: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Sequence[int]], file: str
) -> list[Var]:
    given = checked_shapes(shapes, [info.name for info in inputs])
    types = {info.name: _declared_type(info, given.get(info.name)) for info in inputs}
    fixed = fixed_symbols(types, given)
    return [
        Var(info.name, type=with_extents(types[info.name], fixed), span=NodeSpan(file, info.name, "input"))
        for info in inputs
    ]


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
