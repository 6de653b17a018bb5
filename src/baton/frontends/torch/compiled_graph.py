"""The arithmetic of a captured graph, as a model that is called on PyTorch's tensors where they lie."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

from baton import ops
from baton.base.errors import UnsupportedError
from baton.frontends.torch.aliasing import Computed
from baton.frontends.torch.freezing import Variants
from baton.frontends.torch.importer import SPECULATION, Importer
from baton.frontends.torch.inputs import declare_inputs
from baton.frontends.torch.layouts import inverse_permutation, is_dense, memory_order
from baton.frontends.torch.symbols import symbols_in
from baton.frontends.torch.tensors import borrowed_array, constant_of, is_representable, new_array, tensor_of
from baton.frontends.torch.threads import pytorchs_pool
from baton.graph import Module, Node, Var
from baton.runtime.model import Model

Compiler = Callable[[Module], Model]


@dataclass(frozen=True)
class _Variant:
    model: Model
    passed: Sequence[int]
    """The positions of the graph's arguments that the model takes."""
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
        self._orders = {i: _order_of(self._traced[i]) for i in self._needed}
        self._results = [_Result(value.traced) for value in results]
        self._does_nothing = not (results or any(node.op.startswith("call_") for node in module.graph.nodes))
        self._variants: Variants[_Variant] = Variants(
            [i for i in frozen if i in self._needed and _is_static(self._traced[i])]
        )
        # On a GPU, each call would have to wait for the verdict.
        on_cpu = all(x.is_cpu for x in self._traced if isinstance(x, torch.Tensor))
        self._unfrozen = self._imported({}, speculates=on_cpu)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        if self._does_nothing:
            return []
        variant = self._variants.get(args, self._compile)
        values = [borrowed_array(_in_memory_order(args[i], self._orders[i])) for i in variant.passed]
        if variant.model.seed:
            values.append(int(torch.empty((), dtype=torch.int64, device="cpu").random_()))
        arrays = variant.model.run_in_order(values)
        if variant.certain and np.asarray(arrays[-1]) != 0:
            arrays = variant.certain().model.run_in_order(values)
        return [result.of(array) for result, array in zip(self._results, arrays, strict=False)]

    def _compile(self, weights: Mapping[int, torch.Tensor]) -> _Variant:
        module = self._imported(weights, speculates=False) if weights else self._unfrozen
        return self._variant_of(module, [i for i in self._needed if i not in weights])

    def _variant_of(self, module: Module, passed: Sequence[int]) -> _Variant:
        model = self._compiler(module)
        model.allocate_outputs_with(new_array)
        model.share_work_with(pytorchs_pool())
        certain = functools.cache(lambda: self._variant_of(self._imported({}, speculates=False), passed))
        return _Variant(model, passed, certain if any(x.name == SPECULATION for x in model.outputs) else None)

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

        return importer.module(params, args, outputs, checks_unused=True, speculates=speculates)


class _Result:
    """Turns an output of the model into what the graph gives."""

    def __init__(self, traced: Any) -> None:
        is_tensor, self.order = isinstance(traced, torch.Tensor), _order_of(traced)
        self._type = (traced.dtype, traced.device) if is_tensor else None
        # Only the traced strides tell those of an empty tensor, and of an axis with one element.
        self._strides = traced.stride() if is_tensor and _is_static(traced) and is_dense(traced) else None

    def of(self, array: Any) -> Any:
        if self._type is None:
            return np.asarray(array).item()
        y = tensor_of(array, *self._type)
        arranged = y.permute(inverse_permutation(self.order)) if self.order else y
        # In place, so that the result is no view.
        return y.as_strided_(arranged.shape, self._strides or arranged.stride())


def _needed_arguments(graph: fx.Graph) -> list[int]:
    """Return the positions of the arguments that the arithmetic reads, or takes an extent from."""
    nodes = graph.find_nodes(op="placeholder")
    traced = [node.meta["val"] for node in nodes]
    mentioned = symbols_in([x.meta.get("val") for x in graph.nodes if x.op != "placeholder"])
    mentioned |= symbols_in([x for x in traced if isinstance(x, torch.Tensor)])
    extents: list[Any] = [n for x in traced if isinstance(x, torch.Tensor) for n in x.shape]
    known = {n.node.expr for n in extents if isinstance(n, torch.SymInt)}

    def is_needed(node: fx.Node, x: Any) -> bool:
        if isinstance(x, torch.Tensor):
            return bool(node.users) or not _is_static(x)
        new = symbols_in(x) - known
        return bool(new) and (bool(node.users) or not mentioned.isdisjoint(new))

    return [i for i, pair in enumerate(zip(nodes, traced, strict=True)) if is_needed(*pair)]


def _is_static(traced: torch.Tensor) -> bool:
    return all(isinstance(n, int) for n in (*traced.shape, *traced.stride()))


def _order_of(traced: Any) -> list[int] | None:
    """Return a tensor's axes from the outermost in, unless that is their own order."""
    order = memory_order(traced) if isinstance(traced, torch.Tensor) else []
    return None if order == sorted(order) else order


def _transposed(x: Node, order: Sequence[int] | None) -> Node:
    """The parts of a complex number stay on the last axis."""
    return ops.transpose(x, axes=[*order, *range(len(order), x.rank)]) if order else x


def _in_memory_order(x: Any, order: list[int] | None) -> Any:
    """Only a tensor with gaps or repeats, or one that PyTorch has yet to conjugate or negate, is copied."""
    if not isinstance(x, torch.Tensor):
        return x
    x = x.permute(order) if order else x
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).resolve_neg().contiguous()
