"""Schemas for ONNX Runtime's own operators, which it calls contrib operators. The onnx package lacks them.

Each is declared beside its converter, and a node is then checked against it as against a standard schema.
They are not registered with the onnx package, whose table belongs to the whole process.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnx import helper
from onnx.defs import OpSchema

MICROSOFT = "com.microsoft"

FLOATS = "float float16 bfloat16"

_ATTRIBUTE_TYPES: Mapping[object, str] = {int: "INT", float: "FLOAT", str: "STRING", list[int]: "INTS"}


@dataclass(frozen=True)
class Required:
    """An attribute that a node must have."""

    type: object


def specification(
    name: str, domain: str, signature: str, types: Mapping[str, str], attributes: Mapping[str, object]
) -> OpSchema:
    """Return the schema of an operator whose `signature` is such as "x:T bias:T? -> y:T".

    A question mark follows what is optional. `types` lists the element types that each type variable stands
    for. An attribute is given as its default, as its type if it has no default, or as `Required`.
    """
    inputs, outputs = ([_formal(x) for x in side.split()] for side in signature.split("->"))
    build: Any = OpSchema  # The stubs lack this constructor.
    schema: OpSchema = build(
        name,
        domain,
        1,
        inputs=inputs,
        outputs=outputs,
        type_constraints=[(x, [f"tensor({t})" for t in names.split()], "") for x, names in types.items()],
        attributes=[_attribute(*pair) for pair in attributes.items()],
    )
    return schema


def _formal(text: str) -> Any:
    name, variable = text.removesuffix("?").split(":")
    options, build = OpSchema.FormalParameterOption, OpSchema.FormalParameter
    return build(name, variable, param_option=options.Optional if text.endswith("?") else options.Single)


def _attribute(name: str, declared: Any) -> Any:
    is_required = isinstance(declared, Required)
    if kind := _ATTRIBUTE_TYPES.get(declared.type if is_required else declared):
        return OpSchema.Attribute(name, getattr(OpSchema.AttrType, kind), required=is_required)
    return OpSchema.Attribute(name, helper.make_attribute(name, declared))
