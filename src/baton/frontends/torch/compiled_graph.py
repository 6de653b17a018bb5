"""The arithmetic of a captured graph, as a model that is called on PyTorch's tensors where they lie."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from baton import ops
from baton.base.errors import UnsupportedError
from baton.frontends.torch.aliasing import Computed
from baton.frontends.torch.calls import Caller, Result
from baton.frontends.torch.freezing import Variants
from baton.frontends.torch.importer import SPECULATION, Importer
from baton.frontends.torch.inputs import declare_inputs
from baton.frontends.torch.layouts import inverse_permutation, is_static, order_of
from baton.frontends.torch.shared_weights import share_weights
from baton.frontends.torch.symbols import symbols_in
from baton.frontends.torch.tensors import constant_of, is_representable
from baton.graph import Module, Node, Var
from baton.graph.module import OVERWRITES
from baton.runtime.model import Model

Compiler = Callable[[Module], Model]


@dataclass(frozen=True)
class _Variant:
    call: Caller
    certain: Callable[[], _Variant] | None
    """If the model speculates, this compiles the one to run when its last output says that it was wrong."""


class UnsupportedCalls(UnsupportedError):
    """Baton could compile the graph but for these `calls`."""

    calls: Sequence[fx.Node] = ()


class CompiledGraph:
    """A functional graph, which is imported now and compiled at its first call.

    The arguments at the positions `frozen` are compiled in.
    """

    def __init__(
        self, module: fx.GraphModule, results: Sequence[Computed], frozen: Sequence[int], compiler: Compiler
    ) -> None:
        self._module, self._compiler = module, compiler
        self._nodes = module.graph.find_nodes(op="placeholder")
        self._traced = [node.meta["val"] for node in self._nodes]
        self._needed = _needed_arguments(module.graph)
        self._orders = {i: order_of(self._traced[i]) for i in self._needed}
        self._results = [Result(value.traced) for value in results]
        self._does_nothing = not (results or any(node.op.startswith("call_") for node in module.graph.nodes))
        self._variants: Variants[_Variant] = Variants(
            [i for i in frozen if i in self._needed and is_static(self._traced[i])]
        )
        # A GPU's calls would have to wait for the verdict on a speculation.
        on_cpu = all(x.is_cpu for x in self._traced if isinstance(x, torch.Tensor))
        self._overwrites = [
            (i, x.destination.name) for i, x in enumerate(results) if x.destination and on_cpu
        ]
        self._unfrozen = self._imported({}, speculates=on_cpu)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        if self._does_nothing:
            return []
        variant = self._variants.get(args, self._compile)
        seed = torch.empty((), dtype=torch.int64, device="cpu").random_() if variant.call.model.seed else None
        # A call that speculates may need its arguments again, so it must not be free to drop them.
        outputs = variant.call(list(args) if variant.certain else args, seed)
        if variant.certain and outputs[-1].item():
            outputs = variant.certain().call(args, seed)
        return outputs[: len(self._results)]

    def _compile(self, weights: Mapping[int, torch.Tensor]) -> _Variant:
        module = self._imported(weights, speculates=False) if weights else self._unfrozen
        variant = self._variant_of(module, [i for i in self._needed if i not in weights])
        if weights:
            share_weights(variant.call.model)
        return variant

    def _variant_of(self, module: Module, passed: Sequence[int]) -> _Variant:
        model = self._compiler(module)
        call = Caller(model, passed, [self._orders[i] for i in passed], self._results)
        certain = functools.cache(lambda: self._variant_of(self._imported({}, speculates=False), passed))
        return _Variant(call, certain if any(x.name == SPECULATION for x in model.outputs) else None)

    def _imported(self, weights: Mapping[int, torch.Tensor], speculates: bool) -> Module:
        importer = Importer(self._module)
        try:
            return self._import_with(importer, weights, speculates)
        except UnsupportedError as error:
            calls = [x for x in self._module.graph.nodes if x.op.startswith("call_")]
            refusal = UnsupportedCalls(error.message, span=error.span, notes=error.notes, hint=error.hint)
            odd = [
                x for x in calls if not is_representable([y.meta.get("val") for y in (x, *x.all_input_nodes)])
            ]
            refusal.calls = [x for x in (*importer.refused, *odd) if x.target is not operator.getitem]
            raise refusal from None

    def _import_with(
        self, importer: Importer, weights: Mapping[int, torch.Tensor], speculates: bool
    ) -> Module:
        passed = [i for i in self._needed if i not in weights]
        declared = declare_inputs({self._nodes[i].name: self._traced[i] for i in passed})
        args: list[Node | None] = [None] * len(self._nodes)
        params = []
        for i, var in zip(passed, declared.values(), strict=True):
            order = self._orders[i]
            params.append(Var(var.name, type=_transposed(var, order).type, span=var.span))
            args[i] = _transposed(params[-1], order and inverse_permutation(order))
        for i, weight in weights.items():
            args[i] = constant_of(weight)

        def outputs(values: Sequence[Node]) -> dict[str, Node]:
            pairs = enumerate(itertools.zip_longest(values, [result.order for result in self._results]))
            return {f"output_{i}": _transposed(value, order) for i, (value, order) in pairs}

        main = importer.module(params, args, outputs, checks_unused=True, speculates=speculates).main
        # A call that speculates may have to be made again, so it must leave its inputs alone.
        overwrites = [] if SPECULATION in main.attrs["output_names"] else self._overwrites
        return Module({"main": replace(main, attrs=main.attrs | {OVERWRITES: overwrites})})


def _needed_arguments(graph: fx.Graph) -> list[int]:
    """Return the positions of the arguments that the arithmetic reads, or takes an extent from."""
    nodes = graph.find_nodes(op="placeholder")
    traced = [node.meta["val"] for node in nodes]
    mentioned = symbols_in([x.meta.get("val") for x in graph.nodes if x.op != "placeholder" or x.users])
    mentioned |= symbols_in([x for x in traced if isinstance(x, torch.Tensor)])
    extents: list[Any] = [n for x in traced if isinstance(x, torch.Tensor) for n in x.shape]
    known = {n.node.expr for n in extents if isinstance(n, torch.SymInt)}

    def is_needed(node: fx.Node, x: Any) -> bool:
        if isinstance(x, torch.Tensor):
            return bool(node.users) or not is_static(x)
        new = symbols_in(x) - known
        return bool(new) and (bool(node.users) or not mentioned.isdisjoint(new))

    return [i for i, pair in enumerate(zip(nodes, traced, strict=True)) if is_needed(*pair)]


def _transposed(x: Node, order: Sequence[int] | None) -> Node:
    """The parts of a complex number stay on the last axis."""
    return ops.transpose(x, axes=[*order, *range(len(order), x.rank)]) if order else x
