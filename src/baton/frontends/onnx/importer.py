"""Turn an ONNX model into a graph module: check its names, order its nodes and convert each."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx

from baton import graph
from baton.base.errors import BatonError, UnsupportedError, blaming
from baton.base.span import NodeSpan, located
from baton.frontends.onnx import converters  # noqa: F401  (importing them fills the registry)
from baton.frontends.onnx.bindings import Bindings
from baton.frontends.onnx.files import DEFAULT_DOMAINS, Source, read_source
from baton.frontends.onnx.inputs import declare_inputs
from baton.frontends.onnx.known import KnownValues
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import CONVERTERS
from baton.frontends.onnx.schemas import check_arity, check_dtypes, find_schema, formal_at, read_attributes
from baton.frontends.onnx.structure import every_node, in_order, initializers, name_of, span_of
from baton.frontends.onnx.tensors import read_tensor
from baton.graph import Module, Node

_MOST_NAMES_LISTED = 5


def import_model(
    source: str | os.PathLike[str] | onnx.ModelProto, shapes: Mapping[str, Sequence[int]] | None = None
) -> Module:
    """The model in an `.onnx` or `.onnxtxt` file, or in memory. `shapes` fixes inputs' symbolic extents."""
    with blaming("the ONNX importer"):
        found = read_source(source)
        _refuse_unsupported_operators(found)
        body = found.model.graph
        stored = {name for name, _ in initializers(body)}
        given = [info for info in body.input if info.name not in stored]
        inputs = declare_inputs(given, {} if shapes is None else shapes, found.name)
        importer = _Importer(found)
        with importer.bindings.region() as region:
            main = Module.of(inputs, importer.convert_graph(body, {x.name: x for x in inputs})).main
        return Module({"main": main.with_body(region.around(main.body))})


def _refuse_unsupported_operators(source: Source) -> None:
    nodes: dict[str, list[str]] = defaultdict(list)
    for node in every_node(source.model.graph):
        if node.domain not in DEFAULT_DOMAINS:
            nodes[f"{node.domain}.{node.op_type}"].append(name_of(node))
        elif node.op_type not in CONVERTERS:
            nodes[str(node.op_type)].append(name_of(node))
    if nodes:
        raise UnsupportedError(
            f"{source.name} has operators that Baton does not support: {', '.join(sorted(nodes))}",
            notes=[f"{operator}: {_listed(names)}" for operator, names in sorted(nodes.items())],
        )


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_LISTED
    return ", ".join(map(repr, names[:_MOST_NAMES_LISTED])) + (f" and {more} more" if more > 0 else "")


class _Importer:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._known = KnownValues()
        self.bindings = Bindings()

    def convert_graph(self, body: onnx.GraphProto, visible: Mapping[str, Node]) -> dict[str, Node]:
        """A graph's outputs by name, given the values that it does not define itself."""
        file, values = self._source.name, dict(visible)
        nodes = in_order(body, visible, file)
        for name, tensor in initializers(body):
            with _within(NodeSpan(file, name, "initializer")):
                values[name] = graph.constant(read_tensor(tensor, self._source.folder))
        read = {name for node in nodes for name in node.input if name} | {x.name for x in body.output}
        for node in nodes:
            with _within(span_of(node, file)):
                values.update(self._convert_node(node, values, read))
        return {output.name: values[output.name] for output in body.output}

    def _convert_node(
        self, node: onnx.NodeProto, values: Mapping[str, Node], read: set[str]
    ) -> dict[str, Node]:
        schema = find_schema(node.op_type, self._source.opset)
        check_arity(node, schema)
        inputs = [values[name] if name else None for name in node.input]
        check_dtypes(inputs, schema)
        attrs = read_attributes(node, schema, self._source.folder)
        operation = Operation(schema, inputs, attrs, len(node.output), self._known, self.bindings)
        converted = CONVERTERS[node.op_type](operation)
        results = [converted] if isinstance(converted, Node) else converted
        results = [self.bindings.named(self._known.folded(x, operation.operands)) for x in results]
        for position in range(len(results), len(node.output)):
            if node.output[position] in read:
                output = formal_at(schema.outputs, position).name
                raise UnsupportedError(f"Baton does not support the output {output!r} of {node.op_type}")
        return dict(zip(node.output, results, strict=False))


@contextmanager
def _within(span: NodeSpan) -> Iterator[None]:
    """Give `span` to every graph node that is built, and every error that is raised, in this block."""
    try:
        with located(span), blaming("the ONNX importer"):
            yield
    except BatonError as error:
        error.locate(span)
        raise
