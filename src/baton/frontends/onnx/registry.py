"""Which function converts each ONNX operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton.frontends.onnx.operation import Operation
from baton.graph import Node

Converter = Callable[[Operation], Node | Sequence[Node]]
"""Builds a node's outputs, in order. It may stop short of optional ones, which are refused if read."""

CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    """Declare the converter of every version of some operators in the default domain."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register
