"""Hold a node to its operator's schema, so that converters can rely on what that promises."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from baton.base.dtype import ELEMENT_TYPES
from baton.base.errors import FormatError, ShapeError, did_you_mean
from baton.frontends.onnx.emulated_types import EmulatedValues
from baton.frontends.onnx.external import Folder
from baton.frontends.onnx.tensors import onnx_name, read_tensor
from baton.graph import Node
from baton.graph.containers import OptionalType, SequenceType
from baton.ops import containers


class Schema:
    """One version of an operator. ONNX's own object builds these lists anew each time that one is read."""

    def __init__(self, specification: OpSchema, newest: OpSchema | None = None) -> None:
        self.specification, self.newest = specification, newest or specification
        self.name, self.since_version = specification.name, specification.since_version
        self.inputs, self.outputs = specification.inputs, specification.outputs
        self.attributes = specification.attributes
        self.defaults = {name: _value(x.default_value, None) for name, x in self.attributes.items()}
        self.required = [name for name, x in self.attributes.items() if x.required]


def formal_at(formals: Sequence[OpSchema.FormalParameter], position: int) -> OpSchema.FormalParameter:
    """The specification's entry for an input or output. A variadic one comes last."""
    return formals[min(position, len(formals) - 1)]


def check_arity(node: onnx.NodeProto, schema: Schema) -> None:
    for role, count, most in (
        ("input", len(node.input), schema.specification.max_input),
        ("output", len(node.output), schema.specification.max_output),
    ):
        if count > most:
            raise FormatError(f"{node.op_type} has at most {most} {role}{'s' * (most != 1)}, not {count}")
    if not node.output:
        raise FormatError(f"{node.op_type} has an output, but this node names none")
    formals = schema.inputs
    for position in range(max(len(node.input), schema.specification.min_input)):
        formal = formal_at(formals, position)
        is_given = position < len(node.input) and node.input[position]
        if not is_given and formal.option != OpSchema.FormalParameterOption.Optional:
            raise FormatError(f"{node.op_type} needs the input {formal.name!r}, but has {list(node.input)}")


def count_outputs(node: onnx.NodeProto, schema: Schema) -> int:
    """Optional ones at the end are left out by an empty name as much as by no name."""
    formals, count = schema.outputs, len(node.output)
    while count > 1 and not node.output[count - 1]:
        if formal_at(formals, count - 1).option != OpSchema.FormalParameterOption.Optional:
            break
        count -= 1
    return count


def checked_inputs(
    inputs: Sequence[Node | None], schema: Schema, emulated: EmulatedValues
) -> list[Node | None]:
    return [x if x is None or emulated.type_of(x) else _checked(x, schema, i) for i, x in enumerate(inputs)]


def _checked(value: Node, schema: Schema, position: int) -> Node:
    """An input must be of a kind that the operator takes. Its width is free: exporters outrun opsets."""
    forms = _forms_taken(schema, position)
    if isinstance(value.type, OptionalType):
        if "optional" in forms:
            return value
        # A loop may carry a value as an optional, though every iteration gives it one.
        value = containers.value_of(value)
    if ("seq" if isinstance(value.type, SequenceType) else "tensor") not in forms:
        wanted = "a tensor" if "tensor" in forms else "a sequence"
    elif isinstance(value.type, SequenceType) or value.dtype.kind in _kinds_taken(schema, position):
        return value
    else:
        wanted = f"of kind {' or '.join(_kinds_taken(schema, position))}"
    name = formal_at(schema.inputs, position).name
    raise ShapeError(f"the input {name!r} of {schema.name} must be {wanted}, not {value.type}")


@functools.cache
def _forms_taken(schema: Schema, position: int) -> set[str]:
    """Which of "tensor", "seq" and "optional" the newest version takes."""
    return {t.partition("(")[0] for t in formal_at(schema.newest.inputs or schema.inputs, position).types}


@functools.cache
def _kinds_taken(schema: Schema, position: int) -> list[str]:
    taken = formal_at(schema.inputs, position).types
    return sorted({dtype.kind for dtype in ELEMENT_TYPES if any(f"({onnx_name(dtype)})" in t for t in taken)})


def read_attributes(node: onnx.NodeProto, schema: Schema, folder: Folder | None) -> Mapping[str, Any]:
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
        wanted = declared[name].type.name.lower()  # type: ignore[attr-defined]
        found = onnx.AttributeProto.AttributeType.Name(attribute.type).lower()
        if found != wanted:
            raise FormatError(f"the attribute {name!r} of {node.op_type} must be {wanted}, not {found}")
    for name in schema.required:
        if name not in given:
            raise FormatError(f"{node.op_type} needs the attribute {name!r}, but has {list(given) or 'none'}")
    return schema.defaults | {name: _value(attribute, folder) for name, attribute in given.items()}


def _value(attribute: onnx.AttributeProto, folder: Folder | None) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return read_tensor(value, folder)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
