"""How a graph's nodes are wired together by names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

import onnx

from baton.base.errors import FormatError, did_you_mean
from baton.base.span import NodeSpan

_LONGEST_CYCLE_SHOWN = 10

_Body = onnx.GraphProto | onnx.FunctionProto


def name_of(node: onnx.NodeProto) -> str:
    """A node without a name goes by its first output."""
    return str(node.name or next(filter(None, node.output), ""))


def span_of(node: onnx.NodeProto, file: str) -> NodeSpan:
    return NodeSpan(file, name_of(node), node.op_type)


def initializers(body: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]]:
    yield from ((tensor.name, tensor) for tensor in body.initializer)
    yield from ((tensor.values.name, tensor) for tensor in body.sparse_initializer)


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def every_graph(body: _Body) -> Iterator[_Body]:
    """A graph, and the graphs inside it."""
    pending = [body]
    while pending:
        yield (outer := pending.pop())
        pending += [inner for node in outer.node for inner in subgraphs_of(node)]


def captured_names(node: onnx.NodeProto) -> list[str]:
    """The values that a node's graphs read without defining them."""
    captured: dict[str, None] = {}
    pending = [(body, {""}) for body in subgraphs_of(node)]
    for body, outer in pending:
        defined = outer.union(
            (info.name for info in body.input),
            (name for name, _ in initializers(body)),
            *(inner.output for inner in body.node),
        )
        read = [*(name for inner in body.node for name in inner.input), *(info.name for info in body.output)]
        captured.update({name: None for name in read if name not in defined})
        pending += [(nested, defined) for inner in body.node for nested in subgraphs_of(inner)]
    return list(captured)


def in_order(body: onnx.GraphProto, visible: Collection[str], file: str) -> list[onnx.NodeProto]:
    """The nodes, each after those that it reads. Every name is checked to have one definition."""
    nodes = list(body.node)
    producers = _producers(body, visible, file)

    def require_defined(name: str, role: str, span: NodeSpan | None) -> None:
        if name not in producers:
            hint = did_you_mean(str(name), map(str, producers))
            raise FormatError(f"nothing in {file} defines the {role} {name!r}", span=span, hint=hint)

    sorter: TopologicalSorter[int] = TopologicalSorter()
    for number, node in enumerate(nodes):
        names = [*filter(None, node.input), *captured_names(node)]
        for name in names:
            require_defined(name, "value", span_of(node, file))
        sorter.add(number, *(producer for name in names if (producer := producers[name]) is not None))
    for output in body.output:
        require_defined(output.name, "output", None)
    try:
        return [nodes[number] for number in sorter.static_order()]
    except CycleError as error:
        cycle = [nodes[number] for number in error.args[1]]
        path = " -> ".join(repr(name_of(node)) for node in cycle[:_LONGEST_CYCLE_SHOWN])
        path += " -> ..." * (len(cycle) > _LONGEST_CYCLE_SHOWN)
        raise FormatError(f"the graph has a cycle: {path}", span=span_of(cycle[0], file)) from None


def _producers(body: onnx.GraphProto, visible: Collection[str], file: str) -> dict[str, int | None]:
    """For each name, the number of the node that defines it, or None if it comes from outside."""
    inputs, stored = [info.name for info in body.input], [name for name, _ in initializers(body)]
    for role, names in (("input", inputs), ("initializer", stored)):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise FormatError(f"{file} defines the {role} {repeated[0]!r} twice")
    producers: dict[str, int | None] = dict.fromkeys([*visible, *stored])
    for number, node in enumerate(body.node):
        for name in filter(None, node.output):
            if name in producers:
                raise FormatError(f"the value {name!r} is defined twice", span=span_of(node, file))
            producers[name] = number
    return producers
