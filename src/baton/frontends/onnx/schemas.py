"""Hold a node to its operator's schema, so that converters can rely on what that promises."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx.defs import OpSchema

from baton.base.errors import FormatError, did_you_mean
from baton.frontends.onnx.tensors import read_tensor

_KINDS = {code: name.lower() for name, code in onnx.AttributeProto.AttributeType.items()}


@functools.cache
def find_schema(operator: str, opset: int) -> OpSchema:
    if not onnx.defs.has(operator, opset):
        raise FormatError(f"the model uses opset {opset}, which does not have {operator} yet")
    return onnx.defs.get_schema(operator, opset)


def formal_name(formals: Sequence[OpSchema.FormalParameter], position: int) -> str:
    """What the specification calls an input or output. A variadic one comes last."""
    return formals[min(position, len(formals) - 1)].name


def check_arity(node: onnx.NodeProto, schema: OpSchema) -> None:
    for role, count, most in (
        ("input", len(node.input), schema.max_input),
        ("output", len(node.output), schema.max_output),
    ):
        if count > most:
            raise FormatError(f"{node.op_type} has at most {most} {role}{'s' * (most != 1)}, not {count}")
    if not node.output:
        raise FormatError(f"{node.op_type} has an output, but this node names none")
    formals = schema.inputs
    for position in range(max(len(node.input), schema.min_input)):
        formal = formals[min(position, len(formals) - 1)]
        is_given = position < len(node.input) and node.input[position]
        if not is_given and formal.option != OpSchema.FormalParameterOption.Optional:
            raise FormatError(f"{node.op_type} needs the input {formal.name!r}, but has {list(node.input)}")


def read_attributes(node: onnx.NodeProto, schema: OpSchema, folder: Path | None) -> Mapping[str, Any]:
    """Every attribute of this version, as Python values: the node's own, or the default, or None."""
    declared, given = schema.attributes, {attribute.name: attribute for attribute in node.attribute}
    for name, attribute in given.items():
        if name not in declared:
            raise FormatError(
                f"{node.op_type}-{schema.since_version} has no attribute {name!r}",
                hint=did_you_mean(str(name), declared),
            )
        if attribute.ref_attr_name:
            raise FormatError(f"the attribute {name!r} refers to a function's, outside any function")
        if attribute.type != int(declared[name].type):
            wanted, found = _KINDS[int(declared[name].type)], _KINDS[attribute.type]
            raise FormatError(f"the attribute {name!r} of {node.op_type} must be {wanted}, not {found}")
    for name, formal in declared.items():
        if formal.required and name not in given:
            raise FormatError(f"{node.op_type} needs the attribute {name!r}, but has {list(given) or 'none'}")
    return {name: _value(given.get(name, formal.default_value), folder) for name, formal in declared.items()}


def _value(attribute: onnx.AttributeProto, folder: Path | None) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return read_tensor(value, folder)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
