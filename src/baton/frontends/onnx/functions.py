"""Operators that are defined by a body of other nodes: a model's own functions, and ONNX's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.onnx.schemas import Schema
from baton.frontends.onnx.structure import every_graph
from baton.graph import Node, TensorType, Type
from baton.graph.containers import OptionalType, SequenceType


def has_standard_body(operator: str, domain: str) -> bool:
    if not onnx.defs.has(operator, domain):
        return False
    schema: Any = onnx.defs.get_schema(operator, domain)
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(
    node: onnx.NodeProto, schema: Schema, opset: int, inputs: Sequence[Node | None]
) -> onnx.FunctionProto:
    """ONNX's own definition of an operator, which may depend on the node's attributes and input types."""
    bodies: Any = schema.specification  # The stubs lack these methods.
    versions = [*bodies.function_opset_versions, *bodies.context_dependent_function_opset_versions]
    if not versions:
        raise UnsupportedError(f"Baton does not support version {schema.since_version} of {schema.name}")
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in bodies.function_opset_versions:
        contents = bodies.get_function_with_opset_version(version)
    else:
        types = [_type_proto(x.type if x else None).SerializeToString() for x in inputs]
        try:
            contents = bodies.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise FormatError(f"ONNX gives this {schema.name} no meaning", notes=[str(error)]) from None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(contents)
    if not function.node:
        raise FormatError(f"ONNX gives this {schema.name} no meaning, with these attributes and input types")
    for name, formal in schema.attributes.items():
        if formal.default_value.type:
            function.attribute_proto.append(formal.default_value)
            function.attribute_proto[-1].name = name
    return function


def _type_proto(t: Type | None) -> onnx.TypeProto:
    if isinstance(t, OptionalType):
        return helper.make_optional_type_proto(_type_proto(t.value))
    if not isinstance(t, TensorType | SequenceType):
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else None for n in t.shape] if isinstance(t, TensorType) else None
    tensor = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(t.dtype.numpy), shape)
    return tensor if isinstance(t, TensorType) else helper.make_sequence_type_proto(tensor)


def instantiated(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body as a graph, with the call's attributes and without the inputs that it omits."""
    for role, given, formal in (
        ("inputs", call.input, function.input),
        ("outputs", call.output, function.output),
    ):
        if len(given) > len(formal):
            raise FormatError(f"the function {call.op_type} has {len(formal)} {role}, not {len(given)}")
    present = [name for name, given in zip(function.input, call.input, strict=False) if given]
    wanted = [name for name, given in zip(function.output, call.output, strict=False) if given]
    body = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in present],
        output=[onnx.ValueInfoProto(name=name) for name in wanted],
    )
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    omitted = set(function.input).difference(present)
    for node in [node for inner in every_graph(body) for node in inner.node]:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
    return body
