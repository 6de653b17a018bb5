"""Turn an ONNX model into a graph module: check its names, order its nodes and convert each."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import onnx

from baton.base.dtype import DType
from baton.base.errors import BatonError, FormatError, UnsupportedError, blaming
from baton.base.node import post_order
from baton.base.span import NodeSpan, located
from baton.frontends.bindings import Bindings
from baton.frontends.onnx import converters  # noqa: F401  (importing them fills the registry)
from baton.frontends.onnx.emulated_types import EMULATED_TYPES, EmulatedValues
from baton.frontends.onnx.files import Source, domain_of, opsets_of, read_source
from baton.frontends.onnx.functions import has_standard_body, instantiated, standard_body
from baton.frontends.onnx.inputs import declare_inputs
from baton.frontends.onnx.known import KnownValues
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.quantized_weights import QuantizedWeights
from baton.frontends.onnx.registry import CONVERTERS, find_schema, full_name
from baton.frontends.onnx.schemas import (
    check_arity,
    checked_inputs,
    count_outputs,
    formal_at,
    read_attributes,
)
from baton.frontends.onnx.structure import captured_names, every_graph, in_order, initializers, name_of
from baton.frontends.onnx.subgraphs import Subgraph
from baton.frontends.onnx.tensors import deferred_tensor, read_tensor
from baton.frontends.onnx.widening import Widening
from baton.graph import Module, Node, TensorType
from baton.runtime.limits import MOST_NODES

_MOST_NAMES_LISTED = 5
_DEEPEST_NESTING = 48
"""Of graphs and function calls. Each level takes a few of Python's frames."""


def import_model(
    source: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]] | None = None,
    keeps_float32: bool = True,
    defers: bool = False,
    state: Collection[str] = (),
) -> Module:
    """The model in an `.onnx` or `.onnxtxt` file, or in memory. `shapes` fixes inputs' symbolic extents.

    With `keeps_float32`, a 16-bit float is not rounded between two nodes. If it `defers`, large weights
    stay in their files until they are needed, so the module must be used at once. `state` names the
    inputs that a session will keep, which lets an operator that owns a cache update it in place.
    """
    with blaming("the ONNX importer"):
        found = replace(read_source(source), defers=defers)
        _refuse_unsupported_operators(found)
        _refuse_too_many_nodes(found)
        body = found.model.graph
        stored = {name for name, _ in initializers(body)}
        given = [info for info in body.input if info.name not in stored]
        inputs = declare_inputs(given, {} if shapes is None else shapes, found.name)
        importer = _Importer(
            found, Widening(keeps_float32), found.opsets, frozenset(x for x in inputs if x.name in state)
        )
        with importer.bindings.region() as region:
            outputs = importer.convert_graph(body, {x.name: x for x in inputs})
        main = Module.of(inputs, {info.name: x for info, x in zip(body.output, outputs, strict=True)}).main
        main = importer.bindings.random_keys.with_seed(main.with_body(region.around(main.body)))
        return Module({"main": main})


def _refuse_unsupported_operators(source: Source) -> None:
    nodes: dict[str, list[str]] = defaultdict(list)
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [source.model.graph]
    called: set[int] = set()
    for node in (node for body in bodies for inner in every_graph(body) for node in inner.node):
        domain, operator = domain_of(node), str(node.op_type)
        if (function := source.function_of(node)) is not None:
            bodies += [function] * (id(function) not in called)
            called.add(id(function))
        elif full_name(operator, domain) not in CONVERTERS and not has_standard_body(operator, domain):
            nodes[full_name(operator, domain)].append(name_of(node))
    if nodes:
        raise UnsupportedError(
            f"{source.name} has operators that Baton does not support: {', '.join(sorted(nodes))}",
            notes=[f"{operator}: {_listed(names)}" for operator, names in sorted(nodes.items())],
        )


def _refuse_too_many_nodes(source: Source) -> None:
    """Functions that each call the next twice make a short file endless. Recursion is refused later."""
    functions = {id(function): function for function in source.functions.values()}
    bodies: dict[int, onnx.GraphProto | onnx.FunctionProto] = {0: source.model.graph, **functions}
    callees = {
        key: [id(source.function_of(node)) for inner in every_graph(body) for node in inner.node]
        for key, body in bodies.items()
    }
    counts: dict[int, int] = {}
    for key in post_order([0], lambda key: [callee for callee in callees[key] if callee in functions]):
        counts[key] = sum(counts.get(callee, 1) for callee in callees[key])
    if counts[0] > MOST_NODES:
        problem = f"{source.name} has {counts[0]} nodes, more than the limit of {MOST_NODES}"
        raise UnsupportedError(problem, notes=["each call counts as its function's nodes"] * bool(functions))


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_LISTED
    return ", ".join(map(repr, names[:_MOST_NAMES_LISTED])) + (f" and {more} more" if more > 0 else "")


@dataclass(frozen=True)
class _Importer:
    """Each function's body has its own, since it names its own opsets."""

    source: Source
    widening: Widening
    opsets: Mapping[str, int]
    state: frozenset[Node]
    known: KnownValues = field(default_factory=KnownValues)
    bindings: Bindings = field(default_factory=Bindings)
    emulated: EmulatedValues = field(default_factory=EmulatedValues)
    quantized: QuantizedWeights = field(default_factory=QuantizedWeights)
    depth: int = 0
    prefix: str = ""
    """The calls that lead here, which go before the names of nodes."""
    expanding: NodeSpan | None = None
    """In one of ONNX's own bodies, the node that the user wrote."""

    def convert_graph(self, body: onnx.GraphProto, visible: Mapping[str, Node]) -> list[Node]:
        """A graph's outputs, given the values that it does not define itself."""
        outputs = self._convert_nodes(body, visible)
        for info, value in zip(body.output, outputs, strict=True):
            with _within(self._span(info.name, "output")):
                self.emulated.require_ordinary(value, f"the output {info.name!r}")
        return outputs

    def _convert_nodes(self, body: onnx.GraphProto, visible: Mapping[str, Node]) -> list[Node]:
        if self.depth > _DEEPEST_NESTING:
            raise UnsupportedError(
                f"graphs and functions nest more than {_DEEPEST_NESTING} deep",
                hint="is a function recursive?",
            )
        values, nodes = dict(visible), in_order(body, visible, self.source.name)
        read = {name for node in nodes for name in (*node.input, *captured_names(node)) if name}
        read.update(info.name for info in body.output)
        for name, tensor in initializers(body):
            if name in read:
                with _within(self._span(name, "initializer")):
                    folder = self.source.folder
                    deferred = deferred_tensor(tensor, folder) if folder and self.source.defers else None
                    values[name] = deferred or self.emulated.constant(read_tensor(tensor, folder))
                    if isinstance(tensor, onnx.TensorProto):
                        self.emulated.marked(values[name], EMULATED_TYPES.get(tensor.data_type))
        for node in nodes:
            with _within(self._span(name_of(node), node.op_type)):
                values.update(self._convert_node(node, values, read))
        return [values[info.name] for info in body.output]

    def _span(self, name: str, role: str) -> NodeSpan:
        return self.expanding or NodeSpan(self.source.name, self.prefix + name, role)

    def _convert_node(
        self, node: onnx.NodeProto, values: Mapping[str, Node], read: Container[str]
    ) -> dict[str, Node]:
        inputs = [values[name] if name else None for name in node.input]
        captured = {name: values[name] for name in captured_names(node)}
        if (function := self.source.function_of(node)) is not None:
            inner = replace(self, prefix=f"{self.prefix}{name_of(node)}/")
            return inner._call(function, node, inputs, captured)
        domain = domain_of(node)
        if domain not in self.opsets:
            raise FormatError(f"the model names no opset for the domain {domain!r} of {node.op_type}")
        schema = find_schema(node.op_type, self.opsets[domain], domain)
        check_arity(node, schema)
        inputs = given = checked_inputs(inputs, schema, self.emulated)
        moved = self.emulated.passed_through(node.op_type, inputs)
        attrs = dict(read_attributes(node, schema, self.source.folder))
        if not (converter := CONVERTERS.get(full_name(node.op_type, domain))):
            # To the user the body is one operator, inside which nothing is rounded.
            unrounded = replace(self.widening, between_nodes=True)
            inner = replace(self, widening=unrounded, expanding=self._span(name_of(node), node.op_type))
            return inner._call(
                standard_body(node, schema, self.opsets[domain], inputs), node, inputs, captured
            )
        for name, value in attrs.items():
            if isinstance(value, onnx.GraphProto):
                inner = replace(self, widening=Widening(self.widening.between_nodes), depth=self.depth + 1)
                attrs[name] = Subgraph(value, captured, inner.convert_graph)
        halves: Mapping[str, DType] = {}
        if not any(x and self.emulated.type_of(x) for x in inputs):
            inputs, halves = self.widening.operands(schema, inputs)
        count = count_outputs(node, schema)
        operation = Operation(
            *(schema, inputs, given, attrs, count),
            *(self.known, self.bindings, self.emulated, self.widening, self.quantized, self.state),
        )
        converted = converter(operation)
        results = [converted] if isinstance(converted, Node) else converted
        values = {}
        for position, (name, x) in enumerate(itertools.zip_longest(node.output, results)):
            if name in read:
                formal = formal_at(schema.outputs, position)
                if x is None:
                    raise UnsupportedError(
                        f"Baton does not support the output {formal.name!r} of {node.op_type}"
                    )
                half = halves.get(formal.type_str)
                values[name] = self.emulated.marked(
                    self.widening.rounded(self._settled(x, operation), half), moved
                )
        return values

    def _settled(self, result: Node, operation: Operation) -> Node:
        if not isinstance(result.type, TensorType) or self.emulated.type_of(result):
            return result
        return self.bindings.named(self.known.folded(result, operation.operands))

    def _call(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        inputs: Sequence[Node | None],
        captured: Mapping[str, Node],
    ) -> dict[str, Node]:
        """Convert the function's body in place of the call."""
        body = instantiated(function, call)
        args = {name: x for name, x in zip(function.input, inputs, strict=False) if x is not None}
        inner = replace(self, opsets={**self.opsets, **opsets_of(function)}, depth=self.depth + 1)
        return dict(
            zip(filter(None, call.output), inner._convert_nodes(body, {**captured, **args}), strict=True)
        )


@contextmanager
def _within(span: NodeSpan) -> Iterator[None]:
    """Give `span` to every graph node that is built, and every error that is raised, in this block."""
    try:
        with located(span), blaming("the ONNX importer"):
            yield
    except BatonError as error:
        error.locate(span)
        raise
