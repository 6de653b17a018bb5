"""Leave to PyTorch the operators that Baton lacks, and compile the stretches of the graph between them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from baton.base.errors import UnsupportedError, warn
from baton.base.node import post_order
from baton.frontends.torch import private
from baton.frontends.torch.aliasing import Arithmetic, Computed
from baton.frontends.torch.compiled_graph import UnsupportedCalls
from baton.frontends.torch.importer import is_only_a_formula, span_of
from baton.frontends.torch.operation import is_view
from baton.frontends.torch.symbols import symbols_in

PartCompiler = Callable[[fx.GraphModule, Sequence[Computed], Sequence[int]], Arithmetic]
"""It takes a graph, its results, and the positions of its frozen arguments."""


def compile_in_parts(
    module: fx.GraphModule, results: Sequence[Computed], frozen: Sequence[int], compile_part: PartCompiler
) -> Arithmetic:
    """Compile a functional graph: whole if Baton can, and else around the calls that it cannot."""
    foreign: dict[str, fx.Node] = {}
    reasons: dict[Any, str] = {}
    while True:
        try:
            if not foreign:
                return compile_part(module, results, frozen)
            run = _Splitter(module, results, foreign.keys()).compiled(frozen, compile_part)
            break
        except UnsupportedCalls as refusal:
            if not (targets := {x.target for x in refusal.calls} - reasons.keys()):
                raise UnsupportedError(refusal.message, span=refusal.span, notes=refusal.notes) from None
            reasons |= dict.fromkeys(targets, refusal.message)
            # What one call of an operator lacks, the others usually do, so they go together.
            foreign |= {x.name: x for x in module.graph.nodes if x.target in targets}
    for name, node in {_shown(x): x for x in reversed(foreign.values())}.items():
        reason = "" if str(node.target) in reasons[node.target] else f": {reasons[node.target]}"
        warn(f"PyTorch runs {name} between the compiled parts, since Baton cannot{reason}", span_of(node))
    return run


def _shown(node: fx.Node) -> str:
    """An operator that writes to an operand, or has another effect, comes wrapped in one of PyTorch's."""
    is_wrapper = not isinstance(node.target, private.OpOverload)
    return str(next((x for x in node.args if is_wrapper and isinstance(x, private.OpOverload)), node.target))


@dataclass(eq=False)
class _Part:
    calls: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: dict[fx.Node, None] = field(default_factory=dict)
    results: dict[int, Computed] = field(default_factory=dict)
    """The results of the whole graph that it gives, after its `outputs`, by their positions."""


class _Splitter:
    """A graph as a sequence of parts and of PyTorch's calls, in its own order.

    Views, formulas and attributes belong to no part. Each reader makes them afresh, which costs nothing.
    """

    def __init__(self, module: fx.GraphModule, results: Sequence[Computed], foreign: Collection[str]) -> None:
        self._module, self._results = module, results
        self._foreign: set[fx.Node] = set()
        self._free: set[fx.Node] = set()
        self._owners: dict[fx.Node, _Part] = {}
        self._order = {node: i for i, node in enumerate(module.graph.nodes)}
        self._steps: list[_Part | fx.Node] = [part := _Part()]
        for node in module.graph.nodes:
            source = node.all_input_nodes[0] if node.target is operator.getitem else None
            if node.name in foreign or source in self._foreign:
                self._foreign.add(node)
                self._steps += [node, part := _Part()]
            elif (
                node.op == "get_attr"
                or is_view(node)
                or (node.op != "placeholder" and is_only_a_formula(node))
            ):
                self._free.add(node)
            elif node.op.startswith("call_"):
                self._owners[node] = owner = self._owners[source] if source else part
                owner.calls.append(node)
        self._direct: dict[fx.Node, int] = {}
        for position, result in enumerate(results):
            # A result needs memory of its own, so only one can be the very tensor that PyTorch's call gave.
            is_fresh = result.node in self._foreign and result.node not in self._direct
            if is_fresh and not is_view(result.node):
                self._direct[result.node] = position
            else:
                self._owners.get(result.node, part).results[position] = result

    def compiled(self, frozen: Sequence[int], compile_part: PartCompiler) -> Arithmetic:
        steps = [x for x in self._steps if isinstance(x, fx.Node) or x.calls or x.results]
        graphs = {part: self._graph_of(part) for part in steps if isinstance(part, _Part)}
        for node in self._with_free_operands([x for part in graphs for x in part.inputs], self._foreign):
            if node in self._owners:
                self._owners[node].outputs[node] = None
        outer, placeholders = fx.Graph(), self._module.graph.find_nodes(op="placeholder")
        arguments, weights = outer.placeholder("arguments"), {placeholders[i] for i in frozen}
        new = {x: outer.call_function(operator.getitem, (arguments, i)) for i, x in enumerate(placeholders)}
        results: dict[int, fx.Node] = {}

        def value_of(wanted: fx.Node) -> fx.Node:
            for node in post_order([wanted], lambda x: () if x in new else x.all_input_nodes):
                new[node] = new.get(node) or outer.node_copy(node, new.__getitem__)
            return new[wanted]

        for step in steps:
            if isinstance(step, fx.Node):
                value_of(step)
                continue
            graph, copies = graphs[step]
            given = [*(Computed(x, x.meta["val"]) for x in step.outputs), *step.results.values()]
            given = [Computed(copies[x.node], x.traced) for x in given]
            graph.output(tuple([x.node for x in given]) or (0,))
            its_frozen = [i for i, x in enumerate(step.inputs) if x in weights]
            run = compile_part(fx.GraphModule(self._module, graph), given, its_frozen)
            call = outer.call_function(_as_function(run), ([value_of(x) for x in step.inputs],))
            items = [outer.call_function(operator.getitem, (call, i)) for i in range(len(given))]
            new |= zip(step.outputs, items, strict=False)
            results |= zip(step.results, items[len(step.outputs) :], strict=True)
        results |= {position: new[node] for node, position in self._direct.items()}
        outer.output([results[i] for i in range(len(self._results))])
        return fx.GraphModule(self._module, outer).forward

    def _with_free_operands(self, nodes: Sequence[fx.Node], calls: Collection[fx.Node]) -> list[fx.Node]:
        """Return what PyTorch must have in order to make `nodes`, and the operands of `calls`."""
        roots = [
            *nodes,
            *(x for call in sorted(calls, key=self._order.__getitem__) for x in call.all_input_nodes),
        ]
        return list(post_order(roots, lambda x: x.all_input_nodes if x in self._free else ()))

    def _graph_of(self, part: _Part) -> tuple[fx.Graph, dict[fx.Node, fx.Node]]:
        """Return a part as a graph that has no output yet, with its copy of each node. Set its `inputs`."""

        def is_inside(node: fx.Node) -> bool:
            return node in self._free or self._owners.get(node) is part

        def operands(node: fx.Node) -> Sequence[fx.Node]:
            # The importer reads a formula's own symbols, and not the calls that made it.
            return node.all_input_nodes if is_inside(node) and not is_only_a_formula(node) else ()

        reached = set(post_order([*part.calls, *(x.node for x in part.results.values())], operands))
        symbols = {s for x in reached if x.op != "get_attr" for s in symbols_in(x.meta.get("val"))}
        origins: dict[Any, fx.Node] = {}
        for node in self._order if symbols else ():
            if node not in self._free:
                origins = dict.fromkeys(symbols & symbols_in(node.meta.get("val")), node) | origins
        tuples = {x for x in origins.values() if isinstance(x.meta["val"], tuple | list)}
        reached |= {x for x in (*origins.values(), *(y for x in tuples for y in x.users)) if not is_inside(x)}
        nodes = sorted((x for x in reached if is_inside(x) or x not in tuples), key=self._order.__getitem__)
        part.inputs = [x for x in nodes if not is_inside(x)]
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        for node in part.inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta
        for node in filter(is_inside, nodes):
            copies[node] = graph.node_copy(node, copies.get)
        return graph, copies


def _as_function(run: Arithmetic) -> Arithmetic:
    """The code that FX writes for a graph names what it calls, so that must have a name."""

    def compiled_part(args: Sequence[Any]) -> Sequence[Any]:
        return run(args)

    return compiled_part
