"""The graphs that are attributes of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx

from baton.base.errors import BatonError, FormatError
from baton.frontends.control import as_type, type_of
from baton.frontends.onnx.inputs import declared_type
from baton.graph import (
    Node,
)
from baton.graph.containers import common_type


@dataclass(frozen=True)
class Subgraph:
    """Calling it converts its nodes afresh, for the types of the arguments."""

    proto: onnx.GraphProto
    captured: Mapping[str, Node]
    convert: Callable[[onnx.GraphProto, Mapping[str, Node]], list[Node]]

    def __call__(self, *args: Node) -> list[Node]:
        stored = {tensor.name for tensor in self.proto.initializer}
        names = [info.name for info in self.proto.input if info.name not in stored]
        if len(names) != len(args):
            raise FormatError(f"the graph {self.proto.name!r} must have {len(args)} inputs, but has {names}")
        return self.convert(self.proto, {**self.captured, **dict(zip(names, args, strict=True))})


def as_declared(value: Node, info: onnx.ValueInfoProto) -> Node:
    """`value` with no more known of it than a graph declares for this input."""
    try:
        common = common_type(type_of(value), declared_type(info.type, info.name))
    except BatonError:  # Such declarations are optional, and often partial.
        return value
    return as_type(value, common) if common else value
