"""A model's inputs as typed variables, with the extents that the user has fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from baton import graph, scalar
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.base.span import NodeSpan, located
from baton.frontends.onnx.tensors import element_type
from baton.graph import TensorType, Type, Var
from baton.graph.containers import SequenceType, optional_type, sequence_type
from baton.graph.types import with_extents
from baton.passes.fix_shapes import checked_shapes, fixed_symbols
from baton.scalar import Extent


def declare_inputs(
    inputs: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Sequence[int]], file: str
) -> list[Var]:
    given = checked_shapes(shapes, [info.name for info in inputs])
    tensors = {}
    for info in inputs:
        with located(NodeSpan(file, info.name, "input")):
            tensors[info.name] = _tensor_type(info.type, info.name, given.get(info.name))
    fixed = fixed_symbols({name: t for name, t in tensors.items() if t is not None}, given)

    def declare(name: str, declared: onnx.TypeProto) -> Var:
        tensor = tensors[name]
        t = _whole_type(declared, tensor and with_extents(tensor, fixed), f"the input {name!r}")
        return Var(name, type=t, span=NodeSpan(file, name, "input"))

    return [declare(info.name, info.type) for info in inputs]


def declared_type(declared: onnx.TypeProto, name: str) -> Type:
    return _whole_type(declared, _tensor_type(declared, name, None), repr(name))


def _whole_type(declared: onnx.TypeProto, tensor: Type | None, owner: str) -> Type:
    """`tensor` is the type of the tensors in it, if their rank is known."""
    if declared.HasField("optional_type"):
        return optional_type(_whole_type(declared.optional_type.elem_type, tensor, owner))
    if declared.HasField("sequence_type"):
        dtype = element_type(declared.sequence_type.elem_type.tensor_type.elem_type, owner)
        return sequence_type(tensor) if isinstance(tensor, TensorType) else SequenceType(dtype, None, False)
    if tensor is None:
        raise ShapeError(f"the model does not say what rank {owner} has", hint="give its shape in `shapes`")
    return tensor


def _tensor_type(declared: onnx.TypeProto, name: str, given: list[int] | None) -> TensorType | None:
    """That of a tensor, or of those in a sequence or an optional. None if nothing gives their rank."""
    for container in ("optional_type", "sequence_type"):
        if declared.WhichOneof("value") == container:
            declared = getattr(declared, container).elem_type
    owner, kind = f"the input {name!r}", declared.WhichOneof("value")
    if kind is None:
        raise FormatError(f"{owner} has no type")
    if kind != "tensor_type":
        kind = kind.removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"{owner} has a {kind} where Baton takes only a tensor")
    tensor = declared.tensor_type
    dtype = element_type(tensor.elem_type, owner)
    if tensor.HasField("shape"):
        extents = [_extent(dim, f"{name}.{axis}") for axis, dim in enumerate(tensor.shape.dim)]
        return graph.tensor_type(extents, dtype)
    return None if given is None else graph.tensor_type(given, dtype)


def _extent(dim: onnx.TensorShapeProto.Dimension, name_if_unnamed: str) -> Extent:
    # Some exporters write -1 or "?" for any extent at all, so two of those need not be equal.
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return scalar.Var(name_if_unnamed) if dim.dim_param in ("", "?", "-1") else graph.symbol(dim.dim_param)
