"""Give a graph's results the strides, offsets and aliasing that they have in eager PyTorch.

A result of Baton's has its memory to itself. One of PyTorch's may be a view of an input or of another
result, and a later write to either must show in both. So Baton computes only the tensors that own memory.
The views that lead from those to the results, and the writes to inputs, are left in a small graph around it.
Neither does any arithmetic.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from baton.frontends.torch import private
from baton.frontends.torch.layouts import is_dense
from baton.frontends.torch.operation import is_view
from baton.frontends.torch.stages import Expendable
from baton.frontends.torch.symbols import Symbolic


class Computed(NamedTuple):
    """A value that Baton is to compute."""

    node: fx.Node
    traced: Any
    """The number, or a fake tensor with the strides that the result must have."""
    destination: fx.Node | None = None
    """The argument that it is then copied to, and that it may as well be written over."""


Arithmetic = Callable[[Sequence[Any]], Sequence[Any]]
"""From a graph's arguments, the values that Baton computes."""


def separate_aliasing(
    module: fx.GraphModule,
    fresh: Sequence[torch.Tensor | None],
    compile_arithmetic: Callable[[Sequence[Computed]], Arithmetic],
    is_backward: bool = False,
) -> Callable[[list[Any]], Any]:
    """Reduce `module` to its arithmetic, and return a function that does all that it did.

    `fresh` has eager PyTorch's tensor for each result that owns its memory there. Those are taken at their
    word, since a decomposition may give a view, or other strides, where the operator itself does not.
    """
    surroundings = _Surroundings(module.graph, fresh)
    # The graph's checks run only on the way to a result, so it is given one in any case.
    module.graph.output_node().args = (tuple([value.node for value in surroundings.computed]) or (0,),)
    for write in reversed(surroundings.writes):
        write.replace_all_uses_with(write.all_input_nodes[0])
        module.graph.erase_node(write)
    module.graph.eliminate_dead_code()
    arithmetic = compile_arithmetic(surroundings.computed)
    finish = fx.GraphModule({}, surroundings.graph).forward
    records_views = torch.is_grad_enabled() and any(map(is_view, surroundings.graph.nodes))

    def run(args: list[Any]) -> Any:
        if is_backward:
            # AOTAutograd has handed over the list, and with it the last references to the saved tensors.
            expendable = Expendable(args)
            args[:] = [x if i in surroundings.arguments else None for i, x in enumerate(args)]
            computed = arithmetic(expendable)
        else:
            computed = arithmetic(args)
        if not records_views:
            return finish(args, computed)
        # PyTorch calls this with autograd off, and a view made so cannot later be given a gradient.
        with torch.enable_grad():
            return finish(args, computed)

    return private.taking_a_list(run)  # type: ignore[no-any-return]


def results_of(graph: fx.Graph) -> Any:
    return graph.output_node().args[0]


class _Surroundings:
    """A graph from the arguments and the `computed` values to the results of the `original` one."""

    def __init__(self, original: fx.Graph, fresh: Sequence[torch.Tensor | None]) -> None:
        self.graph = fx.Graph()
        self._wanted: dict[fx.Node, Computed] = {}
        self.writes = [node for node in original.nodes if _is_write(node)]
        arguments, self._values = self.graph.placeholder("arguments"), self.graph.placeholder("computed")

        results = results_of(original)
        owners = {i: x for i, x in enumerate(fresh) if x is not None}
        copies = [write for write in self.writes if write.target is torch.ops.aten.copy_.default]
        updated: dict[Any, Any] = {write.args[1]: write.args[0] for write in copies}
        shared = [x for i, x in enumerate(results) if isinstance(x, fx.Node) and i not in owners]
        others = [x for write in self.writes for x in write.all_input_nodes[: 1 if write in copies else None]]
        needed, numbers = _with_bases([*shared, *others], original, updated)

        placeholders = {node: i for i, node in enumerate(original.find_nodes(op="placeholder"))}
        self.arguments = {i for node, i in placeholders.items() if node in needed}
        """The positions of those that it reads."""
        new: dict[fx.Node, fx.Node] = {}
        for node in filter(needed.__contains__, original.nodes):
            if node in placeholders:
                new[node] = self.graph.call_function(operator.getitem, (arguments, placeholders[node]))
            elif node in updated or node in self.writes:
                # A view of an input's new value is a view of the input, which may have other strides.
                new[node] = new[updated.get(node) or node.all_input_nodes[0]]
            elif is_view(node) or node in numbers:
                new[node] = self.graph.node_copy(node, new.__getitem__)
            else:
                new[node] = self._compute(node, node.meta["val"])
        for write in self.writes:
            if write in copies:
                destination, source = write.all_input_nodes[:2]
                operands: Any = new[destination], self._compute_for(destination, source)
            else:
                operands = fx.map_arg(write.args, new.__getitem__)
            self.graph.call_function(_without_autograd, (write.target, *operands))
        self.graph.output(
            [self._compute(x, owners[i]) if i in owners else new.get(x, x) for i, x in enumerate(results)]
        )
        # Baton works through its results in turn. In any order but the program's, a backward pass would
        # keep every layer's gradient until it had reached the first layer.
        position = {node: i for i, node in enumerate(original.nodes)}
        items = sorted(self._wanted, key=lambda item: position[self._wanted[item].node])
        self.computed = [self._wanted[item] for item in items]
        for i, item in enumerate(items):
            item.update_arg(1, i)

    def _compute_for(self, destination: fx.Node, source: fx.Node) -> fx.Node:
        """Compute an input's new value, in its own memory if possible. `copy_` then finds nothing to do."""
        old, value = destination.meta["val"], source.meta["val"]
        is_alike = old.dtype == value.dtype and str(old.shape) == str(value.shape) and is_dense(old)
        return self._compute(source, old, destination) if is_alike else self._compute(source, value)

    def _compute(self, node: fx.Node, traced: Any, destination: fx.Node | None = None) -> fx.Node:
        item = self.graph.call_function(operator.getitem, (self._values, None))
        self._wanted[item] = Computed(node, traced, destination)
        return item


def _with_bases(
    wanted: Sequence[fx.Node], graph: fx.Graph, updated: Mapping[fx.Node, fx.Node]
) -> tuple[set[fx.Node], set[fx.Node]]:
    """Return `wanted` with what they are views of, and the numbers that follow from the arguments alone."""
    numbers: set[fx.Node] = set()
    for node in graph.nodes:
        is_number = node.op == "call_function" and isinstance(node.meta.get("val"), Symbolic | int)
        if is_number and all(x.op == "placeholder" or x in numbers for x in node.all_input_nodes):
            numbers.add(node)
    needed = set(wanted)
    for node in reversed(graph.nodes):
        if node in needed and (node in updated or _is_write(node)):
            needed.add(updated.get(node) or node.all_input_nodes[0])
        elif node in needed and (is_view(node) or node in numbers):
            needed.update(node.all_input_nodes)
    return needed, numbers


def _is_write(node: fx.Node) -> bool:
    """A functional graph has these only at its end, where they give inputs their new values."""
    is_mutable = isinstance(node.target, private.OpOverload) and private.schema_of(node.target).is_mutable
    return is_mutable and node.all_input_nodes[0].op == "placeholder"


def _without_autograd(write: Callable[..., object], *operands: Any) -> None:
    with torch.no_grad():
        write(*operands)
