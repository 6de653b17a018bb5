"""Which function converts each ONNX operator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import onnx

from baton.base.errors import FormatError
from baton.frontends.onnx import contrib
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.schemas import Schema
from baton.graph import Node

Converter = Callable[[Operation], Node | Sequence[Node | None]]
"""Builds a node's outputs, in order. Optional ones that it leaves out, or gives as None, are refused if read."""

CONVERTERS: dict[str, Converter] = {}
"""By `full_name`."""

CONTRIB_SCHEMAS: dict[str, Schema] = {}
"""Those of ONNX Runtime's own operators, by `full_name`."""


def full_name(operator: str, domain: str) -> str:
    return f"{domain}.{operator}" if domain else operator


def converts(*operators: str) -> Callable[[Converter], Converter]:
    """Declare the converter of every version of some operators, which go by their full names."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register


def converts_contrib(
    operator: str,
    signature: str,
    types: Mapping[str, str],
    /,
    domain: str = contrib.MICROSOFT,
    **attributes: object,
) -> Callable[[Converter], Converter]:
    """Declare one of ONNX Runtime's operators, as `contrib.specification` describes, and its converter."""
    name = full_name(operator, domain)
    CONTRIB_SCHEMAS[name] = Schema(contrib.specification(operator, domain, signature, types, attributes))
    return converts(name)


@functools.cache
def find_schema(operator: str, opset: int, domain: str = "") -> Schema:
    if schema := CONTRIB_SCHEMAS.get(full_name(operator, domain)):
        return schema
    if not onnx.defs.has(operator, opset, domain):
        raise FormatError(f"the model uses opset {opset}, which does not have {operator} yet")
    return Schema(onnx.defs.get_schema(operator, opset, domain), onnx.defs.get_schema(operator, domain))
